"""Making signals, simplified as they are made.

Scales and offsets float outward through shifts, joins and sums, until a matrix takes them in. So batch
norm, dropout and the scale of a bypass cost nothing when the model runs.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import numpy.typing as npt

from onnxgraft.errors import GraftError
from onnxgraft.ir import Array, Value
from onnxgraft.kaldi.signals import availability
from onnxgraft.kaldi.signals.availability import ALWAYS, Availability
from onnxgraft.kaldi.signals.kinds import (
    Affine,
    Append,
    At,
    Columns,
    Constant,
    Map,
    Round,
    Scaled,
    Select,
    Shift,
    Signal,
    WindowSum,
    checked_dim,
)
from onnxgraft.ops import Builder

# A gain beyond this, or below its inverse, could take weights out of float32's range.
_MOST_GAIN = 1e12
# A join of more parts stays one signal when it is shifted, joined again or cut.
_MOST_PARTS = 256
MAX_PARTS = 10_000


def same_dim(*signals: Signal) -> int:
    if len(dims := dict.fromkeys(signal.dim for signal in signals)) > 1:
        raise GraftError(f"the dimensions {' and '.join(map(str, dims))} should be equal")
    return signals[0].dim


def share(x: Signal) -> None:
    """Notes that `x` has several readers."""
    x.shared = _core(x).shared = True


# Functions of one frame


def constant(values: npt.ArrayLike) -> Signal:
    vector = np.asarray(values, np.float64)
    return Constant(len(vector), (), vector)


def mapped(dim: int, build: Callable[..., Value], *operands: Signal) -> Signal:
    return Map(dim, operands, build)


def apply(operator: str, *operands: Signal | float) -> Signal:
    """An ONNX operator that keeps the shape. Numbers follow the signals."""
    signals = tuple(x for x in operands if isinstance(x, Signal))
    numbers = operands[len(signals) :]

    def build(op: Builder, *values: Value) -> Value:
        return op.node(operator, *values, *numbers).output

    return Map(max(x.dim for x in signals), signals, build, operator)


def _core(x: Signal) -> Signal:
    return x.operands[0] if isinstance(x, Scaled) else x


def _unscaled(x: Signal) -> tuple[Signal, Array, Array]:
    return (x.operands[0], x.scale, x.offset) if isinstance(x, Scaled) else (x, np.ones(x.dim), np.zeros(x.dim))


def _rescaled(x: Signal, scale: Array, offset: Array) -> Signal:
    return x if (scale == 1).all() and not offset.any() else Scaled(x.dim, (x,), scale, offset)


def _tiled(vector: npt.ArrayLike, dim: int) -> Array:
    flat = np.asarray(vector, np.float64).reshape(-1)
    if not flat.size or dim % flat.size:
        raise GraftError(f"a vector of {flat.size} numbers does not fit the dimension {dim}")
    return np.tile(flat, dim // flat.size)


def _absorbed(x: Signal, gain: Array, offset: Array | None = None) -> Signal | None:
    """`x * gain + offset` for free, by changing the matrix that makes `x`."""
    if x.shared or not ((abs(gain) < _MOST_GAIN) & (abs(gain) > 1 / _MOST_GAIN)).all():
        return None
    match x:
        case Affine():
            both = np.stack([gain, np.zeros(x.dim) if offset is None else offset]).reshape(2, x.blocks, -1)
            if (both == both[:, :1]).all():
                gain, offset = both[:, 0]
                return dataclasses.replace(x, row_gain=x.row_gain * gain, bias=x.bias * gain + offset)
        case Map(operator="Relu", operands=[Affine() as inner]) if offset is None and (gain > 0).all():
            if changed := _absorbed(inner, gain):
                return dataclasses.replace(x, operands=(changed,))
    return None


def scaled(x: Signal, scale: npt.ArrayLike = 1.0, offset: npt.ArrayLike = 0.0) -> Signal:
    """`x * scale + offset`. Shorter vectors are repeated."""
    core, old_scale, old_offset = _unscaled(x)
    gain = _tiled(scale, x.dim)
    gain, shift = old_scale * gain, old_offset * gain + _tiled(offset, x.dim)
    if isinstance(core, Constant):
        return constant(core.values * gain + shift)
    if whole := _absorbed(core, gain, shift):
        return whole
    if (gain != 1).any() and (gained := _absorbed(core, gain)):
        return _rescaled(gained, np.ones(x.dim), shift)
    return _rescaled(core, gain, shift)


def add(*terms: Signal) -> Signal:
    same_dim(*terms)
    return functools.reduce(_add_two, terms)


def _add_two(a: Signal, b: Signal) -> Signal:
    (x, x_scale, x_offset), (y, y_scale, y_offset) = _unscaled(a), _unscaled(b)
    offset = x_offset + y_offset
    for one, other in (a, b), (b, a):
        if isinstance(other, Constant):
            return scaled(one, offset=other.values)
    # Bring both to one scale, which then stays outside the sum.
    if (x_scale == y_scale).all():
        return _rescaled(apply("Add", x, y), x_scale, offset)
    if matched := _absorbed(y, y_scale / x_scale):
        return _rescaled(apply("Add", x, matched), x_scale, offset)
    if matched := _absorbed(x, x_scale / y_scale):
        return _rescaled(apply("Add", matched, y), y_scale, offset)
    zeros = np.zeros(a.dim)
    return scaled(apply("Add", _rescaled(x, x_scale, zeros), _rescaled(y, y_scale, zeros)), offset=offset)


def multiply(*factors: Signal) -> Signal:
    """A factor of one column applies to all."""

    def two(a: Signal, b: Signal) -> Signal:
        return scaled(a, b.values) if isinstance(b, Constant) else apply("Mul", a, b)

    return functools.reduce(two, factors)


def affine(x: Signal, weights: Array, bias: Array | None = None, blocks: int = 1) -> Signal:
    """`weights @ x + bias`, for each of the blocks of `x`."""
    height, width = weights.shape
    bias = np.zeros(height) if bias is None else bias.astype(np.float64)
    if width * blocks != x.dim or len(bias) != height:
        raise GraftError(f"{height} x {width} weights do not fit {x.dim // blocks} inputs and {len(bias)} biases")
    core, scale, offset = _unscaled(x) if blocks == 1 else (x, np.ones(width), np.zeros(width))
    matrix = weights.astype(np.float32, copy=False)
    # After batch norm the input is about zero. A column that is nearly switched off tells nothing of what it hides.
    centre = np.nan_to_num(-offset / scale, posinf=0, neginf=0) * (abs(scale) > np.median(abs(scale)) / 8)
    result = Affine(height * blocks, (core,), matrix, bias + _applied(matrix, offset), centre, column_gain=scale)
    match core:
        # One product can do for two, as for the fixed transform in front of the first layer.
        case Affine(shared=False, blocks=1) if (
            blocks == 1 and height * len(core.centre) <= matrix.size + core.matrix.size
        ):
            outer = result.weights()
            return Affine(
                height, core.operands, outer @ core.weights(), result.bias + _applied(outer, core.bias), core.centre
            )
    return result


def _applied(matrix: Array, vector: Array) -> Array:
    return np.asarray(np.einsum("oi,i->o", matrix, vector) if vector.any() else np.zeros(len(matrix)))


# Columns


def parts_of(x: Signal) -> Sequence[Signal]:
    return x.operands if isinstance(x, Append) and len(x.operands) <= _MOST_PARTS else [x]


def _checked_parts(count: int) -> int:
    if count > MAX_PARTS:
        raise GraftError(f"it joins or cuts more than {MAX_PARTS:,} parts, which is the limit")
    return count


def append(signals: Iterable[Signal]) -> Signal:
    given: list[Signal] = []
    count = 0
    for signal in signals:
        given.append(signal)
        count = _checked_parts(count + len(parts_of(_core(signal))))
    if len(given) == 1:
        return given[0]
    dim = checked_dim(sum(x.dim for x in given))
    cores, scales, offsets = zip(*map(_unscaled, given), strict=True)
    joined = Append(dim, tuple(part for core in cores for part in parts_of(core)))
    return _rescaled(joined, np.concatenate(scales), np.concatenate(offsets))


def columns(x: Signal, start: int, dim: int) -> Signal:
    end = start + dim
    if not 0 <= start < end <= x.dim:
        raise GraftError(f"the columns {start} to {end} are not among the {x.dim} of the input")
    match x:
        case _ if dim == x.dim:
            return x
        case Constant():
            return constant(x.values[start:end])
        case Scaled():
            return scaled(columns(x.operands[0], start, dim), x.scale[start:end], x.offset[start:end])
        case Columns():
            return Columns(dim, x.operands, x.start + start)
        case Append() if len(parts := parts_of(x)) > 1:
            edges = itertools.accumulate((part.dim for part in parts), initial=0)
            spans = ((p, max(start - e, 0), min(end - e, p.dim)) for p, e in zip(parts, edges, strict=False))
            return append(columns(part, low, high - low) for part, low, high in spans if low < high)
    return Columns(dim, (x,), start)


def split(x: Signal, dims: Sequence[int]) -> list[Signal]:
    _checked_parts(len(dims))
    if sum(dims) != x.dim:
        raise GraftError(f"parts of {sum(dims)} columns in all do not fit the dimension {x.dim}")
    return [columns(x, end - dim, dim) for dim, end in zip(dims, itertools.accumulate(dims), strict=True)]


# Time


def _retimed(x: Signal, move: Callable[[Signal], Signal]) -> Signal:
    core, scale, offset = _unscaled(x)
    return _rescaled(append(part if part.timeless else move(part) for part in parts_of(core)), scale, offset)


def shift(x: Signal, offset: int) -> Signal:
    def move(part: Signal) -> Signal:
        source, total = (part.operands[0], part.offset + offset) if isinstance(part, Shift) else (part, offset)
        return Shift(part.dim, (source,), total) if total else source

    return _retimed(x, move) if offset else x


def splice(x: Signal, offsets: Iterable[int]) -> Signal:
    return append(shift(x, int(offset)) for offset in offsets)


def rounded(x: Signal, period: int) -> Signal:
    return _retimed(x, lambda part: Round(part.dim, (part,), period)) if period > 1 else x


def at(x: Signal, time: int) -> Signal:
    return _retimed(x, lambda part: At(part.dim, (part,), time))


def select(when: Availability, x: Signal, otherwise: Signal | None = None) -> Signal:
    operands = (x,) if otherwise is None else (x, otherwise)
    dim = same_dim(*operands)
    return x if when is ALWAYS else Select(dim, operands, when)


def switch(choices: Sequence[Signal]) -> Signal:
    """Each in turn, the first at time 0."""
    result = choices[-1]
    for index, choice in enumerate(choices[:-1]):
        result = select(availability.phase(len(choices), index), choice, result)
    return result


def window_sum(when: Availability, x: Signal, offsets: range) -> Signal:
    """The sum over the offsets at which `x` is available. Where there are none, anything."""
    if len(offsets) == 1:
        return shift(x, offsets[0])
    parts = split(x, [part.dim for part in parts_of(_core(x))])
    return append(WindowSum(part.dim, (part,), when, offsets) for part in parts)
