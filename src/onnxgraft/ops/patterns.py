"""Recognising how a value is computed."""

import math
from typing import Any

from onnxgraft.ir import DType, Value
from onnxgraft.ops.elementwise import broadcast_shapes

# A larger constant is a weight, which is not read just to look at it.
SMALL = 1 << 14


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


def _is_power(value: Value, x: Value, exponent: int) -> bool:
    if exponent == 1:
        return value is x
    if value.op == "Pow":
        return value.operands[0] is x and scalar(value.operands[1]) == exponent and fits_in(value.operands[1], x)
    return any(a is x and _is_power(b, x, exponent - 1) for a, b in either_way(value, "Mul"))


def gelu_kind(gate: Value, x: Value) -> str | None:
    """How `gate` computes twice the normal distribution function of x, if it does."""
    match with_scalar(gate, "Add", 1):
        case Value("Erf", [scaled]) if with_scalar(scaled, "Mul", math.sqrt(0.5)) is x:
            return "none"
        case Value("Tanh", [scaled]) if polynomial := with_scalar(scaled, "Mul", math.sqrt(2 / math.pi)):
            for linear, term in either_way(polynomial, "Add"):
                if linear is x and (cube := with_scalar(term, "Mul", 0.044715)) and _is_power(cube, x, 3):
                    return "tanh"
    return None
