"""Sets of times.

A run computes some number of *blocks* of `period` frames. Times are written down for a run of the one block
that starts at time 0. Each further block adds one period at the end, so that the distances of a grid's ends from
those of the run are known when we convert.
"""

from __future__ import annotations

import bisect
import dataclasses
from collections.abc import Iterable

import numpy as np

from onnxgraft.ir import Array


@dataclasses.dataclass(frozen=True)
class Grid:
    """The times from `first` to `last` whose remainders by `period` are among the `phases`.

    One that `grows` has more of them in a longer run. Each time is a row of a tensor.
    """

    period: int
    phases: tuple[int, ...]
    first: int
    last: int
    grows: bool = True

    @classmethod
    def every(cls, step: int, first: int, last: int, period: int) -> Grid:
        return cls(period, tuple(range(first % step, period, step)), first, last)

    @classmethod
    def only(cls, time: int, period: int) -> Grid:
        return cls(period, (time % period,), time, time, grows=False)

    def covering(self, phases: Iterable[int], first: int, last: int) -> Grid:
        return Grid(self.period, tuple(sorted({phase % self.period for phase in phases})), first, last, self.grows)

    def __or__(self, other: Grid) -> Grid:
        wider = self if self.grows else other
        return wider.covering(self.phases + other.phases, min(self.first, other.first), max(self.last, other.last))

    def shifted(self, *offsets: int) -> Grid:
        phases = (phase + offset for offset in offsets for phase in self.phases)
        return self.covering(phases, self.first + min(offsets), self.last + max(offsets))

    def rounded(self, step: int) -> Grid:
        first, last, *phases = (time - time % step for time in (self.first, self.last, *self.phases))
        return self.covering(phases, first, last)

    def newest(self) -> Grid:
        """The last period."""
        return dataclasses.replace(self, first=int(self.times(np.array(self.rows - self.rows_per_block))))

    @property
    def rows_per_block(self) -> int:
        return len(self.phases)

    @property
    def rows(self) -> int:
        return self.row(self.last) + 1

    def _count_below(self, time: int) -> int:
        return time // self.period * len(self.phases) + bisect.bisect_left(self.phases, time % self.period)

    def row(self, time: int) -> int:
        return self._count_below(time) - self._count_below(self.first)

    def times(self, rows: Array) -> Array:
        blocks, phases = np.divmod(rows + self._count_below(self.first), len(self.phases))
        return np.asarray(blocks * self.period + np.take(self.phases, phases))
