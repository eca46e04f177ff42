"""The kinds of signal. A signal has a vector of `dim` numbers at every integer time.

The input goes on for ever, by repeating its ends. So every signal has a value at every time, and only
`Select` and `WindowSum` ask whether Kaldi would have one. Make signals with `algebra`.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable

import numpy as np

from onnxgraft.errors import GraftError
from onnxgraft.ir import Array, Value
from onnxgraft.kaldi.signals.availability import Availability
from onnxgraft.kaldi.signals.order import postorder

MAX_DIM = 1 << 20
NO_DELAY = "it is on a cycle with no delay; a recurrence needs IfDefined(Offset(...))"


class LayerError(GraftError):
    """A fault that is found in the signals, for which a file can tell the place of the layer."""

    def __init__(self, name: str, cause: str) -> None:
        super().__init__(f"layer {name!r}: {cause}")
        self.name, self.cause = name, cause


def checked_dim(dim: int) -> int:
    if not 0 < dim <= MAX_DIM:
        raise GraftError(f"a dimension of {dim:,} is outside the range from 1 to {MAX_DIM:,}")
    return dim


@dataclasses.dataclass(eq=False, repr=False)
class Signal:
    dim: int
    operands: tuple[Signal, ...]
    _: dataclasses.KW_ONLY
    # The layer that it belongs to.
    name: str = ""
    # Whether it has several readers, so that changing it for one would compute it twice.
    shared: bool = False
    # Whether it is the same at all times.
    timeless: bool = dataclasses.field(init=False)

    def __post_init__(self) -> None:
        checked_dim(self.dim)
        inherits = not isinstance(self, Features | Feedback | Select | WindowSum)
        self.timeless = isinstance(self, At) or (inherits and all(x.timeless for x in self.operands))


class Features(Signal):
    """The input."""


class IVector(Signal):
    """The second input."""


@dataclasses.dataclass(eq=False, repr=False)
class Constant(Signal):
    values: Array


class Feedback(Signal):
    """Equal to its operand, which is given later because it depends on this."""


class Append(Signal):
    """The operands side by side."""


@dataclasses.dataclass(eq=False, repr=False)
class Columns(Signal):
    start: int


@dataclasses.dataclass(eq=False, repr=False)
class Scaled(Signal):
    """`x * scale + offset`, column by column."""

    scale: Array
    offset: Array


@dataclasses.dataclass(eq=False, repr=False)
class Affine(Signal):
    """`weights @ x + bias`, for each block of `x` that is as wide as the weights."""

    matrix: Array
    bias: Array
    # A guess at the mean of `x`, for which rounded weights should still be right.
    centre: Array
    # Factors for the rows and the columns of `matrix`. Kept apart, they can change without a copy of it.
    row_gain: Array | float = 1.0
    column_gain: Array | float = 1.0

    @property
    def blocks(self) -> int:
        return self.dim // len(self.matrix)

    def weights(self) -> Array:
        weights: Array = self.matrix * np.asarray(self.column_gain, np.float32)
        weights *= np.asarray(self.row_gain, np.float32).reshape(-1, 1)
        return weights


@dataclasses.dataclass(eq=False, repr=False)
class Map(Signal):
    """Any function of single frames: `build(op, *values)`, on values `[batch, frames or 1, dim]`."""

    build: Callable[..., Value]
    operator: str = ""


@dataclasses.dataclass(eq=False, repr=False)
class Shift(Signal):
    """The operand at `t + offset`."""

    offset: int


@dataclasses.dataclass(eq=False, repr=False)
class Round(Signal):
    """The operand at the last multiple of `period`."""

    period: int


@dataclasses.dataclass(eq=False, repr=False)
class At(Signal):
    """The operand at a fixed time."""

    time: int


@dataclasses.dataclass(eq=False, repr=False)
class ClampedSplice(Signal):
    """The operand at each offset, side by side, with times kept inside the utterance."""

    offsets: list[int]


@dataclasses.dataclass(eq=False, repr=False)
class Select(Signal):
    """The first operand where `when` holds; elsewhere the second, or zero if there is none."""

    when: Availability


@dataclasses.dataclass(eq=False, repr=False)
class WindowSum(Signal):
    """The operand's sum over the offsets at which `when` holds. Read only at multiples of their step."""

    when: Availability
    offsets: range


def operands_of(signal: Signal) -> Iterable[Signal]:
    return signal.operands


def offset_of(signal: Signal) -> int:
    return signal.offset if isinstance(signal, Shift) else 0


def walk(output: Signal) -> list[Signal]:
    return postorder([output], operands_of)


def label(signal: Signal, name: str) -> Signal:
    """Names what has been made since the last call."""
    for made in postorder([signal], lambda s: () if s.name else s.operands):
        made.name = made.name or name
    return signal
