"""Scales and shifts by constants, and the weights that they fold into."""

import math
import sys
from typing import NamedTuple

import numpy as np

from onnxgraft.ir import Array, DType, Node, Unknown, Value
from onnxgraft.ops.patterns import HALF_MAX, SMALL, fits_in
from onnxgraft.rules.near_zero import nears_pole
from onnxgraft.targets.cpu.fusions import ends_fused_pattern

_LARGEST_RESCALED_BYTES = 40 << 20
# A larger shift centres large numbers. Scaled or merged, its rounding alone would show in the small result.
_LARGEST_SHIFT: dict[DType | None, float] = {DType.DOUBLE: 2.0**20, DType.FLOAT: 2.0**8, DType.FLOAT16: 2.0**3}
# The share of a sum below which a part loses a third of its digits.
_SMALLEST_PART: dict[DType | None, float] = {DType.DOUBLE: 2.0**-18, DType.FLOAT: 2.0**-8, DType.FLOAT16: 2.0**-4}
# Half the distance between neighbours in float16: as a share of a normal number, and between the subnormal ones.
_HALF_ROUNDING, _HALF_FLOOR = 2.0**-11, 2.0**-25
_HALF_NORMAL = 2.0**-14


class Affine(NamedTuple):
    """`x * scale + shift`, with finite constants in double precision that do not enlarge `x`."""

    x: Value
    scale: Array
    shift: Array


AFFINE = ("Mul", "Div", "Add", "Sub", "Neg", "BatchNormalization")
_ONE, _ZERO = np.ones(()), np.zeros(())


def affine(value: Value) -> Affine | None:
    """None also where the runtime needs the node as it is."""
    if value.op not in AFFINE or not (value.dtype and value.dtype.is_float):
        return None
    found = _batch_norm(value.node) if value.op == "BatchNormalization" else _arithmetic(value)
    if found is None or not (_is_finite(found.scale) and _is_finite(found.shift)):
        return None
    return None if ends_fused_pattern(value) else found


def _is_finite(array: Array) -> bool:
    return math.isfinite(array.item()) if array.size == 1 else bool(np.isfinite(array).all())


def _arithmetic(value: Value) -> Affine | None:
    if value.op == "Neg":
        return Affine(value.operands[0], -_ONE, _ZERO)
    a, b = value.operands
    x, constant = (b, a) if b.const is None else (a, b)
    if constant.const is None or not 0 < constant.const.size <= SMALL or not fits_in(constant, x):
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


def loses_digits(first: Array, then: Array, like: Value) -> bool:
    """Whether an element of the second shift is so small beside the first that their sum would lose it."""
    return bool(((then != 0) & (np.abs(then) < np.abs(first) * _SMALLEST_PART.get(like.dtype, 1))).any())


def merged_shift(first: Array, then: Array, result: Value) -> Array:
    """Two shifts of `result` as one. Where the first cancels with the data, the second is all that is left."""
    if np.abs(first).max(initial=0) > _LARGEST_SHIFT.get(result.dtype, 1):
        raise Unknown("the shift cancels too many digits")
    if loses_digits(first, then, result) and nears_pole(result):
        raise Unknown("an epsilon would be lost")
    return np.asarray(first + then)


def shift_after(bias: Array, scaling: Affine, result: Value, axis: int) -> Array:
    """The one bias that stands for a bias along an axis, and the scaling after it that gives `result`."""
    first, then = bias * along(scaling.scale, axis), along(scaling.shift, axis)
    # Runtimes normalise float16 in float, where a large mean costs them no digits.
    if result.op == "BatchNormalization" and result.dtype == DType.FLOAT16:
        first, then = first + then, np.zeros(())
    return merged_shift(first, then, result)


def stored_like(array: Array, value: Value, floor: Array | float = 0) -> Array:
    """New weights in the element type of `value`, unless an element would lose more than rounding and `floor`."""
    if value.dtype is None:
        raise Unknown(f"the type of {value.name!r} is not known")
    # numpy is slow in float16, so that is judged before it is rounded.
    is_half = value.dtype == DType.FLOAT16
    judged = array if is_half else array.astype(value.dtype.numpy, copy=False)
    peak = max(float(judged.max(initial=0)), -float(judged.min(initial=0)))
    if not peak <= (HALF_MAX if is_half else sys.float_info.max) or (peak < 1e-30 and array.any()):
        raise Unknown("the weights would overflow or vanish")
    if is_half:
        small = array[is_small := np.abs(array) < _HALF_NORMAL]
        allowed = np.abs(small) * _HALF_ROUNDING + np.broadcast_to(floor, array.shape)[is_small]
        if (np.abs(small.astype(np.float16) - small) > allowed).any():
            raise Unknown("some weights would vanish or drift")
    return judged.astype(value.dtype.numpy, copy=False)


def rescaled(weights: Value, scale: Array) -> Array:
    if weights.const and weights.const.nbytes > _LARGEST_RESCALED_BYTES:
        raise Unknown("one cheap node is not worth holding such weights in memory three times")
    data = weights.numpy()
    scale = scale.astype(np.promote_types(data.dtype, np.float32))
    # The smallest weights had few digits before. They may lose a few bits more.
    return stored_like(data * scale, weights, np.abs(scale) * (16 * _HALF_FLOOR))
