"""Recognising how a value is computed."""

import math
from typing import Any

from onnxgraft.ir import DType, Value
from onnxgraft.ops.elementwise import broadcast_shapes

# A larger constant is a weight, which is not read just to look at it.
SMALL = 1 << 14
# The largest finite float16.
HALF_MAX = 65504.0


def either_way(value: Value, op: str) -> tuple[tuple[Value, Value], ...]:
    """The two operands in both orders, if `op` produces the value."""
    if value.op == op and len(operands := value.operands) == 2:
        a, b = operands
        return (a, b), (b, a)
    return ()


def uniform(value: Value) -> Any:
    """The number that fills a constant, or None."""
    if (constant := value.const) is None or not 0 < constant.size <= SMALL:
        return None
    data = constant.numpy()
    first = data.item(0)
    return first if data.size == 1 or (data.item(-1) == first and (data == first).all()) else None


def scalar(value: Value) -> Any:
    """The number in a constant of one element, or None."""
    return value.numpy().item() if value.const and value.const.size == 1 else None


def is_near(value: Value, number: float) -> bool:
    """Whether it is that scalar, up to rounding to its type."""
    found = scalar(value)
    tolerance = 1e-3 if value.dtype == DType.FLOAT16 else 1e-6
    return isinstance(found, float) and math.isclose(found, number, rel_tol=tolerance)


def fits_in(operand: Value, x: Value) -> bool:
    """Whether broadcasting with `operand` leaves the shape of `x` as it is."""
    if operand.shape == ():
        return True
    return operand.shape is not None and x.shape is not None and broadcast_shapes(x.dims, operand.dims) == x.dims


def with_scalar(value: Value, op: str, number: float) -> Value | None:
    """The `x` of `x + number` or `x * number`; for the latter also of `x / (1 / number)`."""
    for x, constant in either_way(value, op):
        if is_near(constant, number) and fits_in(constant, x):
            return x
    match value:
        case Value("Div", [x, divisor]) if op == "Mul" and is_near(divisor, 1 / number) and fits_in(divisor, x):
            return x
    return None
