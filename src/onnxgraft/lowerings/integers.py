"""Products of 8-bit codes. The weights stay codes in the file, and are widened when the model loads."""

from collections.abc import Sequence

import numpy as np

from onnxgraft.ir import DType, Node, Value
from onnxgraft.ir import dim as dims
from onnxgraft.lowerings.lowering import in_shape, lowering, require
from onnxgraft.rewrite import RuleBuilder

# Up to here, float32 holds every integer.
_EXACT_SUM = 2**24
_LARGEST_STEP = 255


def _along(op: RuleBuilder, vector: Value, later_axes: int) -> Value:
    """Places a number for each row or channel before so many axes."""
    return op.Reshape(vector, [-1] + [1] * later_axes) if vector.rank == 1 and vector.dims != (1,) else vector


def _steps(op: RuleBuilder, codes: Value, zero: Value | None, later_axes: int, dtype: DType = DType.FLOAT) -> Value:
    """How far each code is from its zero point."""
    wide = op.Cast(codes, to=int(dtype))
    return op.Sub(wide, op.Cast(_along(op, zero, later_axes), to=int(dtype))) if zero else wide


def _floats_add_exactly(weights: Value, zero: Value | None, summed: tuple[int, ...], later_axes: int) -> bool:
    """Whatever the other codes are, and in whichever order the products along the `summed` axes are added."""
    if dims.high(dims.product(weights.dims[axis] for axis in summed)) * _LARGEST_STEP**2 <= _EXACT_SUM:
        return True
    if not weights.const or (zero and not zero.const):
        return False
    steps = weights.numpy().astype(np.int16)
    if zero:
        steps -= zero.numpy().reshape(zero.numpy().shape + (1,) * later_axes)
    largest = max(np.maximum(side, 0).sum(summed, np.int64).max(initial=0) for side in (steps, -steps))
    return int(largest) * _LARGEST_STEP <= _EXACT_SUM


def product_of_codes(
    op: RuleBuilder, a: Value, b: Value, a_zero: Value | None, b_zero: Value | None, to: DType = DType.FLOAT
) -> Value:
    """The sums are exact before they are cast. Floats are much faster, where they will do."""
    dtype = DType.FLOAT if _floats_add_exactly(b, b_zero, (-min(b.rank, 2),), 0) else DType.INT32
    sums = op.MatMul(_steps(op, a, a_zero, 1, dtype), _steps(op, b, b_zero, 0, dtype))
    return sums if dtype == to else op.Cast(sums, to=int(to))


def _convolved(op: RuleBuilder, node: Node, x: Value, w: Value, x_zero: Value | None, w_zero: Value | None) -> Value:
    return op.Conv(_steps(op, x, x_zero, 0), _steps(op, w, w_zero, w.rank - 1), **node.attributes)


@lowering("MatMulInteger")
def matmul_integer(op: RuleBuilder, node: Node) -> Value:
    a, b = node.inputs[:2]
    return product_of_codes(op, a, b, node.input(2), node.input(3), DType.INT32)


@lowering("ConvInteger")
def conv_integer(op: RuleBuilder, node: Node) -> Value:
    x, w = node.inputs[:2]
    is_exact = _floats_add_exactly(w, node.input(3), tuple(range(1, w.rank)), w.rank - 1)
    require(is_exact, "a Conv of floats would round its sums")
    return op.Cast(_convolved(op, node, x, w, node.input(2), node.input(3)), to=int(DType.INT32))


def _requantized(op: RuleBuilder, sums: Value, a_scale: Value, b_scale: Value, scale: Value, zero: Value) -> Value:
    a_scale, b_scale, scale = (op.Cast(value, to=int(DType.FLOAT)) for value in (a_scale, b_scale, scale))
    require(zero.dims in ((), (1,)), "its result has several zero points")
    factor = op.Div(op.Mul(a_scale, b_scale), scale)
    steps = op.Mul(sums, in_shape(op, factor, ()) if factor.dims == (1,) else factor)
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
