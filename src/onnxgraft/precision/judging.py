"""Measuring a quantised model against its original, on the user's feeds."""

import functools
import math
import statistics
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from onnxgraft.errors import GraftError
from onnxgraft.ir import Array
from onnxgraft.model import Model
from onnxgraft.runtime.differences import is_identical
from onnxgraft.runtime.feeds import Feed, Shelf
from onnxgraft.runtime.measures import Distance
from onnxgraft.runtime.session import Session

_TIMED_SECONDS, _LEAST_ROUNDS, _MOST_ROUNDS = 1.0, 3, 200
_HOPELESS = 1e3


class Measure(NamedTuple):
    """On the unseen feeds: the error of the worst output, its name, and how often rows keep their largest element."""

    error: float
    output: str
    same_best: float | None
    # What the error may be on other samples, judging by how it varies over all the feeds.
    bound: float
    worst_first: list[Feed]


class Judge:
    """Half of the feeds are for fitting scales, and the error is measured on the others."""

    def __init__(self, original: Model, feeds: Sequence[Feed]) -> None:
        self.original, feeds = original, _at_least_two(original, feeds)
        # In this order (ABBABAAB) neither sorted nor alternating feeds all land on one side.
        self.fitting = [feed for number, feed in enumerate(feeds) if number.bit_count() % 2 == 0]
        self.unseen = [feed for feed in feeds if feed not in self.fitting]
        session, shelf = Session(original, "the model", optimized=True), Shelf()
        self._expected = {feed: shelf.put(_checked_run(session, feed, original)) for feed in feeds}
        first, again = self._expected[feeds[0]](), feeds[0].run(session, original)
        for name in (name for name in first if not is_identical(first[name], again[name])):
            raise GraftError(
                f"the model is random: its output {name!r} differs between two runs on {feeds[0].label}, so no error "
                "can be measured. Feed inputs that turn its noise off, or quantise without a feed"
            )

    def measure(self, model: Model) -> Measure:
        session, unseen, alone = Session(model, "the quantised model", optimized=True), Errors(), {}
        for feed, read in self._expected.items():
            errors = Errors()
            errors.add(read(), feed.run(session, self.original))
            alone[feed] = errors.worst()[0]
            if feed in (self.unseen or self.fitting):
                unseen.include(errors)
        squares, (error, output) = np.minimum(list(alone.values()), _HOPELESS) ** 2, unseen.worst()
        # The margin is the standard error, and more where the feeds are too few to show their spread.
        margin = squares.std() / math.sqrt(len(squares)) + squares.mean() * 4 / len(squares) ** 2
        bound = error if output in unseen.exact else math.sqrt(max(min(error, _HOPELESS) ** 2, squares.mean()) + margin)
        return Measure(error, output, unseen.same_best, bound, sorted(alone, key=alone.__getitem__, reverse=True))

    def latencies(self, result: Model) -> tuple[float, float]:
        """Of the original and the result, on one thread. They take turns, so that a busy machine slows both."""
        sessions = [Session(model, optimized=True, threads=1) for model in (self.original, result)]
        inputs, rounds = self.fitting[0].inputs_of(self.original), list[list[float]]()
        while len(rounds) <= _LEAST_ROUNDS or (sum(map(sum, rounds)) < _TIMED_SECONDS and len(rounds) < _MOST_ROUNDS):
            rounds.append([_seconds(session, inputs) for session in sessions])
        before, after = map(statistics.median, zip(*rounds[1:], strict=True))
        return before, after


class Errors:
    """For floats, the relative L2 error over all runs. For other outputs, the share of elements that change."""

    def __init__(self) -> None:
        self.distances: dict[str, Distance] = defaultdict(Distance)
        self.exact: set[str] = set()
        # Results of another size cannot be laid over each other.
        self.resized: dict[str, int] = defaultdict(int)
        self.runs = 0

    def add(self, expected: Mapping[str, Any], got: Mapping[str, Any]) -> None:
        self.runs += 1
        for name in expected:
            pairs, distance = [list(_arrays(side[name])) for side in (expected, got)], self.distances[name]
            if [a.shape for a in pairs[0]] != [b.shape for b in pairs[1]]:
                self.resized[name] += 1
                continue
            for a, b in zip(*pairs, strict=True):
                if a.dtype.kind == "f":
                    distance.add(a, b)
                else:
                    self.exact.add(name)
                    distance.add(np.zeros(a.size), (a != b).ravel())

    def include(self, other: "Errors") -> None:
        self.runs += other.runs
        self.exact |= other.exact
        for name, distance in other.distances.items():
            self.distances[name] += distance
            self.resized[name] += other.resized[name]

    def worst(self) -> tuple[float, str]:
        return max(
            ((error, name) for name, error in self.by_output().items()), key=lambda pair: pair[0], default=(0, "")
        )

    def by_output(self) -> dict[str, float]:
        return {
            name: max(
                found.share_changed if name in self.exact else found.relative_error,
                math.sqrt(self.resized[name] / self.runs),
            )
            for name, found in self.distances.items()
        }

    @property
    def same_best(self) -> float | None:
        return next((found.same_best for name, found in self.distances.items() if name not in self.exact), None)


def _arrays(output: Any) -> Iterator[Array]:
    """Of a tensor, a sequence or a map."""
    if isinstance(output, list):
        yield from (array for item in output for array in _arrays(item))
    elif output is not None:
        yield np.asarray(list(output.values()) if isinstance(output, dict) else output)


def _seconds(session: Session, inputs: Mapping[str, Any]) -> float:
    start = time.perf_counter()
    session.run(inputs)
    return time.perf_counter() - start


def _checked_run(session: Session, feed: Feed, model: Model) -> dict[str, Any]:
    for name, data in feed.inputs_of(model).items():
        if any(array.dtype.kind == "f" and np.isnan(array).any() for array in _arrays(data)):
            raise GraftError(f"{feed.label}: the input {name!r} holds NaN")
    outputs = feed.run(session, model)
    for name, data in outputs.items():
        if any(array.dtype.kind == "f" and np.isnan(array).any() for array in _arrays(data)):
            raise GraftError(f"{feed.label}: the model itself gives NaN in {name!r}; `compare --values` finds where")
    return outputs


def _at_least_two(model: Model, feeds: Sequence[Feed]) -> Sequence[Feed]:
    """One feed is cut in two if it is a batch: all inputs have one open first axis, and so do all outputs."""
    inputs = feeds[0].inputs_of(model)
    values = [*(value for value in model.graph.inputs if value.name in inputs), *model.graph.outputs]
    is_open = all(value.shape and not isinstance(value.shape[0], int) for value in values)
    if len(feeds) > 1 or not is_open or len(sizes := {len(array) for array in inputs.values()}) != 1 or min(sizes) < 2:
        return feeds

    def half(start: int) -> dict[str, Any]:
        return {name: array[start::2] for name, array in feeds[0].inputs_of(model).items()}

    return [Feed(feeds[0].label, functools.partial(half, start)) for start in (0, 1)]
