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


class Measure(NamedTuple):
    """The error of the worst output, its name, and how often the first output's rows keep their largest element."""

    error: float
    output: str
    same_best: float | None


class Judge:
    """Half of the feeds are for fitting scales. A result must be within its budget on those, and on the others."""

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

    def measure(self, model: Model, budget: float = math.inf) -> Measure:
        """On the unseen feeds; or on the others, if there alone the error is above the budget."""
        session = Session(model, "the quantised model", optimized=True)
        unseen = self._measure(session, self.unseen or self.fitting)
        if (
            unseen.error <= budget < math.inf
            and self.unseen
            and (fitted := self._measure(session, self.fitting)).error > budget
        ):
            return fitted
        return unseen

    def _measure(self, session: Session, feeds: Sequence[Feed]) -> Measure:
        errors = Errors()
        for feed in feeds:
            errors.add(self._expected[feed](), feed.run(session, self.original))
        by_output = errors.by_output()
        worst = max(by_output, key=by_output.__getitem__, default="")
        return Measure(by_output.get(worst, 0.0), worst, errors.same_best)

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
        self._distances: dict[str, Distance] = defaultdict(Distance)
        self._exact: set[str] = set()
        # Results of another size cannot be laid over each other.
        self._resized: dict[str, int] = defaultdict(int)
        self._runs = 0

    def add(self, expected: Mapping[str, Any], got: Mapping[str, Any]) -> None:
        self._runs += 1
        for name in expected:
            pairs, distance = [list(_arrays(side[name])) for side in (expected, got)], self._distances[name]
            if [a.shape for a in pairs[0]] != [b.shape for b in pairs[1]]:
                self._resized[name] += 1
                continue
            for a, b in zip(*pairs, strict=True):
                if a.dtype.kind == "f":
                    distance.add(a, b)
                else:
                    self._exact.add(name)
                    distance.add(np.zeros(a.size), (a != b).ravel())

    def by_output(self) -> dict[str, float]:
        return {
            name: max(
                found.share_changed if name in self._exact else found.relative_error,
                math.sqrt(self._resized[name] / self._runs),
            )
            for name, found in self._distances.items()
        }

    @property
    def same_best(self) -> float | None:
        return next((found.same_best for name, found in self._distances.items() if name not in self._exact), None)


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
