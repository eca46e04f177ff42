"""The model to trust. It is run once, and its outputs wait on disk for any number of others to be judged by."""

import contextlib
import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from onnxgraft.audio.preprocessors import CONFIG_NAME
from onnxgraft.errors import GraftError, GraftWarning, about
from onnxgraft.feeds.feed import AnyFeed, Feed, feeds_for
from onnxgraft.feeds.generated import generated_runs
from onnxgraft.feeds.shelf import Shelf
from onnxgraft.feeds.text import TOKENIZER
from onnxgraft.interface.inputs import required_inputs
from onnxgraft.interface.state import Carried, next_inputs, with_carried
from onnxgraft.io.settings import file_near
from onnxgraft.ir import Value
from onnxgraft.ir.names import settle_names
from onnxgraft.measuring import noise
from onnxgraft.measuring.differences import is_identical
from onnxgraft.measuring.gauges import Gauges, Steps
from onnxgraft.measuring.measures.measure import AnyMeasure
from onnxgraft.measuring.scores import Scores
from onnxgraft.model import Model
from onnxgraft.ops.effects import has_side_effects
from onnxgraft.rewrite.inline import inline_functions
from onnxgraft.runtime.session import Session

_REPEATS = 3
# How many steps follow each feed. A cache that grows hands on all that it has at once. Another state may drift, or be
# read only after many steps, so it gets as many as this many weights allow.
_LATER_STEPS_OF_CACHES, _LEAST_LATER_STEPS, _MOST_LATER_STEPS, _WEIGHTS_IN_ALL = 1, 8, 64, 5e7
_FORCED = "given {}"


class Terms(NamedTuple):
    """On what two models are compared, and how closely they must agree."""

    feed: AnyFeed | None = None
    atol: float | None = None
    rtol: float | None = None
    threads: int | None = None
    providers: Sequence[str] | None = None
    # With a budget, outputs are judged by their measures, and the models run as users run them: optimised.
    max_error: float | None = None
    measure: AnyMeasure | None = None


def require_budget(max_error: float) -> None:
    if not 0 <= max_error < math.inf:
        raise GraftError(f"the largest error is a share, such as 0.05, not {max_error}")
    if max_error >= 1:
        message = f"the largest error is a share: {max_error:g} allows {max_error:.0%}, and 0.02 allows 2%"
        warnings.warn(message, GraftWarning, stacklevel=3)


class Run(NamedTuple):
    feed: Feed
    steps: Callable[[], Steps]
    # How many of them the feed gives. Any others repeat it with the state.
    given: int
    # The outputs that change from run to run in spite of the fixed noise, and whether their sizes do.
    unrepeatable: dict[str, bool]


class Reference:
    def __init__(
        self,
        model: Model,
        other: Model,
        labels: tuple[str, str],
        terms: Terms,
        *,
        measured: bool = False,
        feeds: Sequence[Feed] = (),
    ) -> None:
        """Generated inputs also fit `other`. Without `measured` there are no `gauges`. `feeds` are those of `terms`."""
        self.model, self.labels, self.terms = model, labels, terms
        self.outputs = [value.name for value in model.graph.outputs]
        _require_same_inputs(model, other, labels)
        feeds = feeds or ([] if terms.feed is None else feeds_for(_as_both_take(model, other), terms.feed))
        watched = _inlined(model)
        self.gauges = Gauges(watched, terms.measure, has_budget=terms.max_error is not None) if measured else None
        self.noisy = noise.noisy_outputs(watched) if noise.sources_of_noise(watched) else set()
        if self.gauges:
            self.gauges.show_in(watched, labelled=True)
        self._noise = noise.fix_noise(watched)
        session, shelf = self.session(watched, labels[0]), Shelf()
        repeats = _REPEATS if any(map(has_side_effects, watched.walk())) else 0
        self.runs = []
        for feed in feeds or [feed for feed, _ in generated_runs(session.run, model, other)]:
            steps = _given_steps(session, feed)
            unrepeatable = _unrepeatable(session, feed, steps[0], repeats)
            with_later = steps if len(steps) > 1 else self._with_later_steps(session, feed, steps[0])
            self.runs.append(Run(feed, shelf.put(with_later), len(steps), unrepeatable))
        self.feeds = [run.feed for run in self.runs]
        if self.gauges:
            self.gauges.fit(self.given_outputs)

    def given_outputs(self) -> Iterator[Mapping[str, Any]]:
        """Of all the steps that the feeds give."""
        return (outputs for run in self.runs for outputs in run.steps()[: run.given])

    def given_inputs(self, feeds: Sequence[Feed]) -> Iterator[tuple[Feed, dict[str, Any]]]:
        """Of all the steps that these give, with this model's state. A feed of one step need not be among ours."""
        runs = {run.feed: run for run in self.runs if run.given > 1}
        for feed in feeds:
            outputs = runs[feed].steps() if feed in runs else ()
            yield from ((feed, with_carried(inputs, outputs)) for inputs in feed.steps())

    def session(self, model: Model, label: str) -> Session:
        threads, providers, budget = self.terms.threads, self.terms.providers, self.terms.max_error
        settle_names(model.graph)
        return Session(model, label, optimized=budget is not None, threads=threads, providers=providers, isolated=True)

    def with_same_noise(self, other: Model) -> Model:
        """A copy."""
        copy = _inlined(other)
        noise.fix_noise(copy, self._noise)
        return copy

    def watching(self, other: Model) -> "Watch":
        """Loads a model to be judged, with the same noise, and with the inner values that the gauges read."""
        copy = self.with_same_noise(other)
        forced = []
        if self.gauges:
            self.gauges.show_in(copy)
            for value in (value for value in copy.graph.outputs if value.name in self.gauges.forced):
                copy.graph.inputs += (given := Value(_FORCED.format(value.name), self.gauges.forced[value.name]),)
                for reader in value.readers:
                    reader.replace_input(value, given)
                forced.append(value.name)
        return Watch(self.session(copy, self.labels[1]), forced, self.gauges)

    def silent_outputs(self) -> list[str]:
        """Those that are empty or all zeros in every run, as a detector's are that finds nothing."""
        names = [name for name in self.outputs if not (self.gauges and name in self.gauges.state)]
        for outputs in self.given_outputs():
            if not (names := [name for name in names if isinstance(x := outputs[name], np.ndarray) and not x.any()]):
                break
        return names

    def _with_later_steps(self, session: Session, feed: Feed, outputs: dict[str, Any]) -> Steps:
        """There are none if they fail, or if the state makes no difference to them."""
        steps, pairs = [outputs], self.gauges.state if self.gauges else {}
        if pairs:
            inputs = feed.inputs()
            grows = any(np.shape(outputs[name]) != np.shape(inputs[state]) for name, state in pairs.items())
            affordable = _WEIGHTS_IN_ALL // (sum(tensor.size for tensor in self.model.tensors()) + 1)
            count = _LATER_STEPS_OF_CACHES if grows else int(np.clip(affordable, _LEAST_LATER_STEPS, _MOST_LATER_STEPS))
            with contextlib.suppress(GraftError):
                for _ in range(count):
                    steps.append(session.run(inputs := next_inputs(inputs, steps[-1], pairs)))
        others = [name for name in self.outputs if name not in pairs]
        return (
            steps[:1]
            if all(is_identical(outputs[name], later[name]) for later in steps[1:] for name in others)
            else steps
        )


class Watch(NamedTuple):
    """A model that is being judged."""

    session: Session
    forced: Sequence[str]
    gauges: Gauges | None

    def steps(self, feed: Feed, expected: Steps, extra: Mapping[str, Any] | None = None) -> Steps:
        """As many as are expected, each with this model's own state. `extra` are further inputs, or other ones."""
        given, steps = feed.steps(), list[dict[str, Any]]()
        for number, wanted in enumerate(expected):
            if number < len(given):
                carried = {name: x for name, x in given[number].items() if isinstance(x, Carried)}
                inputs = with_carried(given[number] | dict(extra or {}) | carried, steps)
            elif self.gauges:
                inputs = next_inputs(inputs, steps[-1], self.gauges.state)
            forced = {_FORCED.format(name): wanted[name] for name in self.forced}
            steps.append(_run(self.session, feed, inputs | forced))
        return steps

    def scores(self, runs: Sequence[Run], extra: Mapping[str, Any] | None = None) -> Scores:
        """Without `extra` inputs, a part of a pipeline gets what the quantised parts before it hand on."""
        assert self.gauges
        scores = Scores()
        for feed, read, given, _ in runs:
            got = self.steps(feed, expected := read(), feed.handed_on() if extra is None else extra)
            scores.add(feed, self.gauges.read(expected, got, given))
        return scores


def _as_both_take(model: Model, other: Model) -> Model:
    """With the sizes that only the other has fixed, to which text and pictures are then fitted."""
    theirs = {value.name: value.shape for value in other.graph.inputs}
    copy = model.copy()
    equipped = (x for x in (model.origin, other.origin) if file_near(x, TOKENIZER) or file_near(x, CONFIG_NAME))
    copy.origin = next(equipped, model.origin)
    for value in copy.graph.inputs:
        if value.shape and len(shape := theirs.get(value.name) or ()) == value.rank:
            pairs = zip(value.shape, shape, strict=True)
            value.shape = tuple(b if isinstance(b, int) and not isinstance(a, int) else a for a, b in pairs)
    return copy


def _inlined(model: Model) -> Model:
    """A copy. Calls are inlined only if they hide noise."""
    copy = model.copy()
    if copy.functions and noise.sources_of_noise(copy):
        inline_functions(copy)
    return copy


def _given_steps(session: Session, feed: Feed) -> list[dict[str, Any]]:
    steps: list[dict[str, Any]] = []
    for inputs in feed.steps():
        steps.append(_run(session, feed, with_carried(inputs, steps)))
    return steps


def _run(session: Session, feed: Feed, inputs: Mapping[str, Any]) -> dict[str, Any]:
    with about(feed.label):
        return session.run(inputs)


def _require_same_inputs(a: Model, b: Model, labels: tuple[str, str]) -> None:
    for model, other, label in ((a, b, labels[1]), (b, a, labels[0])):
        names = dict.fromkeys(value.name for value in other.graph.inputs)
        for value in required_inputs(model):
            if value.name not in names:
                raise GraftError(f"{label} has no input {value.name!r}; its inputs are {', '.join(map(repr, names))}")


def _unrepeatable(session: Session, feed: Feed, outputs: dict[str, Any], repeats: int) -> dict[str, bool]:
    found: dict[str, bool] = {}
    for again in (session.run(feed.inputs()) for _ in range(repeats)):
        for name, first in outputs.items():
            if not is_identical(first, again[name]):
                found[name] = found.get(name) or (isinstance(first, np.ndarray) and first.shape != again[name].shape)
    return found
