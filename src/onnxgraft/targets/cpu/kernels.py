"""What ONNX Runtime can run on a CPU."""

import functools
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from onnx import FunctionProto

from onnxgraft.ir import DType, Node, Shape, Value
from onnxgraft.ir import dim as dims
from onnxgraft.ir.signature import Signature, find_signature
from onnxgraft.ops.layout import is_nonempty

RUNTIME = "ONNX Runtime 1.32"
TABLE = Path(__file__).with_name("cpu_kernels.txt")
OPSETS = range(7, 29)
# Kernels that give wrong results: the operator, the element type, and the versions.
_FAULTY = {
    ("Gather", "string"): OPSETS,  # of a row, it copies only the first string
    ("Softplus", "float16"): range(22),  # it overflows
}
# Operators without a kernel, which the runtime replaces by their definition, and the one there that it may lack.
_RUN_AS = {"Bernoulli": "RandomUniformLike", "CastLike": "Cast", "CenterCropPad": "Pad"}
# The element types of the operators that fusions make.
FUSED_TYPES = (DType.FLOAT, DType.FLOAT16)
ATTENTION_DIFFERS = (
    "ONNX Runtime's Attention gives zeros for a fully masked row, and refuses empty batches "
    "and masks or keys that broadcast the batch."
)

# The element type that a node gives to each of its operator's type parameters.
Binding: TypeAlias = frozenset[tuple[str, str]]


class _Kernel(NamedTuple):
    versions: range
    types: dict[str, list[str]]


@functools.cache
def _kernels() -> dict[str, list[_Kernel]]:
    table: dict[str, list[_Kernel]] = {}
    for line in TABLE.read_text("utf-8").splitlines()[1:]:
        op, first, last, *parameters = line.split()
        types = {name: listed.split(",") for name, listed in (text.split("=") for text in parameters)}
        table.setdefault(op, []).append(_Kernel(range(int(first), int(last) + 1), types))
    return table


def _binding(node: Node, signature: Signature) -> Binding:
    sides = (node.inputs, signature.input_types), (node.outputs, signature.output_parameters)
    return frozenset(
        (name, str(value.dtype)) for side in sides for value, name in zip(*side, strict=False) if value.dtype
    )


@functools.cache
def _runs(op: str, opset: int, binding: Binding) -> bool:
    signature = find_signature("", _RUN_AS.get(op, op), opset)
    if signature is None:
        return False
    if any(signature.since in _FAULTY.get((op, dtype), ()) for _, dtype in binding):
        return False
    kernels = [kernel for kernel in _kernels().get(signature.schema.name, ()) if signature.since in kernel.versions]
    # Where it has no kernel for float16, the runtime casts to float and back.
    widened = {(name, "float" if dtype == "float16" else dtype) for name, dtype in binding}
    if any(
        all(dtype in kernel.types.get(name, [dtype]) for name, dtype in types)
        for kernel in kernels
        for types in (binding, widened)
    ):
        return True
    return not kernels and signature.has_definition and all(dtype not in ("double", "bfloat16") for _, dtype in binding)


@functools.cache
def _definition_is_stale(op: str, opset: int) -> bool:
    """The runtime uses a definition in place of a kernel only while no operator in it has got a new version."""
    signature = find_signature("", op, opset)
    if signature is None or op in _kernels():
        return False
    schema: Any = signature.schema
    if not (written := max((version for version in schema.function_opset_versions if version <= opset), default=0)):
        return False
    parts = FunctionProto.FromString(schema.get_function_with_opset_version(written)).node
    versions = ((find_signature("", part.op_type, version) for version in (written, opset)) for part in parts)
    return any(old and new and old.since != new.since for old, new in versions)


def can_run(node: Node, opset: int | None = None) -> bool:
    """Whether the runtime has a sound kernel for the node's types. Of other domains we assume so."""
    signature = node.signature
    if signature is None or node.domain or node.op == "Constant":
        return True
    if node.graph and _definition_is_stale(node.op, opset or node.graph.opsets[""]):
        return False
    return _runs(node.op, opset or signature.since, _binding(node, signature))


def can_run_in_half(node: Node) -> bool:
    """As `can_run`, if its floats were float16."""
    signature = node.signature
    assert signature
    halved = ((name, "float16" if dtype == "float" else dtype) for name, dtype in _binding(node, signature))
    return _runs(node.op, signature.since, frozenset(halved))


def can_normalize(sizes: Shape) -> bool:
    """Over no elements, a layer normalisation is refused and an instance normalisation can crash."""
    return is_nonempty(sizes)


def can_convolve(space: Shape) -> bool:
    """An empty axis is refused, even where the convolution's own padding would fill it."""
    return is_nonempty(space)


def refuses_concat(parts: Iterable[Shape], joined: Shape, axis: int) -> bool:
    """An empty part that does not fit is ignored in a run, but refused if that can be seen when the model loads."""
    others = [(index, size) for index, size in enumerate(joined) if index != axis]
    return any(dims.differ(part[index], size) for part in parts for index, size in others)


def hides_end_of_reversal(value: Value) -> bool:
    """The runtime takes the largest integer as the end of a backward Slice to mean the start of the axis.

    But if it sees that number when the model loads, it infers an empty result, as ONNX says, and refuses the model.
    """
    if value.contents is None or not any(
        isinstance(end, int) and end >= dims.LARGEST_SIZE for end in value.contents.flat
    ):
        return False
    steps = (node.input("steps") for node in value.readers if node.op == "Slice" and node.input("ends") is value)
    return any(step and (step.const is None or (step.numpy() < 0).any()) for step in steps)


def splits_as_specified(split_to_sequence: Node) -> bool:
    """ONNX says that `keepdims` is ignored where lengths are given, but the runtime obeys it."""
    return bool(split_to_sequence["keepdims"])
