"""Questions that rules of several families ask."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from onnxgraft.ir import Array, DType, Node, Unknown, Value
from onnxgraft.ops.elementwise import broadcast_shapes

_SMALL = 1 << 14
_LARGEST_RESCALED_BYTES = 40 << 20


def either_way(value: Value, op: str) -> Iterator[tuple[Value, Value]]:
    """The two operands in both orders, if `op` produces the value."""
    if value.op == op and len(value.operands) == 2:
        a, b = value.operands
        yield from ((a, b), (b, a))


def uniform(value: Value) -> Any:
    """The number that fills a constant, or None."""
    if value.const is None or not 0 < value.const.size <= _SMALL:
        return None
    data = value.numpy()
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


class Affine(NamedTuple):
    """`x * scale + shift`, with finite constants in double precision that do not enlarge `x`."""

    x: Value
    scale: Array
    shift: Array


AFFINE = ("Mul", "Div", "Add", "Sub", "Neg", "BatchNormalization")
_ONE, _ZERO = np.ones(()), np.zeros(())


def affine(value: Value) -> Affine | None:
    if value.op not in AFFINE or not (value.dtype and value.dtype.is_float):
        return None
    found = _batch_norm(value.node) if value.op == "BatchNormalization" else _arithmetic(value)
    return found if found and np.isfinite(found.scale).all() and np.isfinite(found.shift).all() else None


def _arithmetic(value: Value) -> Affine | None:
    if value.op == "Neg":
        return Affine(value.operands[0], -_ONE, _ZERO)
    a, b = value.operands
    x, constant = (b, a) if b.const is None else (a, b)
    if constant.const is None or constant.const.size > _SMALL or not fits_in(constant, x):
        return None
    data = constant.numpy().astype(np.float64)
    match value.op:
        case "Mul":
            return Affine(x, data, _ZERO)
        case "Add":
            return Affine(x, _ONE, data)
        case "Sub":
            return Affine(x, _ONE, -data) if x is a else Affine(x, -_ONE, data)
    return Affine(x, 1 / data, _ZERO) if x is a else None


def _batch_norm(node: Node) -> Affine | None:
    x, *parameters = node.inputs
    training = node["training_mode"] or len(node.outputs) > 1
    if training or node["spatial"] == 0 or not all(value.const for value in parameters):
        return None
    shape = (-1,) + (1,) * (x.rank - 2)
    gamma, beta, mean, variance = (value.numpy().astype(np.float64).reshape(shape) for value in parameters)
    scale = gamma / np.sqrt(variance + node["epsilon"])
    return Affine(x, scale, beta - mean * scale)


def along(array: Array, axis: int) -> Array:
    """A constant as a vector along one axis, which is counted from the back."""
    if array.size > 1 and (array.ndim < -axis or array.shape[axis] != array.size):
        raise Unknown("the constant varies along another axis")
    return array.reshape(-1)


def stored_like(array: Array, value: Value) -> Array:
    """New weights in the element type of `value`, unless more than rounding would be lost."""
    if value.dtype is None:
        raise Unknown(f"the type of {value.name!r} is not known")
    peak = max(float(array.max(initial=0)), -float(array.min(initial=0)))
    tiny = 2**-10 if value.dtype == DType.FLOAT16 else 1e-30
    if not np.isfinite(np.array(peak).astype(value.dtype.numpy)) or 0 < peak < tiny:
        raise Unknown("the weights would overflow or vanish")
    return array.astype(value.dtype.numpy, copy=False)


def rescaled(weights: Value, scale: Array) -> Array:
    if weights.const and weights.const.nbytes > _LARGEST_RESCALED_BYTES:
        raise Unknown("one cheap node is not worth holding such weights in memory three times")
    data = weights.numpy()
    return stored_like(data * scale.astype(np.promote_types(data.dtype, np.float32)), weights)
