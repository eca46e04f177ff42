"""The errors of one model against another, over some feeds."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from onnxgraft.feeds.feed import Feed
from onnxgraft.ir import Array
from onnxgraft.measuring.measures.measure import Measure

# Any larger error is as hopeless, and its square must stay finite.
_HOPELESS = 1e3


class Place(NamedTuple):
    """Where an error is measured."""

    output: str
    # The output itself, or a value from which it is made.
    value: str
    measure: Measure
    # Of an output that was joined from parts, or has some that are far smaller than others.
    part: int | None = None
    # In the steps that follow, with the state.
    is_later: bool = False
    # It bounds what `quantize` may do, but is not the output's error.
    is_guard: bool = False
    # A quiet feed counts as much as a loud one, unless it has so few numbers that they may be near 0 by chance.
    is_pooled: bool = False

    def __str__(self) -> str:
        words = self.output if self.value == self.output else f"{self.value}, from which {self.output} is made"
        return f"{'a part of ' * (self.part is not None)}{words}{', in later steps' * self.is_later}"


class Reading(NamedTuple):
    place: Place
    error: float


class Scores:
    def __init__(self) -> None:
        # The harm and the scale; and for classes, the rows whose best stays, and all rows.
        self._sums: dict[Place, dict[Feed, Array]] = defaultdict(lambda: defaultdict(lambda: np.zeros(4)))

    def add(self, feed: Feed, sums: Iterable[tuple[Place, Sequence[float]]]) -> None:
        for place, pair in sums:
            self._sums[place][feed][: len(pair)] += pair

    def _error(self, place: Place, feeds: Collection[Feed] | None) -> float:
        chosen = (pair for feed, pair in self._sums[place].items() if feeds is None or feed in feeds)
        return place.measure.error(*sum(chosen, np.zeros(4))[:2].tolist())

    def _pooled(self, place: Place, unseen: Collection[Feed] | None) -> float:
        """Feeds to which nothing was fitted are the fair test, but a few may be the easy ones by chance."""
        return max(self._error(place, unseen), self._error(place, None))

    def readings(self, unseen: Collection[Feed] | None = None) -> list[Reading]:
        """The worst first: over all feeds, or over the `unseen` ones if that is worse."""
        found = (Reading(place, self._pooled(place, unseen)) for place in self._sums if not place.is_guard)
        return sorted(found, key=lambda reading: -reading.error)

    def same_best(self, place: Place, feeds: Collection[Feed]) -> float | None:
        same, rows = sum((sums for feed, sums in self._sums[place].items() if feed in feeds), np.zeros(4))[2:]
        return float(same / rows) if rows else None

    def squares(self) -> dict[Place, float]:
        """The errors of separate causes add up in their squares."""
        return {place: min(self._error(place, None), _HOPELESS) ** 2 for place in self._sums}

    def worst_first(self, feeds: Iterable[Feed]) -> list[Feed]:
        return sorted(feeds, key=lambda feed: -max((self._error(place, [feed]) for place in self._sums), default=0))

    def bound(self, unseen: Collection[Feed]) -> float:
        """What the worst error may be on other inputs, judging by how it varies over all the feeds."""
        return max((self._bound(place, unseen) for place in self._sums), default=0)

    def _bound(self, place: Place, unseen: Collection[Feed]) -> float:
        harms, scales = np.array(list(self._sums[place].values())).T[:2]
        pooled = min(self._pooled(place, unseen), _HOPELESS)
        if not 0 < pooled < _HOPELESS:
            return pooled
        ratios = harms / (scales.mean() if place.is_pooled else np.where(scales > 0, scales, scales.mean()))
        ratios = np.minimum(ratios, _HOPELESS)
        # The margin is the standard error, and more where the feeds are too few to show their spread.
        margin = ratios.std() / math.sqrt(len(ratios)) + ratios.mean() * 2 / place.measure.power / len(ratios) ** 2
        return float((max(pooled ** (1 / place.measure.power), ratios.mean()) + margin) ** place.measure.power)
