"""What quantising has done to a model, and what it has left."""

import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from onnxgraft.errors import GraftWarning
from onnxgraft.measuring.language import LanguageFigures
from onnxgraft.measuring.scores import Reading
from onnxgraft.model import Model
from onnxgraft.precision import keeping
from onnxgraft.precision.layers import LEAST_OTHER, Left
from onnxgraft.precision.npu.narrowing import NpuNarrowing, Placement
from onnxgraft.precision.search import AS_IT_WAS, Choice, Found, Narrowing

_COSTLIEST = 3


class Outcome(NamedTuple):
    """Without a feed, nothing is measured."""

    model: Model
    # How many layers have each form.
    forms: Counter[str]
    # The large weights that stay as they are, the largest first.
    left: Sequence[Left]
    # The worst first.
    readings: Sequence[Reading] = ()
    # What counts against a budget: the worst of the readings and the guards, with a margin for other inputs.
    bound: float | None = None
    # How often the best class stays, if the worst output has classes.
    same_best: float | None = None
    # The layers that add most to the error: the name, the form, and about what error each gives alone.
    costliest: Sequence[tuple[str, str, float]] = ()
    # How many samples were used, and how many there were.
    samples: tuple[int, int] | None = None
    # How many tokens of its own text a language model was judged on, and how many its weights were fitted to.
    own_tokens: tuple[int, int] | None = None
    language_figures: Callable[[], LanguageFigures] | None = None
    # Times the original and the result, if that is meant for this CPU.
    latencies: Callable[[], tuple[float, float]] | None = None
    placement: Placement | None = None


def outcome_of(narrowing: Narrowing, found: Found, result: Model, budget: float | None) -> Outcome:
    """There is no budget where a size has decided."""
    alone = [
        (keeping.unmarked(ladder.name), ladder.rungs[rung].form, harm)
        for ladder, rung, harm in zip(narrowing.ladders, found.choice, found.harms, strict=False)
        if harm
    ]
    if isinstance(narrowing, NpuNarrowing):
        outcome = _as_placed(narrowing.placement(found.choice), result)
    else:
        outcome = _by_layers(narrowing, found.choice, result, budget)
    return outcome._replace(costliest=sorted(alone, key=lambda row: -row[2])[:_COSTLIEST])


def _as_placed(placement: Placement, result: Model) -> Outcome:
    if not any(node.op == "QuantizeLinear" for node in result.graph.nodes):
        why = "".join(f"; {one.name!r} stays in float, since {one.reason}" for one in placement.floating[:1])
        _warn(f"there is nothing to gain: no node is on integers{why}")
    return Outcome(result, placement.forms, (), placement=placement)


def _by_layers(narrowing: Narrowing, choice: Choice, result: Model, budget: float | None) -> Outcome:
    reason = "the size has room for it" if budget is None else "the budget does not allow a narrower form"
    chosen = [(one, one.rungs[rung]) for one, rung in zip(narrowing.ladders, choice, strict=True) if one.has_weights]
    given_up = (
        Left(ladder.name, int(rung.size), reason, "")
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
        why = (
            "the model is within that size"
            if budget is None
            else f"there is nothing to gain within an error of {budget:.2g}"
        )
        _warn(f"{why}: every layer stays as it was")
    return Outcome(result, forms, left)


def _warn(message: str) -> None:
    warnings.warn(message, GraftWarning, stacklevel=6)
