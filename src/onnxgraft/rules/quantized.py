"""Quantising what has just been dequantised."""

from onnxgraft.ir import DType, Node, Value
from onnxgraft.ops.layout import RESHAPES
from onnxgraft.ops.patterns import scalar
from onnxgraft.rewrite import RuleBuilder, simplification


def _grid(node: Node) -> tuple[object, object]:
    return scalar(node.inputs[1]), scalar(zero) if (zero := node.input(2)) else 0


@simplification("QuantizeLinear", since=10)
def rearrange_quantized(op: RuleBuilder, node: Node) -> Value | None:
    """Integers need not become floats to be rearranged, and then the same integers again."""
    floats = node.inputs[0]
    moves = floats.op in (*RESHAPES, "Transpose") and floats.has_one_reader
    source = floats.operands[0] if moves else floats
    if source.op != "DequantizeLinear" or source.dtype != DType.FLOAT or node["precision"] or source.operands[0].const:
        return None
    levels, (scale, zero) = source.operands[0], _grid(node)
    if (
        levels.dtype not in (DType.INT8, DType.UINT8)
        or levels.dtype != node.output.dtype
        or _grid(source.node) != (scale, zero)
    ):
        return None
    if not (isinstance(scale, float) and 1e-30 < scale < 1e30 and zero is not None):
        return None
    return op.like(floats.node, levels, *floats.operands[1:]).output if moves else levels
