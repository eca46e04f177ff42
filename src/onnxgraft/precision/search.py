"""Choosing a form for each layer: the cheapest model whose measured error is within the budget."""

import bisect
import functools
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol, TypeAlias, TypeVar

import numpy as np

from onnxgraft.errors import GraftError, GraftWarning
from onnxgraft.feeds.feed import Feed
from onnxgraft.ir import Array
from onnxgraft.measuring.reference import Reference
from onnxgraft.measuring.scores import Scores
from onnxgraft.model import Model
from onnxgraft.precision.layers import Left
from onnxgraft.precision.twin import SWITCHES
from onnxgraft.runtime.session import RefusalError

AS_IT_WAS = "as it was"
# All probes together may take this many multiply-adds. Beyond it, neighbouring layers are probed together.
_EFFORT, _LEAST_PROBES = 4e11, 16
# So often the search starts again with a step that the probes missed.
_MOST_SURPRISES = 3
# What even the smallest run counts as.
_LEAST_TIME = 1e7
# The share of its harm that goes when a layer leaves a chain, by the neighbours that go on rounding what it shares.
_SHARES_BY_LINKS = np.array([1, 0.6, 0.1])
# Where a size is asked for, time decides only between nearly equal choices.
_TIME_AMONG_EQUALS = 0.02
# After a model that is too large, the next is smaller by this share at least.
_LEAST_RETREAT = 1e-4
# A compact model may grow by this share of its file when it is loaded. Beyond it, no step is taken that adds so many
# times more there than to the file.
_MOST_GROWTH, _CHEAP_GROWTH = 0.45, 2
T = TypeVar("T")


class SizeError(GraftError):
    """Even the roughest forms take more bytes than were asked for."""

    least: int

    @classmethod
    def below(cls, least: int) -> "SizeError":
        error = cls(f"with this type it cannot be made smaller than {least:,} bytes; raise --max-size")
        error.least = least
        return error


class Rung(NamedTuple):
    """A form that a unit can take. Its noise counts only beside that of the unit's other forms."""

    form: str
    time: float
    size: float
    noise: float
    # Whether it shares the rounding of its input and its result with neighbours that have such a form too.
    is_chained: bool = False
    # The bytes that it takes once it is loaded, beyond its size. They count only where a model is to be compact.
    growth: float = 0


class Ladder(NamedTuple):
    """The forms of a layer or of some nodes, from the roughest to the unit as it was."""

    name: str
    rungs: Sequence[Rung]
    has_weights: bool = True


# A rung of each ladder.
Choice: TypeAlias = tuple[int, ...]


class Narrowing(Protocol):
    """The ways in which a model can be made narrower."""

    ladders: list[Ladder]
    left: list[Left]
    # What a share of the time counts against one of the size.
    worth_of_time: float
    # If not, the harm of each unit is measured only where the search needs it.
    is_cheap_to_probe: bool
    # The harm of a fixed scale may show on one feed alone, so that needs more of them.
    most_probed_feeds: int

    def built(self, choice: Choice) -> Model: ...

    def as_it_computes(self, built: Model) -> Model:
        """A model that computes on this CPU what the built one does where it is meant to run."""

    def switched(self) -> Model:
        """A model with an input `SWITCHES`, which turns each unit from what it was to its roughest form."""


class Found(NamedTuple):
    choice: Choice
    scores: Scores
    # For each ladder, about the error that its form gives alone. Empty where that was not measured.
    harms: Sequence[float]


class Search:
    """No weights were fitted to the `unseen` feeds. Errors count with a margin for how they vary between feeds."""

    def __init__(
        self,
        narrowing: Narrowing,
        reference: Reference,
        unseen: Sequence[Feed],
        say: Callable[[str], None],
        harms: Callable[[], Array] | None = None,
    ) -> None:
        """`harms` measures those of the units in a way of its own, in the place of the switched model."""
        self._harms = functools.cache(harms or self._switched_harms)
        self._narrowing, self._reference, self._unseen, self._say = narrowing, reference, unseen, say
        # Whether the harms could not be measured, and all layers are taken to do the same.
        self._is_guessing = False
        self._scores: dict[Choice, Scores | GraftError] = {}

    def cheapest(self, budget: float) -> Choice:
        """Within the budget, or else the finest."""
        ladders = self._narrowing.ladders
        roughest, finest = (0,) * len(ladders), tuple(len(ladder.rungs) - 1 for ladder in ladders)
        self._say("Step 3 of 5: trying the roughest forms")
        if self.bound(roughest) <= budget or roughest == finest:
            return roughest
        return self.earliest([*refinements(ladders, self._harms(), self._narrowing.worth_of_time), finest], budget)

    def within(self, budget: float) -> Found:
        choice = self.cheapest(budget)
        if isinstance(scores := self._scored(choice), GraftError):
            raise scores
        for failure in [found for found in self._scores.values() if isinstance(found, GraftError)][:1]:
            warnings.warn(f"some narrower forms were given up: {failure}", GraftWarning, stacklevel=1)
        if (error := max((one.error for one in scores.readings(self._unseen)), default=0)) > budget:
            message = f"the budget of {budget:.2g} is missed: optimising alone gives an error of {error:.2g}"
            warnings.warn(message, GraftWarning, stacklevel=1)
        has_choices = any(len(ladder.rungs) > 1 for ladder in self._narrowing.ladders)
        is_probed = any(choice) or (has_choices and self._narrowing.is_cheap_to_probe)
        return Found(choice, scores, self._alone(choice, scores) if is_probed else [])

    def earliest(self, path: Sequence[Choice], budget: float) -> Choice:
        """The first choice on the path that keeps the budget.

        If the step to it removes more error than the whole budget, the probes missed that harm. The step is then
        taken first, and fewer of those before it may do.
        """
        choice = self._first_within(path, budget)
        for _ in range(_MOST_SURPRISES):
            if (at := path.index(choice)) == 0 or self.bound(path[at - 1]) <= math.hypot(self.bound(choice), budget):
                break
            step = [new if new != old else 0 for old, new in zip(path[at - 1], choice, strict=True)]
            path = list(dict.fromkeys(tuple(map(max, earlier, step)) for earlier in path[: at + 1]))
            choice = self._first_within(path, budget)
        return choice

    def _first_within(self, path: Sequence[Choice], budget: float) -> Choice:
        most = len(self._scores) + 3 * len(path).bit_length() // 2 + 1

        def is_within(choice: Choice) -> bool:
            if choice not in self._scores:
                self._say(f"Step 5 of 5: trying choice {len(self._scores)} of at most {most}")
            return self.bound(choice) <= budget

        return first_within(path, is_within)

    def within_size(self, most: int, size_of: Callable[[Choice], int], budget: float) -> Found:
        """The closest choice that takes so many bytes at most. It must keep the budget too."""
        self._say("Step 3 of 5: rounding the weights")
        choice = closest_within(self._narrowing, self._harms, most, size_of)
        self._say("Step 5 of 5: measuring the result")
        if isinstance(scores := self._scored(choice), GraftError):
            raise scores
        if (error := self.bound(choice)) > budget:
            # Harms are only estimates, so the search by error may find one that fits.
            if size_of((found := self.within(budget)).choice) <= most and self.bound(found.choice) <= budget:
                return found
            raise GraftError(
                f"within this size the error can be kept to {np.ceil(error * 1e4) / 1e4:.2%}, with a margin for other "
                f"inputs, and not to {budget:.2%}: raise --max-size or --max-error"
            )
        return Found(choice, scores, self._alone(choice, scores) if any(choice) else [])

    def _scored(self, choice: Choice) -> Scores | GraftError:
        """The runtime may refuse a candidate, or crash on it."""
        if choice not in self._scores:
            candidate = self._narrowing.as_it_computes(self._narrowing.built(choice))
            try:
                self._scores[choice] = self._reference.watching(candidate).scores(self._reference.runs)
            except RefusalError as error:
                self._scores[choice] = error
        return self._scores[choice]

    def bound(self, choice: Choice) -> float:
        """Of its error."""
        scores = self._scored(choice)
        return scores.bound(self._unseen) if isinstance(scores, Scores) else math.inf

    def _switched_harms(self) -> Array:
        """For each unit and each place, the squared error if that unit alone takes its roughest form."""
        ladders, runs = self._narrowing.ladders, self._reference.runs
        probed = [number for number, ladder in enumerate(ladders) if len(ladder.rungs) > 1]
        each = max(sum(ladder.rungs[-1].time for ladder in ladders), _LEAST_TIME) * max(run.given for run in runs)
        count = max(int(_EFFORT / each), _LEAST_PROBES)
        groups = np.array_split(probed, min(count, len(probed)))
        if isinstance(scores := self._scored((0,) * len(ladders)), Scores):
            worst = scores.worst_first(self._reference.feeds)
            runs = sorted(runs, key=lambda run: worst.index(run.feed))
        runs, squares = runs[: min(count // len(groups), self._narrowing.most_probed_feeds)], []
        try:
            watch = self._reference.watching(self._narrowing.switched())
            for group in with_progress(groups, self._say):
                squares.append(watch.scores(runs, {SWITCHES: np.isin(np.arange(len(ladders)), group)}).squares())
        except RefusalError:
            self._is_guessing = True
            return np.ones((len(ladders), 1))
        places = list(dict.fromkeys(place for found in squares for place in found))
        harms = np.zeros((len(ladders), len(places) or 1))
        for group, found in zip(groups, squares, strict=True):
            harms[group, : len(places)] = np.array([found.get(place, 0) for place in places]) / len(group)
        return harms

    def _alone(self, choice: Choice, scores: Scores) -> list[float]:
        """These are estimates from a few feeds, so they are scaled to add up to no more than what was measured."""
        ladders, harms = self._narrowing.ladders, self._harms()
        if self._is_guessing:
            return []
        squares = np.array([_predicted(*item) for item in zip(ladders, choice, harms, strict=True)])
        squares = squares[:, squares.sum(0).argmax()]
        whole = max((reading.error for reading in scores.readings(self._unseen)), default=0)
        return list(np.sqrt(squares * min(whole**2 / (squares.sum() or 1), 1)).tolist())


def with_progress(probes: Sequence[T], say: Callable[[str], None]) -> Iterator[T]:
    for done, probe in enumerate(probes):
        if done % -(-len(probes) // 10) == 0:
            say(f"Step 4 of 5: measuring the harm of each layer, {done / len(probes):.0%} done")
        yield probe


def closest_within(
    narrowing: Narrowing, harms: Callable[[], Array], most: int, size_of: Callable[[Choice], int]
) -> Choice:
    """The ladders know their weights' bytes, and only a model that is built shows those of its nodes."""
    ladders = narrowing.ladders
    choice = roughest = (0,) * len(ladders)
    if (room := float(min(most, 2**62) - (least := size_of(roughest)))) < 0:
        raise SizeError.below(least)
    while any(len(ladder.rungs) > 1 for ladder in ladders):
        choice = refinements(ladders, harms(), _TIME_AMONG_EQUALS, room)[-1]
        if choice == roughest or (excess := size_of(choice) - most) <= 0:
            break
        room = min(room, sum(x.rungs[rung].size - x.rungs[0].size for x, rung in zip(ladders, choice, strict=True)))
        room -= excess + least * _LEAST_RETREAT
    return choice


def first_within(choices: Sequence[T], is_within: Callable[[T], bool]) -> T:
    """Later choices are closer, and the last is taken untried. An early one is likely, so the strides grow."""
    low, high, last = 0, 0, len(choices) - 1
    while high < last and not is_within(choices[high]):
        low, high = high + 1, min(max(3 * high, last // 16, 1), last)
    return choices[bisect.bisect_left(choices, True, low, high, key=is_within)]


def _predicted(ladder: Ladder, rung: int, harm: Array) -> Array:
    """The squared errors of a form, from those measured for the roughest."""
    return harm * (ladder.rungs[rung].noise / (ladder.rungs[0].noise or 1))


def refinements(ladders: Sequence[Ladder], harms: Array, worth_of_time: float, room: float = math.inf) -> list[Choice]:
    """From the roughest model on, while it grows by no more than `room`.

    Each step is the one that lowers the worst error most for what it costs.
    """
    time, size = (
        sum(column) or 1 for column in zip(*((one.rungs[0].time, one.rungs[0].size) for one in ladders), strict=True)
    )
    options = [(owner, rung) for owner, ladder in enumerate(ladders) for rung in range(len(ladder.rungs))]
    owners = np.array([owner for owner, _ in options])
    costs = np.array([worth_of_time * rung.time / time + rung.size / size for one in ladders for rung in one.rungs])
    errors = np.array([_predicted(ladders[owner], rung, harms[owner] + 1e-12) for owner, rung in options])
    firsts = np.searchsorted(owners, np.arange(len(ladders)))
    sizes, growths = np.array([(rung.size, rung.growth) for ladder in ladders for rung in ladder.rungs]).T
    is_chained = np.array([rung.is_chained for ladder in ladders for rung in ladder.rungs])
    current, path = firsts.copy(), [(0,) * len(ladders)]
    while True:
        total = errors[current].sum(0)
        # Places that are almost the worst count too, or they would take turns.
        weights = (total / (total.max() or 1)) ** 4
        links = np.pad(is_chained[current], 1).astype(int)
        shares = _SHARES_BY_LINKS[links[1:-1] * (links[:-2] + links[2:])]
        gains = (errors[current[owners]] - errors) @ weights * shares[owners]
        worth = np.where(gains > 0, gains / np.maximum(costs - costs[current[owners]], 1e-9), 0)
        worth[np.arange(len(options)) <= current[owners]] = 0
        worth[sizes - sizes[current[owners]] > room - (sizes[current] - sizes[firsts]).sum()] = 0
        allowed = _MOST_GROWTH * (size + room if room < math.inf else sizes[current].sum())
        more, larger = growths - growths[current[owners]], sizes - sizes[current[owners]]
        worth[(more > allowed - growths[current].sum()) & (more > _CHEAP_GROWTH * np.abs(larger))] = 0
        if worth[best := int(worth.argmax())] <= 0:
            return path
        current[owners[best]] = best
        path.append(tuple((current - firsts).tolist()))
