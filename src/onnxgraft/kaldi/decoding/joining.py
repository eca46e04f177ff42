"""Composing HCL with G, breadth first and many states at a time.

A state of the result is a pair: a *place* in HCL and a state of the grammar. Pairs from which none of the grammar's
words can be reached are never made. Each arc carries the change in the cost that the grammar expects, so that the
search can prune before a word is known; along a whole path these changes cancel.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from onnxgraft.ir import Array
from onnxgraft.kaldi.decoding.fst import INPUT, OUTPUT, TARGET, Fst, arcs_of, weights
from onnxgraft.kaldi.decoding.grammar import Grammar
from onnxgraft.kaldi.decoding.rows import Rows, batches, find, paired

_BATCH_ARCS = 2**18


class Part(NamedTuple):
    """The next states of the joined graph, whose start is state 0. `found` counts those that are known so far."""

    final: Array
    arcs: Rows
    found: int


class _Pairs(NamedTuple):
    places: Array
    states: Array
    expected: Array


def join(hcl: Fst, grammar: Grammar) -> Iterator[Part]:
    joiner = _Joiner(hcl, grammar)
    yield joiner.start()
    while joiner.waiting:
        level = _Pairs(*map(np.concatenate, zip(*joiner.waiting, strict=True)))
        joiner.waiting.clear()
        for batch in batches(hcl.arcs.sizes(level.places), _BATCH_ARCS):
            yield joiner.expand(_Pairs(*(column[batch] for column in level)))


class _Joiner:
    def __init__(self, hcl: Fst, grammar: Grammar) -> None:
        self._hcl, self._grammar, self._numbering = hcl, grammar, _Numbering(first=1)
        # The pairs that have a number and no arcs yet, in order.
        self.waiting: list[_Pairs] = []

    def start(self) -> Part:
        sources, backoffs = self._grammar.backoffs.of(np.array([self._grammar.start]))
        arcs = arcs_of(0, 0, weights(backoffs), np.full(len(backoffs), self._hcl.start))
        return self._part(np.array([np.inf]), sources, arcs, backoffs[:, TARGET])

    def expand(self, pairs: _Pairs) -> Part:
        sources, arcs = self._hcl.arcs.of(pairs.places)
        weights(arcs)[:] -= pairs.expected[sources]
        states, has_word = pairs.states[sources], arcs[:, OUTPUT] != 0
        # An arc with a word goes on as the grammar's arc does, and then perhaps backs off.
        owners, matches = self._grammar.matching(states[has_word], arcs[has_word, OUTPUT])
        matched, backoffs = self._grammar.backoffs.of(matches[:, TARGET])
        spoken, matches = np.flatnonzero(has_word)[owners[matched]], matches[matched]
        costs = weights(arcs)[spoken] + weights(matches) + weights(backoffs)
        with_words = arcs_of(arcs[spoken, INPUT], matches[:, OUTPUT], costs, arcs[spoken, TARGET])
        return self._part(
            self._hcl.final[pairs.places] + self._grammar.final[pairs.states] - pairs.expected,
            np.concatenate([sources[~has_word], sources[spoken]]),
            np.concatenate([arcs.compress(~has_word, axis=0), with_words]),
            np.concatenate([states[~has_word], backoffs[:, TARGET]]),
        )

    def _part(self, final: Array, sources: Array, arcs: Array, states: Array) -> Part:
        """`arcs` lead to places in HCL, and to these `states` of the grammar."""
        states, due, expected = self._grammar.look_ahead(arcs[:, TARGET], states)
        costs = weights(arcs) + due + expected
        alive = np.flatnonzero(np.isfinite(costs))
        alive = alive[sources[alive].argsort(kind="stable")]
        arcs, reached = arcs[alive], _Pairs(arcs[alive, TARGET], states[alive], expected[alive])
        targets, new = self._numbering.of(paired(reached.places, reached.states))
        if len(new):
            self.waiting.append(_Pairs(*(column[new] for column in reached)))
        weights(arcs)[:], arcs[:, TARGET] = costs[alive], targets
        sizes = np.bincount(sources[alive], minlength=len(final))
        return Part(final.astype(np.float32), Rows.of_sizes(sizes, arcs), self._numbering.count)


class _Numbering:
    """Numbers keys as they come. They are kept in a few sorted runs, in a tenth of the memory that a dict takes."""

    def __init__(self, first: int) -> None:
        self.count = first
        self._runs: list[tuple[Array, Array]] = []

    def of(self, keys: Array) -> tuple[Array, Array]:
        """The number of each key; and for each new number, where its key is in `keys`."""
        distinct, firsts, inverse = np.unique(keys, return_index=True, return_inverse=True)
        numbers, new = np.empty(len(distinct), np.int32), np.arange(len(distinct))
        for known, known_numbers in self._runs:
            found, places = find(known, distinct[new])
            numbers[new[found]] = known_numbers[places]
            new = new[~found]
        numbers[new] = self.count + np.arange(len(new))
        self.count += len(new)
        self._add(distinct[new], numbers[new])
        return numbers[inverse], firsts[new]

    def _add(self, keys: Array, numbers: Array) -> None:
        while self._runs and len(self._runs[-1][0]) <= 4 * len(keys):
            known, known_numbers = self._runs.pop()
            places = known.searchsorted(keys)
            keys, numbers = np.insert(known, places, keys), np.insert(known_numbers, places, numbers)
        self._runs.append((keys, numbers))
