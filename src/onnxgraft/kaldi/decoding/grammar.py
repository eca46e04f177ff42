"""The grammar G, arranged to be joined with HCL: which of a state's words can still come, and at what cost."""

import numpy as np

from onnxgraft.errors import GraftError
from onnxgraft.ir import Array
from onnxgraft.kaldi.decoding.fst import INPUT, MAX_EPSILONS, OUTPUT, TARGET, Fst, Lookahead, arcs_of, weights
from onnxgraft.kaldi.decoding.rows import Rows, batches, paired, spread

_BATCH = 2**16
# Costs beyond these would spoil the running sum of probabilities. They only steer the search, so clipping is safe.
_LEAST_COST, _MOST_COST = -10, 50


class Grammar:
    """G's states are followed by *committed* ones, each with one arc, whose cost has been paid.

    A path moves there once only one of G's arcs is within its reach. It then shares the rest of the word with
    the paths from other histories, which keeps the joined graph small.
    """

    def __init__(self, fst: Fst, lookahead: Lookahead) -> None:
        is_epsilon = fst.arcs.items[:, INPUT] == 0
        self.start = fst.start
        self.backoffs = _closure(fst.arcs.only(is_epsilon))
        words = fst.arcs.only(~is_epsilon)
        own = words.items[paired(words.owners(), words.items[:, INPUT]).argsort(kind="stable")]
        _, labels = np.unique(paired(own[:, INPUT], own[:, OUTPUT]), return_inverse=True)
        _, firsts, kinds = np.unique(paired(labels, own[:, TARGET]), return_index=True, return_inverse=True)
        paid = arcs_of(own[firsts, INPUT], own[firsts, OUTPUT], 0, own[firsts, TARGET])
        self.arcs = Rows(np.append(words.bounds, len(own) + 1 + np.arange(len(paid))), np.concatenate([own, paid]))
        self.final = np.append(fst.final, np.full(len(paid), np.inf))
        self._committed = len(fst.final) + np.append(kinds, np.arange(len(paid)))
        self._keys = paired(self.arcs.owners(), self.arcs.items[:, INPUT])
        chances = np.exp(-weights(own).clip(_LEAST_COST, _MOST_COST), dtype=np.float64)
        self._chance_before = np.cumsum(np.concatenate([[0], chances, np.zeros(len(paid))]))
        self._intervals = lookahead.intervals
        self._interval_ends = paired(self._intervals.owners()[:, None], self._intervals.items).ravel()
        self._can_end = self._reaches(np.arange(len(self._intervals.bounds) - 1), np.array(lookahead.final_label))

    def matching(self, states: Array, words: Array) -> tuple[Array, Array]:
        """The arcs of each state that take its word, as `Rows.of` gives them."""
        keys = paired(states, words)
        owners, places = spread(self._keys.searchsorted(keys), self._keys.searchsorted(keys, "right"))
        return owners, self.arcs.items[places]

    def look_ahead(self, places: Array, states: Array) -> tuple[Array, Array, Array]:
        """For states of HCL, `places`, each with one of ours: the state to be in, the cost due, and the cost expected.

        The expected cost is that of all the words within reach together, as in OpenFst. With none, it is infinite.
        """
        words, intervals = self.arcs.sizes(states), self._intervals.sizes(places)
        count, place_sum, chance = totals = np.zeros((3, len(states)))
        by_word = words <= 2 * intervals
        for ranges, chosen, work in ((self._by_word, by_word, words), (self._by_interval, ~by_word, intervals)):
            pairs = np.flatnonzero(chosen)
            for batch in (pairs[part] for part in batches(work[pairs], _BATCH)):
                owners, starts, stops = ranges(places[batch], states[batch])
                sums = (
                    stops - starts,
                    starts * (stops - starts),
                    self._chance_before[stops] - self._chance_before[starts],
                )
                totals[:, batch] = [np.bincount(owners, terms, len(batch)) for terms in sums]
        ending = np.where(self._can_end[places], self.final[states], np.inf)
        expected = np.minimum(np.where(count > 0, -np.log(chance.clip(np.exp(-_MOST_COST))), np.inf), ending)
        single = np.flatnonzero((count == 1) & np.isinf(ending))
        arcs, states, due = place_sum[single].astype(np.int64), states.copy(), np.zeros(len(states))
        states[single], due[single], expected[single] = self._committed[arcs], weights(self.arcs.items)[arcs], 0
        return states, due, expected

    def _reaches(self, places: Array, words: Array) -> Array:
        return np.asarray(self._interval_ends.searchsorted(paired(places, words), "right") & 1, bool)

    # Both give the ranges of arcs within reach, and which pair each is for. They go through the shorter list.

    def _by_word(self, places: Array, states: Array) -> tuple[Array, Array, Array]:
        owners, arcs = self.arcs.places(states)
        reached = self._reaches(places[owners], self.arcs.items[:, INPUT][arcs])
        return owners[reached], arcs[reached], arcs[reached] + 1

    def _by_interval(self, places: Array, states: Array) -> tuple[Array, Array, Array]:
        owners, intervals = self._intervals.of(places)
        starts, stops = self._keys.searchsorted(paired(states[owners, None], intervals)).T
        return owners, starts, stops


def _closure(epsilons: Rows) -> Rows:
    """For each state, an arc to itself and to each state that epsilon arcs lead to."""
    if epsilons.items[:, OUTPUT].any():
        raise GraftError("an arc gives a word without taking one, which a grammar's arcs do not")
    states = np.arange(len(epsilons.bounds) - 1)
    steps = [(states, states, np.zeros(len(states)))]
    while len(steps[-1][0]):
        if len(steps) > MAX_EPSILONS:
            raise GraftError("its epsilon arcs go round in a circle; remove them with `fstrmepsilon`")
        sources, targets, costs = steps[-1]
        owners, arcs = epsilons.of(targets)
        sources, targets, costs = sources[owners], arcs[:, TARGET], costs[owners] + weights(arcs)
        order = costs.argsort()
        cheapest = order[np.unique(paired(sources, targets)[order], return_index=True)[1]]
        steps.append((sources[cheapest], targets[cheapest], costs[cheapest]))
    sources, targets, costs = map(np.concatenate, zip(*steps, strict=True))
    return Rows.of_sizes(np.bincount(sources), arcs_of(0, 0, costs, targets)[sources.argsort(kind="stable")])
