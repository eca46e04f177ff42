"""Running two models on the same inputs, and comparing their outputs."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from onnxgraft.errors import GraftError
from onnxgraft.model import Model
from onnxgraft.ops.effects import has_side_effects
from onnxgraft.runtime.differences import Difference, Tally, Tolerance, is_identical, narrowest_floats
from onnxgraft.runtime.feeds import AnyFeed, Feed, Feeds, Shelf, generated_runs, required_inputs
from onnxgraft.runtime.session import Session
from onnxgraft.runtime.values import typed

_REPEATS = 3


@dataclasses.dataclass(frozen=True)
class Comparison:
    """What `compare` found. It is true if the outputs agree."""

    outputs: tuple[Difference, ...]
    runs: int
    # With `values=True`: the inner values that both models have, and the one at which they begin to differ.
    values: tuple[Difference, ...] = ()
    first: Difference | None = None
    # Where NaN and infinity come from, as sentences.
    notes: tuple[str, ...] = ()

    @property
    def ok(self) -> bool:
        return all(output.ok for output in self.outputs)

    def __bool__(self) -> bool:
        return self.ok


class Terms(NamedTuple):
    """On what two models are compared, and how closely they must agree."""

    feed: AnyFeed | None = None
    atol: float | None = None
    rtol: float | None = None
    threads: int | None = None
    providers: Sequence[str] | None = None


class _Run(NamedTuple):
    feed: Feed
    read_outputs: Callable[[], dict[str, Any]]
    # The outputs that change from run to run, and whether their sizes do.
    random: dict[str, bool]


class Reference:
    """The model to trust, which is run once. Its outputs wait on disk for any number of others to be judged by."""

    def __init__(self, model: Model, other: Model, labels: tuple[str, str], terms: Terms) -> None:
        """Generated inputs also fit `other`."""
        self.model, self.labels, self._terms = model, labels, terms
        _require_same_inputs(model, other, labels)
        given = None if terms.feed is None else Feeds.of(terms.feed)
        session, shelf = self.session(model, labels[0]), Shelf()
        self._outputs, self._narrowest = session.outputs, narrowest_floats(typed(model))
        repeats = _REPEATS if any(map(has_side_effects, model.walk())) else 0
        self._runs = [
            _Run(feed, shelf.put(outputs), _random_outputs(session, feed.inputs_of(model), outputs, repeats))
            for feed, outputs in (
                _given_runs(session, model, given) if given else generated_runs(session, model, other)
            )
        ]
        self.feeds = [run.feed for run in self._runs]
        self.random = {name for run in self._runs for name in run.random}

    def session(self, model: Model, label: str) -> Session:
        return Session(model, label, threads=self._terms.threads, providers=self._terms.providers)

    def tally(self, name: str, *, inner: bool = False) -> Tally:
        return Tally(name, Tolerance(self._terms.atol, self._terms.rtol, self._narrowest.get(name), inner))

    def judge(self, other: Model) -> Comparison:
        session = self.session(other, self.labels[1])
        tallies = {name: self.tally(name) for name in self._outputs + session.outputs}
        for feed, read_outputs, random in self._runs:
            expected, got = read_outputs(), feed.run(session, self.model)
            for name, tally in tallies.items():
                if name not in expected or name not in got:
                    tally.fail(f"{self.labels[name in expected]} lacks it")
                elif name in random:
                    tally.add_random(expected[name], got[name], has_random_sizes=random[name])
                else:
                    tally.add(expected[name], got[name])
        return Comparison(tuple(tally.difference() for tally in tallies.values()), len(self._runs))


def _require_same_inputs(a: Model, b: Model, labels: tuple[str, str]) -> None:
    for model, other, label in ((a, b, labels[1]), (b, a, labels[0])):
        names = dict.fromkeys(value.name for value in other.graph.inputs)
        for value in required_inputs(model):
            if value.name not in names:
                raise GraftError(f"{label} has no input {value.name!r}; its inputs are {', '.join(map(repr, names))}")


def _given_runs(session: Session, model: Model, feeds: Feeds) -> Iterator[tuple[Feed, dict[str, Any]]]:
    return ((feed, feed.run(session, model)) for feed in feeds.items)


def _random_outputs(session: Session, inputs: dict[str, Any], outputs: dict[str, Any], repeats: int) -> dict[str, bool]:
    random: dict[str, bool] = {}
    for again in (session.run_interruptibly(inputs) for _ in range(repeats)):
        for name, first in outputs.items():
            if not is_identical(first, again[name]):
                random[name] = random.get(name) or (isinstance(first, np.ndarray) and first.shape != again[name].shape)
    return random
