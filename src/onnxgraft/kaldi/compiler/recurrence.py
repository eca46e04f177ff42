"""Finding the order in which a cycle of signals can be computed.

Each turn of the loop computes every member once, each at its own time: as late as its readers allow. What a
member reads from an earlier turn is the loop's state. The loop starts where the recurrence first finds its own
past available.
"""

import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from onnxgraft.kaldi.compiler.grid import Grid
from onnxgraft.kaldi.signals.availability import Availability
from onnxgraft.kaldi.signals.kinds import NO_DELAY, At, Feedback, LayerError, Select, Signal, WindowSum, offset_of
from onnxgraft.kaldi.signals.order import acyclic_order

FORWARD, BACKWARD = 1, -1


class _Edge(NamedTuple):
    reader: Signal
    source: Signal
    offset: int


@dataclasses.dataclass(frozen=True)
class Recurrence:
    name: str
    # In the order in which a turn computes them.
    members: list[Signal]
    # Those that are read from outside.
    results: list[Signal]
    direction: int
    # The frames between a member's times, and how many of those a turn computes at once.
    step: int
    width: int
    grids: dict[Signal, Grid]

    def lag(self, reader: Signal, source: Signal) -> int:
        """By how many of its times `source` is ahead of what `reader` takes from it."""
        return self.direction * (self.grids[source].last - self.grids[reader].last - offset_of(reader)) // self.step


def is_cycle(group: list[Signal]) -> bool:
    return len(group) > 1 or group[0] in group[0].operands


def plan_recurrence(
    group: list[Signal], wanted: Mapping[Signal, Grid], begins: Callable[[Availability, int], int | None]
) -> Recurrence:
    """`wanted` has the times that are read from outside; `begins` tells where, in a direction, availability begins."""
    name = next(signal.name for signal in group if isinstance(signal, Feedback))
    members = set(group)
    # With readers first, a pass over the edges follows every path up to the next `Feedback`.
    ordered, _ = acyclic_order(group, lambda x: () if isinstance(x, Feedback) else x.operands)
    edges = [_Edge(a, b, offset_of(a)) for a in reversed(ordered) for b in a.operands if b in members]
    if any(isinstance(signal, At | WindowSum) for signal in group):
        raise LayerError(name, "a recurrence through ReplaceIndex or statistics cannot be converted")
    period = next(iter(wanted.values())).period
    step = _step(edges, wanted, period)
    for direction in (FORWARD, BACKWARD):
        # Times are mirrored for a backward loop, so that every loop runs from its tail up to its head.
        ends = {x: (grid.first, grid.last)[::direction] for x, grid in wanted.items()}
        heads = _furthest({x: direction * head for x, (_, head) in ends.items()}, edges, direction)
        if heads is None:
            continue
        lags = {(a, b): (heads[b] - heads[a] - direction * offset) // step for a, b, offset in edges}
        order, cycle = acyclic_order(group, lambda a: [b for b in a.operands if lags.get((a, b)) == 0])  # noqa: B023
        if cycle:
            raise LayerError(name, NO_DELAY)
        starts = {x: -direction * tail for x, (tail, _) in ends.items()}
        tails = _furthest(starts, list(_up_to_start(edges, starts, direction, begins)), -direction)
        if tails is None:
            raise LayerError(name, "its recurrence needs no input, so it has no first frame")
        width = max(w for w in range(1, min(filter(None, lags.values())) + 1) if period // step % w == 0)
        times = max(period // step, *((heads[x] + tails[x]) // step + 1 for x in tails))
        span = step * (-(-times // width) * width - 1)
        lasts = {x: head if direction == FORWARD else span - head for x, head in heads.items()}
        grids = {x: Grid.every(step, last - span, last, period) for x, last in lasts.items()}
        return Recurrence(name, order, list(wanted), direction, step, width, grids)
    raise LayerError(name, "its recurrence reads both its past and its future")


def _step(edges: list[_Edge], wanted: Mapping[Signal, Grid], period: int) -> int:
    """The largest step at which each member is needed in one phase only."""
    start, grid = next(iter(wanted.items()))
    phases = {start: grid.first}
    while len(phases) < len({edge.reader for edge in edges}):
        for reader, source, offset in edges:
            if reader in phases:
                phases.setdefault(source, phases[reader] + offset)
    gaps = [phases[reader] + offset - phases[source] for reader, source, offset in edges]
    gaps += [phase - phases[x] for x, grid in wanted.items() for phase in grid.phases]
    return math.gcd(period, *gaps)


def _furthest(known: dict[Signal, int], edges: list[_Edge], sign: int) -> dict[Signal, int] | None:
    """The longest paths over `sign * offset` (Bellman-Ford); None if a cycle makes them endless."""
    reached = dict(known)
    for _ in range(sum(isinstance(edge.reader, Feedback) for edge in edges) + 2):
        before = dict(reached)
        for reader, source, offset in edges:
            if reader in reached:
                time = reached[reader] + sign * offset
                reached[source] = max(time, reached.get(source, time))
        if reached == before:
            return reached
    return None


def _up_to_start(
    edges: list[_Edge], starts: dict[Signal, int], direction: int, begins: Callable[[Availability, int], int | None]
) -> Iterator[_Edge]:
    """The edges without those into optional operands, which go into `starts` where they become available."""
    for edge in edges:
        reader, source, _ = edge
        optional = source not in reader.operands[1:]
        if isinstance(reader, Select) and optional and (time := begins(reader.when, direction)) is not None:
            starts[source] = max(-direction * time, starts.get(source, -direction * time))
        else:
            yield edge
