"""Quantising a model: optimising it, and then narrowing it as far as the budget allows."""

import dataclasses
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from onnxgraft.errors import GraftError, GraftWarning
from onnxgraft.feeds.feed import AnyFeed, Feed, Sampled
from onnxgraft.measuring.measures.measure import AnyMeasure
from onnxgraft.measuring.reference import Reference, Terms, require_budget
from onnxgraft.measuring.scores import Reading
from onnxgraft.measuring.timing import latencies
from onnxgraft.model import Model
from onnxgraft.precision import keeping
from onnxgraft.precision.forms.half import HalfNarrowing
from onnxgraft.precision.integers import IntegerNarrowing, needed_opset
from onnxgraft.precision.layers import LEAST_OTHER, Left
from onnxgraft.precision.preparing import prepared, widen_bfloat16
from onnxgraft.precision.sampling import checked_reference, halves_of, needed_feeds
from onnxgraft.precision.search import AS_IT_WAS, Choice, Narrowing, Search
from onnxgraft.rewrite.dead import prune_model
from onnxgraft.rules import REGROUPING
from onnxgraft.targets import CPU, Target
from onnxgraft.targets.legality import require_legal

BUDGETS = {"int8": 0.05, "int4": 0.2, "float16": 0.01}
# Optimising changes the last digits. A model that turns those into this share of the budget magnifies rounding.
_MAGNIFIED = 0.25
# The search switches between forms with a Where.
_OPSET_OF_THE_SEARCH = 9
_COSTLIEST = 3


class Request(NamedTuple):
    """As `onnxgraft.quantize` describes it."""

    to: str = "int8"
    feed: AnyFeed | None = None
    max_error: float | None = None
    measure: AnyMeasure | None = None
    keep: Sequence[str] = ()
    reduce_range: bool = True


class Outcome(NamedTuple):
    """Without a feed, nothing is measured."""

    model: Model
    # How many layers have each form.
    forms: Counter[str]
    # The large weights that stay as they are, the largest first.
    left: Sequence[Left]
    # On the feeds to which nothing was fitted, the worst first.
    readings: Sequence[Reading] = ()
    # How often the best class stays, if the worst output has classes.
    same_best: float | None = None
    # The layers that add most to the error: the name, the form, and about what error each gives alone.
    costliest: Sequence[tuple[str, str, float]] = ()
    # How many samples were used, and how many there were.
    samples: tuple[int, int] | None = None
    # Times the original and the result.
    latencies: Callable[[], tuple[float, float]] | None = None


def quantize_model(
    source: Model, request: Request, say: Callable[[str], None] = lambda _: None, sampled: Sampled | None = None
) -> Outcome:
    """`say` is told how far the work is. `sampled` are the feeds, if they are already made of the request's."""
    budget, target = budget_of(request), dataclasses.replace(CPU, saturates=request.reduce_range)
    widen_bfloat16(model := source.copy())
    reference, fitting, unseen = None, list[Feed](), list[Feed]()
    if request.feed is not None:
        say("Step 1 of 5: running the model on the feed")
        sampled, terms = sampled or needed_feeds(model, request.feed), Terms(max_error=budget, measure=request.measure)
        reference = checked_reference(model.copy(), terms, sampled.feeds)
        fitting, unseen = halves_of(reference.feeds)
    keeping.mark(model, request.keep)
    if reference and reference.gauges:
        reference.gauges.show_in(model)
    say("Step 2 of 5: optimising, and observing the layers" if reference else "Optimising")
    base = _base(model, request.to, target, reference, budget)
    narrowing: Narrowing = (
        HalfNarrowing(base, target, reference)
        if request.to == "float16"
        else IntegerNarrowing(base, request.to, target, reference, fitting)
    )
    found = Search(narrowing, reference, unseen, say).within(budget) if reference else None
    outcome = _outcome(narrowing, found.choice if found else (0,) * len(narrowing.ladders), budget)
    outcome.model.graph.outputs = outcome.model.graph.outputs[: len(source.graph.outputs)]
    keeping.unmark(outcome.model)
    prune_model(outcome.model)
    require_legal(outcome.model, target, lambda: [source])
    if reference is None or found is None or sampled is None:
        return outcome
    alone = [
        (keeping.unmarked(ladder.name), ladder.rungs[rung].form, harm)
        for ladder, rung, harm in zip(narrowing.ladders, found.choice, found.harms, strict=False)
        if harm
    ]
    costliest, readings = sorted(alone, key=lambda row: -row[2])[:_COSTLIEST], found.scores.readings(unseen)
    same_best = found.scores.same_best(readings[0].place, unseen) if readings else None
    return outcome._replace(
        readings=readings,
        same_best=same_best,
        costliest=costliest,
        samples=(len(sampled.feeds), sampled.total),
        latencies=lambda: latencies(reference.model, outcome.model, list(reference.given_inputs(fitting[:1]))[-1][1]),
    )


def _base(model: Model, to: str, target: Target, reference: Reference | None, budget: float) -> Model:
    """Optimised, in the oldest opset that has the forms which its layers may take."""

    def made(skip: Sequence[str]) -> Model:
        base = prepared(
            model, _OPSET_OF_THE_SEARCH if reference else 0, target, for_integers=to != "float16", skip=skip
        )
        opset = 0 if to == "float16" else needed_opset(base, to, target, has_feed=reference is not None)
        return prepared(base, opset, target, for_integers=True, skip=skip) if opset > base.opsets.get("", 0) else base

    base = made(())
    if reference:
        readings = reference.watching(base).scores(reference.runs, {}).readings()
        if readings and (error := readings[0].error) > budget * _MAGNIFIED:
            _warn(f"the model magnifies rounding: regrouping its floats alone gives an error of {error:.1%}")
            return made(sorted(REGROUPING))
    return base


def _outcome(narrowing: Narrowing, choice: Choice, budget: float) -> Outcome:
    chosen = [(one, one.rungs[rung]) for one, rung in zip(narrowing.ladders, choice, strict=True) if one.has_weights]
    given_up = (
        Left(ladder.name, int(rung.size), "the budget does not allow a narrower form", "")
        for ladder, rung in chosen
        if rung.form == AS_IT_WAS and len(ladder.rungs) > 1 and rung.size >= 4 * LEAST_OTHER
    )
    left = sorted([*narrowing.left, *given_up], key=lambda weights: -weights.size)
    left = [weights._replace(name=keeping.unmarked(weights.name)) for weights in left]
    forms = Counter(rung.form for _, rung in chosen)
    for way_out in dict.fromkeys(weights.way_out for weights in left if weights.way_out):
        first, *others = (weights for weights in left if weights.way_out == way_out)
        more = f", as do {len(others):,} more" * bool(others)
        _warn(f"the weights {first.name!r} stay in float{more}: {first.reason}; {way_out}")
    if all(len(ladder.rungs) == 1 for ladder, _ in chosen):
        why = f"{left[0].name!r} stays, since {left[0].reason}" if left else "the model has no large float weights"
        _warn(f"there is nothing to gain: {why}")
    elif set(forms) == {AS_IT_WAS}:
        _warn(f"there is nothing to gain within an error of {budget:.2g}: every layer stays as it was")
    return Outcome(narrowing.built(choice), forms, left)


def _warn(message: str) -> None:
    warnings.warn(message, GraftWarning, stacklevel=5)


def budget_of(request: Request) -> float:
    if request.to not in BUDGETS:
        raise GraftError(f"cannot quantise to {request.to!r}: choose {', '.join(BUDGETS)}")
    for name in ("max_error", "measure"):
        if request.feed is None and getattr(request, name) is not None:
            flag = f"--{name.replace('_', '-')} ({name}=)"
            raise GraftError(f"{flag} needs --feed (feed=): the error is measured on real inputs")
    require_budget(budget := BUDGETS[request.to] if request.max_error is None else request.max_error)
    return budget
