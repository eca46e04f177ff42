"""The times at which each signal is computed: those that its readers need, from the output backward."""

import dataclasses
import math

import numpy as np

from onnxgraft.errors import GraftError
from onnxgraft.kaldi.compiler.grid import Grid
from onnxgraft.kaldi.compiler.recurrence import BACKWARD, FORWARD, Recurrence, is_cycle, plan_recurrence
from onnxgraft.kaldi.signals.availability import MAX_REACH, Availability, Timeline, common_period
from onnxgraft.kaldi.signals.kinds import (
    At,
    ClampedSplice,
    Round,
    Select,
    Signal,
    WindowSum,
    offset_of,
    operands_of,
)
from onnxgraft.kaldi.signals.order import strong_components

# Statistics that look further ahead are meant to cover the whole utterance.
MAX_STREAMED_POOLING = 300
_LONGEST_INTERLEAVING = 12


class Schedule:
    """`computed` has the times at which a signal is computed, and `held` those that its readers can read.

    They differ only in a stream, which computes each block once and keeps the past that is still to be read.
    """

    def __init__(
        self,
        output: Signal,
        subsampling: int,
        padding: tuple[int, int],
        *,
        streaming: bool = False,
        one_row: bool = False,
    ) -> None:
        self.output, self.subsampling, self.right_padding = output, subsampling, padding[1]
        self._streaming = streaming
        groups = strong_components([output], operands_of)
        self.signals = [signal for group in groups for signal in group]
        self.timeline = Timeline((x.when for x in self.signals if isinstance(x, Select | WindowSum)), -padding[0])
        self.period = self._period(groups)
        self.outputs = Grid.every(subsampling, 0, self.period - subsampling, self.period)
        self.steps: list[Signal | Recurrence] = []
        self.computed: dict[Signal, Grid] = {}
        self.held: dict[Signal, Grid] = {output: self.outputs}
        # With one output for the utterance, there may be a number of blocks beyond which nothing is read.
        self.useful_blocks = 1.0 if one_row else math.inf
        for group in reversed(groups):
            self._plan(group)
        self.steps.reverse()

    def _period(self, groups: list[list[Signal]]) -> int:
        steps = (x.offsets.step for x in self.signals if isinstance(x, WindowSum))
        rounds = (x.period for x in self.signals if isinstance(x, Round))
        period = common_period([self.subsampling, self.timeline.period, *steps, *rounds])
        # A delay of k frames makes k chains, which run side by side if a block holds them all.
        for delay in (offset_of(x) or 1 for group in groups if is_cycle(group) for x in group):
            if math.lcm(period, delay) <= _LONGEST_INTERLEAVING:
                period = math.lcm(period, delay)
        return period

    def _plan(self, group: list[Signal]) -> None:
        wanted = {x: self.held[x] for x in group if x in self.held}
        if is_cycle(group):
            loop = plan_recurrence(group, wanted, self._begins)
            self.steps.append(loop)
            grids = loop.grids
            if loop.direction == BACKWARD:
                self.useful_blocks = math.inf
                self._refuse_stream(loop.name, "its recurrence runs backward from the end of the utterance")
        else:
            self.steps.append(group[0])
            grids = {group[0]: self.outputs} if group[0].timeless else wanted
        for signal, grid in grids.items():
            if max(-grid.first, grid.last) > 2 * MAX_REACH:
                raise GraftError(f"the offsets after {signal.name!r} add up to more than {MAX_REACH:,} frames")
            computed = self.computed[signal] = grid.newest() if self._streaming else grid
            self.held[signal] = computed | wanted.get(signal, computed)
            for operand in signal.operands:
                if operand not in grids:
                    needed = self.operand_times(signal)
                    self.held[operand] = needed | self.held.get(operand, needed)

    def operand_times(self, signal: Signal) -> Grid:
        """The times at which a signal reads its operands."""
        grid = self.computed[signal]
        match signal:
            case At():
                self._refuse_stream(signal.name, "it reads a fixed time of the utterance")
                return Grid.only(signal.time, self.period)
            case Round():
                return grid.rounded(signal.period)
            case ClampedSplice():
                return grid.shifted(0, *signal.offsets)
            case WindowSum():
                return self._window(signal, grid)
        return grid.shifted(offset_of(signal))

    def _window(self, signal: WindowSum, grid: Grid) -> Grid:
        step, first, last = signal.offsets.step, grid.first + signal.offsets[0], grid.last + signal.offsets[-1]
        if signal.offsets[-1] > MAX_STREAMED_POOLING:
            self._refuse_stream(signal.name, f"it pools over the next {signal.offsets[-1]:,} frames")
        whole = dataclasses.replace(Grid.every(step, first, last, self.period), grows=grid.grows)
        if self._streaming:
            return whole
        # Windows are often far longer than utterances.
        begin, end = (self._begins(signal.when, direction) for direction in (FORWARD, BACKWARD))
        first = first if begin is None else min(max(first, begin - (begin - first) % step), last)
        if end is None or end >= last:
            return dataclasses.replace(whole, first=first) if not grid.grows or last - first >= self.period else whole
        # The end of what is available moves with the end of the run, so that may not come too early.
        self.useful_blocks = math.inf if grid.grows else max(self.useful_blocks, (last - end) // self.period + 2)
        return Grid.every(step, first, max(end - (end - first) % step, first + self.period - step), self.period)

    def _begins(self, when: Availability, direction: int) -> int | None:
        if direction == FORWARD:
            return self.timeline.first(when)
        return self.timeline.last(when, self.outputs.last + self.right_padding, self.period)

    def _refuse_stream(self, name: str, cause: str) -> None:
        if self._streaming:
            raise GraftError(f"the layer {name!r} cannot stream: {cause}; convert without --streaming")

    def last_input(self) -> int:
        """The last frame of input that the first block of a stream waits for."""
        last = max(
            [self.outputs.last, *(grid.last for x, grid in self.held.items() if not x.operands and not x.timeless)]
        )
        # Until the utterance ends, all counts as available that could be. So wait until that is certain.
        margin = max(0, self.subsampling - 1 - self.right_padding)
        for signal in self.signals:
            if isinstance(signal, Select | WindowSum):
                times, needs, _ = self.timeline.table(signal.when)
                grid = self.operand_times(signal)
                if (finite := np.isfinite(needs)).any():
                    last = max(last, grid.last + int((needs - times)[finite].max()) + margin)
        return last
