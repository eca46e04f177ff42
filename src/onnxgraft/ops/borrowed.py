"""onnx's own shape inference and reference kernels, for the operators that have none here."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import TensorProto, TypeProto, helper, shape_inference

from onnxgraft.io.writer import write_alone, write_tensor
from onnxgraft.ir import Array, Dim, DType, Node, Unknown, Value
from onnxgraft.ir.declared import Written, set_type, type_of
from onnxgraft.ops.registry import Sizes

_SMALL = 1024
_STAND_IN = 720
# The reference kernels loop in Python.
_REFERENCE_ELEMENTS = 1 << 16


def without_sizes(proto: TypeProto) -> TypeProto:
    """The type of a sequence, map or optional, less the shapes in it, which we do not follow."""
    copy = inner = TypeProto()
    copy.CopyFrom(proto)
    while (kind := inner.WhichOneof("value")) in ("sequence_type", "optional_type", "map_type"):
        inner = inner.map_type.value_type if kind == "map_type" else getattr(inner, kind).elem_type
    if kind == "tensor_type":
        inner.tensor_type.ClearField("shape")
    return copy


def infer(node: Node) -> list[Sizes | None]:
    """Sets the types of a node's outputs, and returns their shapes."""
    names: dict[Dim, str] = {}
    found = _ask(node, lambda dim: dim if isinstance(dim, int) else names.setdefault(dim, f"d{len(names)}"))
    sizes = {name: dim for dim, name in names.items()}
    shapes = [_take(value, proto, sizes) for value, proto in zip(node.outputs, found, strict=True)]
    if not names or not any(isinstance(size, int) for shape in shapes for size in shape or ()):
        return shapes
    # Some of onnx's rules read a symbol as 0. A number is believed only if it does not hang on the symbols.
    try:
        tried = _ask(node, lambda dim: dim if isinstance(dim, int) else _STAND_IN)
    except Unknown:
        return [shape and tuple(size or None for size in shape) for shape in shapes]
    return [shape and _confirmed(shape, proto) for shape, proto in zip(shapes, tried, strict=True)]


def _confirmed(shape: Sizes, proto: TypeProto) -> Sizes:
    pairs = zip(shape, proto.tensor_type.shape.dim, strict=True)
    return tuple(None if isinstance(size, int) and size != other.dim_value else size for size, other in pairs)


def _ask(node: Node, write: Callable[[Dim], Written]) -> list[TypeProto]:
    proto, types = write_alone(node), {}
    data: dict[str, TensorProto] = {}
    for name, value in zip(proto.input, node.inputs, strict=True):
        if value.omitted:
            continue
        if (known := type_of(value, write)) is None:
            raise Unknown(f"the type of {value.name!r} is not known")
        types[name] = known
        if value.const and value.const.size <= _SMALL:
            write_tensor(value.const, data.setdefault(name, TensorProto()))
    assert node.signature
    assert node.graph
    imports = [helper.make_opsetid(*entry) for entry in node.graph.opsets.items()]
    try:
        found = shape_inference.infer_node_outputs(node.signature.schema, proto, types, data, opset_imports=imports)
    except Exception as error:  # its C++ raises many kinds
        raise Unknown(str(error)) from None
    return [found.get(name, TypeProto()) for name in proto.output]


def _take(value: Value, proto: TypeProto, sizes: dict[str, Dim]) -> Sizes | None:
    if not proto.WhichOneof("value"):
        return None
    set_type(value, without_sizes(proto))
    if not proto.tensor_type.HasField("shape"):
        return None
    dims = proto.tensor_type.shape.dim
    return tuple(dim.dim_value if dim.HasField("dim_value") else sizes.get(dim.dim_param) for dim in dims)


def evaluate(node: Node, inputs: list[Array | None]) -> list[Any]:
    from onnx.reference import ReferenceEvaluator

    from onnxgraft.ops.disputed import is_disputed

    arrays = [x for x in inputs if x is not None]
    if sum(x.size for x in arrays) > _REFERENCE_ELEMENTS or is_disputed(node, arrays):
        raise Unknown(f"{node} is left to the runtime")
    assert node.graph
    proto = write_alone(node)
    feeds = {name: np.array(x) for name, x in zip(proto.input, inputs, strict=True) if x is not None}
    wanted = [name for name in proto.output if name]
    graph = helper.make_graph(
        [proto],
        "fold",
        [helper.make_tensor_value_info(name, DType.of(x.dtype), x.shape) for name, x in feeds.items()],
        [helper.make_empty_tensor_value_info(name) for name in wanted],
    )
    try:
        with warnings.catch_warnings(action="ignore"):
            found = ReferenceEvaluator(graph, opsets=dict(node.graph.opsets)).run(None, feeds)
    except Exception as error:  # it raises any kind for what it lacks
        raise Unknown(str(error)) from None
    results = dict(zip(wanted, found, strict=True))
    return [results.get(name) for name in proto.output]
