"""Products of 8-bit codes. The weights stay codes in the file, and are widened when the model loads."""

from collections.abc import Sequence

from onnxgraft.ir import Dim, DType, Node, Value
from onnxgraft.ir import dim as dims
from onnxgraft.lowerings.lowering import in_shape, lowering, require
from onnxgraft.rewrite import RuleBuilder

# So many products of two codes add up in float32 without rounding.
_EXACT_TERMS = 2**24 // 255**2


def _along(op: RuleBuilder, vector: Value, later_axes: int) -> Value:
    """Places a number for each row or channel before so many axes."""
    return op.Reshape(vector, [-1] + [1] * later_axes) if vector.rank == 1 and vector.dims != (1,) else vector


def _steps(op: RuleBuilder, codes: Value, zero: Value | None, later_axes: int, dtype: DType = DType.FLOAT) -> Value:
    """How far each code is from its zero point."""
    wide = op.Cast(codes, to=int(dtype))
    return op.Sub(wide, op.Cast(_along(op, zero, later_axes), to=int(dtype))) if zero else wide


def product_of_codes(
    op: RuleBuilder, a: Value, b: Value, a_zero: Value | None, b_zero: Value | None, dtype: DType = DType.FLOAT
) -> Value:
    return op.MatMul(_steps(op, a, a_zero, 1, dtype), _steps(op, b, b_zero, 0, dtype))


def _convolved(op: RuleBuilder, node: Node, x: Value, w: Value, x_zero: Value | None, w_zero: Value | None) -> Value:
    return op.Conv(_steps(op, x, x_zero, 0), _steps(op, w, w_zero, w.rank - 1), **node.attributes)


def _may_add_in_floats(node: Node, terms: Dim) -> bool:
    """Where the sums are exact, or are rounded to floats anyway."""
    readers = node.output.readers
    is_rounded = not node.output.is_output and all(r.op == "Cast" and r["to"] == DType.FLOAT for r in readers)
    return is_rounded or dims.high(terms) <= _EXACT_TERMS


@lowering("MatMulInteger")
def matmul_integer(op: RuleBuilder, node: Node) -> Value:
    a, b = node.inputs[:2]
    dtype = DType.FLOAT if _may_add_in_floats(node, b.dims[-min(b.rank, 2)]) else DType.INT32
    return op.Cast(product_of_codes(op, a, b, node.input(2), node.input(3), dtype), to=int(DType.INT32))


@lowering("ConvInteger")
def conv_integer(op: RuleBuilder, node: Node) -> Value:
    x, w = node.inputs[:2]
    require(_may_add_in_floats(node, dims.product(w.dims[1:])), "a Conv of floats would round its sums")
    return op.Cast(_convolved(op, node, x, w, node.input(2), node.input(3)), to=int(DType.INT32))


def _requantized(op: RuleBuilder, sums: Value, a_scale: Value, b_scale: Value, scale: Value, zero: Value) -> Value:
    a_scale, b_scale, scale = (op.Cast(value, to=int(DType.FLOAT)) for value in (a_scale, b_scale, scale))
    require(zero.dims in ((), (1,)), "its result has several zero points")
    steps = op.Mul(sums, op.Div(op.Mul(a_scale, b_scale), scale))
    return op.QuantizeLinear(steps, op.constant(1, DType.FLOAT), in_shape(op, zero, ()))


@lowering("QLinearMatMul")
def quantized_matmul(op: RuleBuilder, node: Node) -> Value:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = node.inputs
    return _requantized(op, product_of_codes(op, a, b, a_zero, b_zero), _along(op, a_scale, 1), b_scale, scale, zero)


@lowering("QLinearConv")
def quantized_conv(op: RuleBuilder, node: Node) -> Value:
    x, x_scale, x_zero, w, w_scale, w_zero, scale, zero = node.inputs[:8]
    sums = _convolved(op, node, x, w, x_zero, w_zero)
    if bias := node.input(8):
        sums = op.Add(sums, _steps(op, _along(op, bias, w.rank - 2), None, 0))
    return _requantized(op, sums, x_scale, _along(op, w_scale, w.rank - 2), scale, zero)


def quantized_by_range(op: RuleBuilder, x: Value) -> tuple[Value, Value, Value]:
    """The codes, the scale and the zero point."""
    with_zero = op.Concat(op.Reshape(x, [-1]), [0.0], axis=0)
    low, high = op.ReduceMin(with_zero, keepdims=0), op.ReduceMax(with_zero, keepdims=0)
    scale = op.Where(op.Equal(low, high), 1, op.Div(op.Sub(high, low), 255))
    zero = op.QuantizeLinear(op.Neg(low), scale)
    return op.QuantizeLinear(x, scale, zero), scale, zero


@lowering("DynamicQuantizeLinear")
def dynamic_quantize(op: RuleBuilder, node: Node) -> Sequence[Value]:
    """ONNX's own definition divides by zero where all is zero."""
    return quantized_by_range(op, node.inputs[0])
