"""What ONNX Runtime can run on a CPU."""

import warnings
from collections.abc import Iterable

from onnxgraft.errors import GraftWarning
from onnxgraft.ir import DType, Node, Shape
from onnxgraft.ir import dim as dims
from onnxgraft.ops.effects import RANDOM
from onnxgraft.ops.layout import is_nonempty

RUNTIME = "ONNX Runtime 1.32"
_NEWEST_OPSET = 28
_NEWEST_OPSET_BY_OPERATOR = {
    **dict.fromkeys([*RANDOM, "GlobalLpPool", "MaxRoiPool", "RoiAlign"], 21),
    **dict.fromkeys("DequantizeLinear QuantizeLinear Optional OptionalGetElement OptionalHasElement".split(), 27),
}
# The element types of the operators that fusions make.
FUSED_TYPES = (DType.FLOAT, DType.FLOAT16)
GEMM_TYPES = (DType.FLOAT, DType.DOUBLE, DType.FLOAT16)
ATTENTION_DIFFERS = (
    "ONNX Runtime's Attention gives zeros for a fully masked row, and refuses empty batches "
    "and masks or keys that broadcast the batch."
)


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


def splits_as_specified(split_to_sequence: Node) -> bool:
    """ONNX says that `keepdims` is ignored where lengths are given, but the runtime obeys it."""
    return bool(split_to_sequence["keepdims"])


def warn_of_runtime(nodes: Iterable[Node], opset: int) -> None:
    """For a model whose opset we have changed."""
    limits = {node.op: limit for node in nodes if (limit := _NEWEST_OPSET_BY_OPERATOR.get(node.op))}
    if opset > (highest := min(limits.values(), default=_NEWEST_OPSET)):
        lacking = ", ".join(sorted(op for op, limit in limits.items() if limit < opset))
        cause = f"lacks {lacking} in opset {opset}" if lacking else f"does not know opset {opset}"
        message = f"{RUNTIME} {cause}; the highest opset in which it runs this model is {highest}"
        warnings.warn(message, GraftWarning, stacklevel=4)
