"""Scales and shifts by constants, and the weights that they fold into."""

import math
from typing import NamedTuple

import numpy as np

from onnxgraft.ir import Array, DType, Node, Unknown, Value
from onnxgraft.ops.patterns import SMALL, fits_in

_LARGEST_RESCALED_BYTES = 40 << 20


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
    return found if found and _is_finite(found.scale) and _is_finite(found.shift) else None


def _is_finite(array: Array) -> bool:
    return math.isfinite(array.item()) if array.size == 1 else bool(np.isfinite(array).all())


def _arithmetic(value: Value) -> Affine | None:
    if value.op == "Neg":
        return Affine(value.operands[0], -_ONE, _ZERO)
    a, b = value.operands
    x, constant = (b, a) if b.const is None else (a, b)
    if constant.const is None or constant.const.size > SMALL or not fits_in(constant, x):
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
