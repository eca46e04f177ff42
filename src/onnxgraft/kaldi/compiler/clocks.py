"""Where a run lies in the utterance. This is all that differs between a whole utterance and a stream.

Counts and times are integer scalars in the graph. In a padded batch, those of the utterance's end are `[batch, 1]`.
"""

import abc
import math

import numpy as np

from onnxgraft.audio.sequences import Sequences
from onnxgraft.ir import Array, DType, Value
from onnxgraft.kaldi.compiler.grid import Grid
from onnxgraft.kaldi.compiler.schedule import Schedule
from onnxgraft.kaldi.signals.availability import MAX_REACH, Availability
from onnxgraft.kaldi.state import State
from onnxgraft.model_builder import ModelBuilder

END = np.iinfo(np.int64).max
_DISTANT = 1 << 40


class Clock(abc.ABC):
    # How many blocks the run computes, and the time at which the first starts.
    blocks: Value
    origin: Value | int = 0
    # The utterance's last frame so far, and the last time at which the input counts as available.
    last_frame: Value
    horizon: Value
    lengths: Value | None = None

    def __init__(self, op: ModelBuilder, schedule: Schedule, features: Value) -> None:
        self.op, self.schedule, self._features = op, schedule, features
        self._frames = op.Gather(op.Shape(features), 1)
        self._batch = op.Shape(features, end=1)

    @abc.abstractmethod
    def features(self, grid: Grid) -> Value:
        """The input at these times."""

    def with_past(self, name: str, new: Value, dim: int, computed: Grid, held: Grid) -> Value:
        """The rows that are held, from those that this run has computed."""
        return new

    def loop_state(self, name: str, rows: int, dim: int) -> Value:
        """What a loop starts with."""
        return self.op.ConstantOfShape(self.shape(rows, dim))

    def save_loop_state(self, start: Value, end: Value) -> None:  # noqa: B027
        """Notes what a loop has ended with."""

    @abc.abstractmethod
    def trimmed(self, scores: Value) -> Value:
        """Without the rows that lie outside the utterance."""

    # Arithmetic

    def plus(self, x: Value, amount: Value | int) -> Value:
        return x if amount == 0 else self.op.Add(x, amount)

    def times(self, x: Value, factor: int) -> Value:
        return x if factor == 1 else self.op.Mul(x, factor)

    def divided_up(self, x: Value, divisor: int) -> Value:
        return x if divisor == 1 else self.op.Div(self.op.Add(x, divisor - 1), divisor)

    def listed(self, scalar: Value | int) -> Value | list[int]:
        return [scalar] if isinstance(scalar, int) else self.op.Unsqueeze(scalar, axes=[0])

    def shape(self, rows: Value | int, dim: int) -> Value:
        return self.op.Concat(self._batch, self.listed(rows), [dim], axis=0)

    def _horizon(self, frames: Value) -> Value:
        """Kaldi measures the padding from the last output."""
        step = self.schedule.subsampling
        return self.plus(self.times(self.divided_up(frames, step), step), self.schedule.right_padding - step)

    # Grids

    def rows(self, grid: Grid) -> Value | int:
        if not grid.grows:
            return grid.rows
        return self.plus(self.times(self.blocks, grid.rows_per_block), grid.rows - grid.rows_per_block)

    def sequence(self, grid: Grid, head: Array, stride: int) -> Value:
        """A number for each row of the grid: `head` for the first block, and `stride` more for each next one."""
        op, size = self.op, len(head)
        rows = op.Range(0, self.rows(grid), 1)
        if (step := even_step(head, stride)) is not None:
            return self.plus(self.times(rows, step), int(head[0]))
        return op.Add(op.Mul(op.Div(rows, size), stride), op.Gather(head, op.Mod(rows, size)))

    def time(self, grid: Grid) -> Value:
        return self.plus(self.sequence(grid, grid.times(np.arange(grid.rows_per_block)), grid.period), self.origin)

    def available(self, when: Availability, grid: Grid) -> Value:
        """`[1, rows, 1]`, or in a padded batch `[batch, rows, 1]`."""
        op, time = self.op, self.time(grid)
        times, needs, steps = self.schedule.timeline.table(when)
        finite = np.isfinite(needs)
        start, ahead = times[finite].min(initial=_DISTANT), (needs - times)[finite].max(initial=-_DISTANT)
        if (needs == np.where(times >= start, times + ahead, np.inf)).all():
            mask = op.And(op.GreaterOrEqual(time, start), op.LessOrEqual(self.plus(time, int(ahead)), self.horizon))
        else:
            mask = op.LessOrEqual(self._looked_up(time, times, needs, steps), self.horizon)
        return op.Reshape(mask, [0 if self.lengths else 1, -1, 1])

    def _looked_up(self, time: Value, times: Array, needs: Array, steps: Array) -> Value:
        """The need at each time, from a `Timeline`'s table without the rows that only repeat."""
        op, period = self.op, len(steps)
        low = int(np.append((needs[1:] != needs[:-1]).any(axis=1), True).argmax())
        high = max(low, np.flatnonzero((needs[1:] != needs[:-1] + steps).any(axis=1)).max(initial=-1) + 1)
        phase = op.Mod(time, period)
        lap = op.Div(op.Sub(op.Sub(time, phase), times[low, 0]), period)
        table = needs[low : high + 1].clip(-2 * _DISTANT, 2 * _DISTANT).astype(np.int64).reshape(-1)
        known = op.Gather(table, op.Add(op.Mul(op.Clip(lap, 0, high - low), period), phase))
        beyond = op.Max(op.Sub(lap, high - low), 0)
        return op.Add(known, op.Mul(beyond, op.Gather(steps.astype(np.int64), phase)))


def even_step(head: Array, stride: int) -> int | None:
    """The one distance between neighbours of such a sequence, if there is one."""
    steps = np.diff(head, append=head[0] + stride)
    return int(steps[0]) if (steps == steps[0]).all() else None


class Utterance(Clock):
    """One run computes it all. An input shorter than `least_frames` is lengthened at both ends."""

    def __init__(self, op: ModelBuilder, schedule: Schedule, features: Sequences, least_frames: int = 0) -> None:
        super().__init__(op, schedule, features.data)
        self._input, self.lengths = features, features.lengths
        own = self.lengths or self._frames
        length, longest = (op.Max(n, least_frames) if least_frames > 1 else n for n in (own, self._frames))
        self.last_frame = op.Sub(own, 1)
        self._lead = None if length is own else op.Div(op.Sub(length, own), 2)
        self.horizon = self._horizon(length)
        self.blocks = self.divided_up(longest, schedule.period)
        if math.isfinite(schedule.useful_blocks):
            self.blocks = op.Min(self.blocks, int(schedule.useful_blocks))

    def features(self, grid: Grid) -> Value:
        if grid == Grid.every(1, 0, 0, 1) and self.blocks is self._frames and not self.lengths:
            return self._features
        time = self.time(grid)
        return self._input.at(self.op, self.op.Sub(time, self._lead) if self._lead else time)

    def trimmed(self, scores: Value) -> Value:
        if self.schedule.outputs.rows == 1:
            return scores
        return self.op.Slice(scores, [0], self.listed(self.divided_up(self._frames, self.schedule.subsampling)), [1])


class Chunk(Clock):
    """A run computes the blocks whose input has arrived, and on the final call all that remain.

    If there are none it computes one all the same, since a loop needs a turn, and keeps nothing of it.
    """

    def __init__(self, op: ModelBuilder, whole: Schedule, schedule: Schedule, features: Value, state: State) -> None:
        super().__init__(op, schedule, features)
        period, self._state = schedule.period, state
        self.lookahead = schedule.last_input()
        # The first call also computes the blocks before time 0 that later ones read.
        warm_up = (
            (grid.first - schedule.computed[x].first) // period for x, grid in whole.held.items() if not x.timeless
        )
        self._earliest = min([-self.lookahead // period, *warm_up])

        counter = state.read("frames", DType.INT64, [1])
        self._before = op.Squeeze(counter, axes=[0])
        self._received = op.Add(self._before, self._frames)
        state.write(counter, op.Unsqueeze(self._received, axes=[0]))
        final = op.Squeeze(state.final, axes=[0])
        self._first_block = self._ready(self._before)
        end = op.Where(final, self.divided_up(self._received, period), self._ready(self._received))
        self._new_blocks = op.Sub(end, self._first_block)
        self.blocks = op.Max(self._new_blocks, 1)
        self.origin = self.times(self._first_block, period)
        self.last_frame = op.Sub(self._received, 1)
        # Until the end, all that can be reached. `_DISTANT` would not do: OpenVINO's integers saturate at 32 bits.
        self.horizon = op.Where(final, self._horizon(self._received), op.Add(self._received, 4 * MAX_REACH))

    def _ready(self, frames: Value) -> Value:
        """The first block that so many frames do not complete."""
        op, period = self.op, self.schedule.period
        # Div rounds toward zero, so count from the earliest block.
        count = self.divided_up(self.plus(frames, -self.lookahead - self._earliest * period), period)
        return op.Add(op.Mul(count, op.Min(frames, 1)), self._earliest)

    def features(self, grid: Grid) -> Value:
        op, rows = self.op, self.lookahead - grid.first + 1
        past = self._state.read("input", DType.FLOAT, ["batch", rows, self._features.dims[2]])  # type: ignore[list-item]
        known = op.Concat(past, self._features, axis=1)
        self._state.write(past, op.Slice(known, [-rows], [END], [1]))
        time = op.Min(op.Max(self.time(grid), 0), self.last_frame)
        return op.Gather(known, op.Add(op.Sub(time, self._before), rows), axis=1)

    def with_past(self, name: str, new: Value, dim: int, computed: Grid, held: Grid) -> Value:
        op, rows = self.op, held.rows - computed.rows
        if not rows:
            return new
        past = self._state.read(name, DType.FLOAT, ["batch", rows, dim])
        known = op.Concat(past, new, axis=1)
        start = self.times(self._new_blocks, held.rows_per_block)
        self._state.write(past, op.Slice(known, self.listed(start), self.listed(op.Add(start, rows)), [1]))
        return known

    def loop_state(self, name: str, rows: int, dim: int) -> Value:
        return self._state.read(name, DType.FLOAT, ["batch", rows, dim])

    def save_loop_state(self, start: Value, end: Value) -> None:
        self._state.write(start, self.op.Where(self.op.Greater(self._new_blocks, 0), end, start))

    def trimmed(self, scores: Value) -> Value:
        op, size = self.op, self.schedule.outputs.rows
        first_row = self.times(self._first_block, size)
        remaining = op.Sub(self.divided_up(self._received, self.schedule.subsampling), first_row)
        start, end = op.Max(op.Neg(first_row), 0), op.Min(self.times(self._new_blocks, size), remaining)
        return op.Slice(scores, self.listed(start), self.listed(end), [1])
