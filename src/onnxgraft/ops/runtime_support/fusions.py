"""Patterns that ONNX Runtime fuses when it loads a model. A rule that took one apart would make the model slower.

For the same reason, no rule moves a Transpose through a reduction, which may be part of a normalisation.
"""

from onnxgraft.ir import DType, Node, Shape, Value
from onnxgraft.ops.contents import MAX_ELEMENTS
from onnxgraft.ops.patterns import either_way, gelu_kind


def is_gelu_without_half(value: Value) -> bool:
    """Its factor 1/2 must stay, though it could go into the next weights."""
    return any(gelu_kind(gate, x) for x, gate in either_way(value, "Mul"))


def is_fused_with_matmul(weights: Value) -> bool:
    """The dequantising of weights is fused with a MatMul, and not with a Gemm."""
    return weights.op == "DequantizeLinear"


def may_be_layer_normalization(space: Shape) -> bool:
    """A normalisation over fixed sizes is fused together with its scale and bias."""
    return all(isinstance(size, int) for size in space)


def widens_weights(node: Node) -> bool:
    """Whether it turns quantised weights into floats. It stays unfolded, for the runtime to fuse or fold."""
    if node.op in ("Cast", "CastLike") and (data := node.inputs[0].const) and node.output.dtype:
        narrow = data.dtype.bits <= 8 and data.dtype != DType.BOOL
        return narrow and node.output.dtype.bits > 8 and data.size > MAX_ELEMENTS
    return node.op.startswith("Dequantize")
