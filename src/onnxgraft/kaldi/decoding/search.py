"""Viterbi beam search with Kaldi's pruning. Each step works on all the paths of a frame at once."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from onnxgraft.errors import GraftError
from onnxgraft.ir import Array
from onnxgraft.kaldi.decoding.fst import INPUT, MAX_EPSILONS, OUTPUT, TARGET, Graph, weights
from onnxgraft.kaldi.decoding.rows import paired
from onnxgraft.kaldi.decoding.settings import Pruning

_NO_STEP = -1
# Beyond so many steps, those of paths that have been dropped are forgotten.
STEPS_KEPT = 2**19


class _Paths(NamedTuple):
    """Each ends in a state, at a cost, with a step of `Search._steps`."""

    states: Array
    costs: Array
    steps: Array

    def only(self, chosen: Array) -> "_Paths":
        return _Paths(self.states[chosen], self.costs[chosen], self.steps[chosen])


class Search:
    def __init__(self, graph: Graph, pruning: Pruning) -> None:
        self._graph, self._pruning = graph, pruning
        # The arcs that were taken: a transition id, a word, and the step before.
        self._steps = np.empty((1024, 3), np.int32)
        self.reset()

    def reset(self) -> None:
        self._step_count = self.frames = 0
        self._forget_at = STEPS_KEPT
        start = _Paths(np.array([self._graph.start]), np.zeros(1, np.float32), np.array([_NO_STEP]))
        self._paths = self._with_epsilons(start, np.inf)

    def advance(self, costs: Array) -> None:
        """Takes a frame's cost of each transition id, which is infinite for epsilon."""
        if self._step_count > self._forget_at:
            self._forget_dead_steps()
        paths, beam = self._pruned()
        owners, arcs = self._graph.arcs.of(paths.states)
        totals = paths.costs[owners] + weights(arcs) + costs.take(arcs[:, INPUT])
        if not np.isfinite(best := totals.min(initial=np.inf)):
            raise GraftError("no path of the graph is as long as the input, or the scores are not numbers")
        totals -= best
        kept = np.flatnonzero(totals < beam)
        kept = kept[_cheapest_per_state(arcs[:, TARGET][kept], totals[kept])]
        self._paths = self._with_epsilons(
            self._take(arcs.take(kept, axis=0), totals[kept], paths.steps[owners[kept]]), beam
        )
        self.frames += 1

    def cost_of_ending(self) -> float:
        """How much worse the best path that may end here is than the best of all."""
        return float(self._ended().min() - self._paths.costs.min())

    def backwards(self, *, ended: bool) -> Iterator[tuple[int, int]]:
        """The transition ids and words of the best path. If `ended`, of the best that may end here, if there is one."""
        costs = self._ended() if ended and self.cost_of_ending() < np.inf else self._paths.costs
        step = self._paths.steps[costs.argmin()]
        while step != _NO_STEP:
            transition, word, step = self._steps[step].tolist()
            yield transition, word

    def _forget_dead_steps(self) -> None:
        # The last place stands for `_NO_STEP`.
        is_alive, reached = np.zeros(self._step_count + 1, bool), self._paths.steps
        is_alive[_NO_STEP] = True
        while len(reached := reached[~is_alive[reached]]):
            is_alive[reached] = True
            reached = np.unique(self._steps[reached, 2])
        kept, moved_to = self._steps[np.flatnonzero(is_alive[:-1])], is_alive.cumsum(dtype=np.int32) - 1
        moved_to[_NO_STEP] = _NO_STEP
        kept[:, 2] = moved_to[kept[:, 2]]
        self._steps[: len(kept)], self._step_count, self._forget_at = kept, len(kept), 2 * len(kept) + STEPS_KEPT
        self._paths = self._paths._replace(steps=moved_to[self._paths.steps])

    def _ended(self) -> Array:
        return np.asarray(self._paths.costs + self._graph.final[self._paths.states])

    def _pruned(self) -> tuple[_Paths, float]:
        """The paths that go on, and the beam that kept them."""
        beam, most, least, slack = self._pruning
        costs = self._paths.costs - self._paths.costs.min()
        within = np.count_nonzero(costs < beam)
        if least <= within <= most:
            return self._paths.only(np.flatnonzero(costs < beam)), beam
        count = most if within > most else least
        if count >= len(costs):
            return self._paths, np.inf
        order = costs.argpartition(count)
        return self._paths.only(np.sort(order[:count])), costs[order[count]] + slack

    def _with_epsilons(self, paths: _Paths, beam: float) -> _Paths:
        fresh = paths
        for _ in range(MAX_EPSILONS):
            owners, arcs = self._graph.epsilons.of(fresh.states)
            totals = fresh.costs[owners] + weights(arcs)
            if not len(kept := np.flatnonzero(totals < beam)):
                return paths
            fresh = self._take(arcs.take(kept, axis=0), totals[kept], fresh.steps[owners[kept]])
            known, both = len(paths.states), _Paths(*map(np.concatenate, zip(paths, fresh, strict=True)))
            winners = _cheapest_per_state(both.states, both.costs)
            paths, fresh = both.only(winners), both.only(winners[winners >= known])
        raise GraftError("the graph's epsilon arcs go round in a circle")

    def _take(self, arcs: Array, costs: Array, previous: Array) -> _Paths:
        start, stop = self._step_count, self._step_count + len(arcs)
        if stop > len(self._steps):
            self._steps = np.resize(self._steps, (stop + stop // 4, 3))
        self._steps[start:stop, :2], self._steps[start:stop, 2] = arcs[:, INPUT : OUTPUT + 1], previous
        self._step_count = stop
        return _Paths(arcs[:, TARGET].astype(np.intp), costs, np.arange(start, stop))


def _cheapest_per_state(states: Array, costs: Array) -> Array:
    """Indices, in the order of the states. Of equals, the first wins."""
    ordered = np.sort(paired(states, np.arange(len(states))))
    order, is_first = ordered & 0xFFFFFFFF, np.ones(len(states), bool)
    is_first[1:] = (ordered[1:] ^ ordered[:-1]) >> 32
    groups, costs = is_first.cumsum() - 1, costs[order]
    least = np.minimum.reduceat(costs, np.flatnonzero(is_first))
    cheapest = np.flatnonzero(costs == least[groups])[::-1]
    winners = np.empty(len(least), np.intp)
    winners[groups[cheapest]] = order[cheapest]
    return winners
