"""Patterns that ONNX Runtime fuses when it loads a model. A rule that took one apart would make the model slower."""

from onnxgraft.ir import DType, Node, Shape, Value
from onnxgraft.ops.contents import MAX_ELEMENTS
from onnxgraft.ops.layout import RESHAPES
from onnxgraft.ops.patterns import either_way
from onnxgraft.ops.spellings import Norm, gelu_of, norm_of


def _scaled_norm(value: Value) -> Norm | None:
    for normalized, scale in either_way(value, "Mul"):
        if scale.shape and (norm := norm_of(normalized.operands[0] if normalized.op == "Cast" else normalized)):
            return norm if scale.shape[-1:] == norm.x.dims[-1:] else None
    return None


def ends_fused_pattern(value: Value) -> bool:
    """Whether it is the half of a Gelu, or a normalisation's scale or bias. They must stay, even as ones and zeros."""
    if value.op != "Add":
        return bool(_scaled_norm(value) or gelu_of(value))
    norms = (_scaled_norm(scaled) for scaled, bias in either_way(value, "Add") if bias.shape)
    return any(norm and norm.op == "LayerNormalization" for norm in norms)


def is_dequantized(value: Value) -> bool:
    """The runtime moves a DequantizeLinear up to a product and fuses the two, but only in the form that it found."""
    while value.op in (*RESHAPES, "Transpose"):
        value = value.operands[0]
    return value.op.endswith("DequantizeLinear")


def must_stay_in_its_graph(weights: Value) -> bool:
    """The runtime fails to load a subgraph whose quantised weights it would fuse, if they lie in a graph around it."""
    is_inner = weights.graph is not None and weights.graph.owner is not None
    return is_inner and any(reader.op == "DequantizeLinear" and reader.inputs[0].const for reader in weights.readers)


def may_be_layer_normalization(space: Shape) -> bool:
    """A normalisation over fixed sizes is fused together with its scale and bias."""
    return all(isinstance(size, int) for size in space)


def is_for_the_runtime(node: Node) -> bool:
    """Whether it widens quantised weights, or marks weights as quantised. It stays, for the runtime to fuse or fold."""
    if node.op in ("Cast", "CastLike") and (data := node.inputs[0].const) and node.output.dtype:
        narrow = data.dtype.bits <= 8 and data.dtype != DType.BOOL
        return narrow and node.output.dtype.bits > 8 and data.size > MAX_ELEMENTS
    if node.op == "QuantizeLinear":
        return any(reader.op_type == "DequantizeLinear" for reader in node.output.readers)
    return node.op.startswith("Dequantize")
