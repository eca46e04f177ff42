"""When a value exists.

Kaldi gives a network its input from some first time to some last one, and a node is available at the
times that can be computed from that. The first time is known when we convert; the last depends on the
utterance. So all that matters is a node's *need* at each time: the last input time must be at least
this. Minus infinity stands for always, and infinity for never.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from onnxgraft.errors import GraftError
from onnxgraft.ir import Array
from onnxgraft.kaldi.signals.order import postorder

MAX_CONTEXT = 5_000
MAX_REACH = 100_000
MAX_PERIOD = 360
_FIRST_WINDOW = 40
_SPARE_ROUNDS = 8
_MOST_WORK = 10**9


@dataclasses.dataclass(eq=False, repr=False)
class Availability:
    """`rule` gives the needs at a timeline's times from those of the operands, up to `reach` frames away."""

    rule: Callable[..., Array]
    operands: Sequence[Availability] = ()
    reach: int = 0
    period: int = 1
    # For the usual case, in which the input is needed at two offsets and all between.
    span: tuple[int, int] | None = None


def _spanning(low: int, high: int) -> Availability:
    def rule(line: Timeline) -> Array:
        return np.where(line.times + low >= line.start, line.times + high, np.inf)

    return Availability(rule, reach=max(abs(low), abs(high)), span=(low, high))


ALWAYS = Availability(lambda line: np.full_like(line.times, -np.inf))
NEVER = Availability(lambda line: np.full_like(line.times, np.inf))
FEATURES = _spanning(0, 0)
IVECTOR = Availability(lambda line: np.where((line.times == 0) | line.probing, -np.inf, np.inf))


def all_of(parts: Iterable[Availability]) -> Availability:
    kept = [part for part in dict.fromkeys(parts) if part is not ALWAYS] or [ALWAYS]
    if ends := [end for part in kept for end in part.span or ()]:
        kept = [_spanning(min(ends), max(ends)), *(part for part in kept if not part.span)]
    return kept[0] if len(kept) == 1 else Availability(lambda _, *needs: functools.reduce(np.maximum, needs), kept)


def any_of(parts: Sequence[Availability]) -> Availability:
    return ALWAYS if ALWAYS in parts else Availability(lambda _, *needs: functools.reduce(np.minimum, needs), parts)


def _moved(source: Availability, to: Callable[[Array], Array], reach: int, period: int = 1) -> Availability:
    if source is ALWAYS:
        return source
    return Availability(lambda line, needs: line.pick(needs, to(line.times)), [source], reach, period)


def shifted(source: Availability, offset: int) -> Availability:
    if source.span:
        return _spanning(source.span[0] + offset, source.span[1] + offset)
    return _moved(source, lambda times: times + offset, abs(offset)) if offset else source


def rounded(source: Availability, period: int) -> Availability:
    return _moved(source, lambda times: times - times % period, period, period)


def at(source: Availability, time: int) -> Availability:
    return _moved(source, lambda times: np.full_like(times, time), abs(time))


def phase(period: int, remainder: int) -> Availability:
    return Availability(lambda line: np.where(line.times % period == remainder, -np.inf, np.inf), period=period)


def somewhere(source: Availability, offsets: range) -> Availability:
    """At one of the offsets, at least."""

    def rule(line: Timeline, needs: Array) -> Array:
        covered = 1
        while more := min(covered, len(offsets) - covered):
            needs = np.minimum(needs, line.pick(needs, line.times + more * offsets.step))
            covered += more
        return line.pick(needs, line.times + offsets[0])

    return Availability(rule, [source], offsets[-1] - min(offsets[0], 0))


def pending() -> Availability:
    """Stands for one that is not made yet, and becomes its operand later."""
    return Availability(lambda _, needs: needs)


def common_period(periods: Iterable[int]) -> int:
    period = math.lcm(*periods)
    if period > MAX_PERIOD:
        raise GraftError(f"subsampling, Round and Switch repeat every {period:,} frames; the limit is {MAX_PERIOD}")
    return period


class Timeline:
    """The needs of some availabilities, for an input that starts at the time `start`.

    They are tabulated so far to both sides that beyond, they only repeat: to the left as they are, and to
    the right with a constant step in each phase. While Kaldi is `probing` for the context, an i-vector
    exists at all times.
    """

    def __init__(self, roots: Iterable[Availability], start: int, *, probing: bool = False) -> None:
        order, cycles = postorder(roots, lambda a: a.operands), 0
        reaches: dict[Availability, int] = {}
        for item in order:
            cycles += any(source not in reaches for source in item.operands)
            reaches[item] = item.reach + max((reaches.get(source, 0) for source in item.operands), default=0)
        reach = max(reaches.values(), default=0)
        if reach > MAX_REACH:
            raise GraftError(f"the network's offsets add up to {reach:,} frames; the limit is {MAX_REACH:,}")
        # A recurrence through Failover makes a cycle here too, which settles soon or never. Each round reaches further.
        rounds = cycles + _SPARE_ROUNDS if cycles else 1
        reach *= rounds
        self.start, self.probing = start, probing
        self.period = common_period(item.period for item in order)
        self._edge = ((2 * reach + abs(start)) // self.period + 3) * self.period
        self.times = np.arange(-self._edge - reach, self._edge + reach, dtype=np.float32)
        if len(order) * len(self.times) * max(self.period, 10) > _MOST_WORK:
            raise GraftError(f"so many layers with offsets of up to {reach:,} frames are beyond our limits")
        self._needs = dict.fromkeys(order, NEVER.rule(self))
        for _ in range(rounds):
            before = dict(self._needs)
            for item in order:
                self._needs[item] = item.rule(self, *(self._needs[source] for source in item.operands))
            if not cycles or all(np.array_equal(before[item], self._needs[item]) for item in order):
                return
        raise GraftError("a Failover waits on its own past without end; Kaldi cannot compute that either")

    def pick(self, needs: Array, times: Array) -> Array:
        return np.asarray(needs.take((times - self.times[0]).astype(np.intp), mode="clip"))

    def table(self, item: Availability) -> tuple[Array, Array, Array]:
        """Times and their needs, with one period in each row; and each phase's step beyond the last row."""
        times = np.arange(-self._edge, self._edge).reshape(-1, self.period)
        needs = self.pick(self._needs[item], times).astype(np.float64)
        return times, needs, np.where(needs[-1] > needs[-2], self.period, 0)

    def needs(self, item: Availability, times: Array) -> Array:
        known, needs, steps = self.table(item)
        laps, phases = np.divmod(times - known[0, 0], self.period)
        rows = laps.clip(0, len(needs) - 1)
        return np.asarray(needs[rows, phases] + (laps - rows).clip(0) * steps[phases])

    def first(self, item: Availability) -> int | None:
        """A time before which it is never available, if there is one."""
        times, needs, _ = self.table(item)
        return None if (needs[0] < np.inf).any() else int(times[needs < np.inf].min(initial=self._edge))

    def last(self, item: Availability, end: int, block: int) -> int | None:
        """A time after which it is never available if the input ends at `end`; both may move by whole blocks."""
        times, needs, steps = self.table(item)
        if ((needs[-1] < np.inf) & (steps == 0)).any():
            return None
        times = np.arange(times[0, 0], times[-1, -1] + max(end, 0) + 2 * block)
        blocks = np.ceil((self.needs(item, times) - end) / block).clip(0)
        return int((times - blocks * block).max(initial=times[0]))


def context(output: Availability) -> tuple[int, int]:
    """The frames by which Kaldi pads to the left and right: it tries ever longer inputs in each phase."""
    period = Timeline([output], 0).period
    times = np.arange(2 * MAX_CONTEXT)
    needs = [Timeline([output], start, probing=True).needs(output, start + times) - start for start in range(period)]
    window = _FIRST_WINDOW
    while window < 2 * MAX_CONTEXT:
        ready = [np.append(need[:window] < window, False) for need in needs]
        if all(row.any() for row in ready):
            lefts = [int(row.argmax()) for row in ready]
            rights = [window - left - int(row[left:].argmin()) for left, row in zip(lefts, ready, strict=True)]
            if max(lefts) + max(rights) <= MAX_CONTEXT:
                return max(lefts), max(rights)
        window *= 2
    raise GraftError(f"the output cannot be computed from any {MAX_CONTEXT:,} frames, which is the limit on context")
