"""Quantising a model: optimising it, and then narrowing it as far as the budget allows."""

import functools
import math
import warnings
from collections.abc import Callable, Sequence

import numpy as np

from onnxgraft.errors import GraftError, GraftWarning
from onnxgraft.feeds.feed import Sampled
from onnxgraft.feeds.generation import Decoder
from onnxgraft.feeds.own_text import sampled_texts
from onnxgraft.interface.tokens import TokenInputs
from onnxgraft.measuring.language import language_figures
from onnxgraft.measuring.reference import Reference, Terms
from onnxgraft.measuring.scores import Scores
from onnxgraft.measuring.timing import latencies
from onnxgraft.model import Model
from onnxgraft.precision import keeping
from onnxgraft.precision.forms.half import HalfNarrowing
from onnxgraft.precision.integers import IntegerNarrowing, needed_opset
from onnxgraft.precision.language import LanguageNarrowing
from onnxgraft.precision.npu.fitting import fitted
from onnxgraft.precision.npu.narrowing import NpuNarrowing
from onnxgraft.precision.npu.sizes import fixed_interface
from onnxgraft.precision.outcome import Outcome, outcome_of
from onnxgraft.precision.preparing import prepared, streamlined, widen
from onnxgraft.precision.request import Request, budget_of, require_no_measuring, target_of
from onnxgraft.precision.sampling import FITTED_TEXTS, JUDGED_TEXTS, Trial, needed_feeds, trial_of
from onnxgraft.precision.search import Choice, Found, Narrowing, Search, closest_within
from onnxgraft.precision.vocabulary import with_vocabularies_cut
from onnxgraft.rewrite.dead import prune_model
from onnxgraft.rules import REGROUPING
from onnxgraft.runtime.session import has_runtime
from onnxgraft.targets import CPU, Npu, Target
from onnxgraft.targets.legality import require_legal

# Optimising changes the last digits. A model that turns those into this share of the budget magnifies rounding.
_MAGNIFIED = 0.25
# The search switches between forms with a Where.
_OPSET_OF_THE_SEARCH = 9
_FEEDS_FOR_A_CHECK = 2


def quantize_model(
    source: Model, request: Request, say: Callable[[str], None] = lambda _: None, sampled: Sampled | None = None
) -> Outcome:
    """`say` is told how far the work is. `sampled` are the feeds, if they are already made of the request's."""
    model = _widened(source, target := target_of(request))
    is_for_npu = isinstance(target, Npu)
    writer = None if is_for_npu or request.to == "float16" else _writer(model)
    is_compact = writer is not None and (request.to == "int4" or request.max_size is not None)
    wants_own_text = writer is not None and (is_compact or request.feed is None) and has_runtime()
    budget = budget_of(request, is_language=is_compact)
    keeping.mark(model, request.keep)
    if request.feed is not None:
        sampled = sampled or needed_feeds(source, request.feed)
    sizes = fixed_interface(model, sampled.feeds) if is_for_npu and sampled else {}
    texts = _own_texts(writer, FITTED_TEXTS + JUDGED_TEXTS * (not sampled), say) if writer and wants_own_text else []
    trial = None
    if sampled or texts:
        say("Step 1 of 5: running the model on the feed")
        terms = Terms(max_error=budget, measure=request.measure)
        trial = trial_of(_widened(source, target), terms, sampled.feeds if sampled else (), writer, texts)
        assert trial.reference.gauges
        trial.reference.gauges.show_in(model)
    else:
        require_no_measuring(request)
    say("Step 2 of 5: optimising, and observing the layers" if trial else "Optimising")
    if isinstance(target, Npu) and trial:
        allowed = math.inf if request.has_only_a_size else budget
        base = _checked(lambda skip: fitted(model, sizes, target, skip), trial.reference, budget, None)
        narrowing: Narrowing = NpuNarrowing(base, target, trial, allowed, say)
    else:
        # The streamlined model writes the text. If it could not, it may be streamlining that broke it.
        tokens = writer.tokens if writer and is_compact and (texts or not wants_own_text) else None
        base = _base(model, request.to, target, trial, budget, tokens, is_compact=is_compact)
        narrowing = _narrowing(base, request.to, target, trial, is_compact=is_compact)

    def finished(choice: Choice) -> Model:
        result = narrowing.built(choice)
        result.graph.outputs = result.graph.outputs[: len(source.graph.outputs)]
        keeping.unmark(result)
        prune_model(result)
        return result

    harms = None
    if writer and texts and isinstance(narrowing, LanguageNarrowing):
        harms = functools.partial(narrowing.harms, writer, texts[-FITTED_TEXTS:], say)
    search = trial and Search(narrowing, trial.reference, trial.unseen, say, harms)
    found = _searched(narrowing, request, search, budget, finished)
    outcome = outcome_of(narrowing, found, finished(found.choice), None if request.max_size else budget)
    require_legal(outcome.model, target, lambda: [source])
    if trial is None:
        return outcome
    reference, readings = trial.reference, found.scores.readings(trial.unseen)
    return outcome._replace(
        readings=readings,
        bound=None if request.has_only_a_size or trial.unseen == trial.fitting else found.scores.bound(trial.unseen),
        same_best=found.scores.same_best(readings[0].place, trial.unseen) if readings else None,
        samples=(len(sampled.feeds), sampled.total) if sampled else None,
        own_tokens=trial.own_tokens,
        language_figures=(lambda: language_figures(reference, writer, outcome.model, trial.unseen)) if writer else None,
        latencies=None if is_for_npu else lambda: _latencies(trial, outcome.model),
    )


def _latencies(trial: Trial, result: Model) -> tuple[float, float]:
    reference = trial.reference
    return latencies(reference.model, result, list(reference.given_inputs(trial.fitting[:1]))[-1][1])


def _widened(source: Model, target: Target) -> Model:
    model = source.copy()
    for dtype in target.widened:
        widen(model, dtype)
    return model


def usual_size(source: Model, request: Request) -> int:
    """The bytes of the result if nothing is run. With a feed, the roughest forms take up to a tenth fewer."""
    model = _widened(source, CPU)
    keeping.mark(model, request.keep)
    base = _base(model, request.to, CPU, None, 0, None, is_compact=False)
    narrowing = _narrowing(base, request.to, CPU, None, is_compact=False)
    return narrowing.built((0,) * len(narrowing.ladders)).bytes_when_saved(request.external_data)


def _writer(model: Model) -> Decoder | None:
    """A copy of a language model, once its lengths have names of their own."""
    if not (found := Decoder.writing_alone(model)):
        return None
    found.tokens.name_lengths_apart()
    return Decoder.writing_alone(model.copy())


def _own_texts(writer: Decoder, count: int, say: Callable[[str], None]) -> list[list[int]]:
    say("Letting the model write its own text")
    try:
        return sampled_texts(Decoder.writing_alone(streamlined(writer.model, writer.tokens)) or writer, count)
    except GraftError as error:
        message = f"the model cannot write a text of its own to be measured on: {error}"
        warnings.warn(message, GraftWarning, stacklevel=4)
        return []


def _narrowing(base: Model, to: str, target: Target, trial: Trial | None, *, is_compact: bool) -> Narrowing:
    reference, fitting = (trial.reference, trial.fitting) if trial else (None, [])
    if to == "float16":
        return HalfNarrowing(base, target, reference)
    return (LanguageNarrowing if is_compact else IntegerNarrowing)(base, to, target, reference, fitting)


def _searched(
    narrowing: Narrowing, request: Request, search: Search | None, budget: float, finished: Callable[[Choice], Model]
) -> Found:
    def size_of(choice: Choice) -> int:
        return finished(choice).bytes_when_saved(request.external_data)

    count, most = len(narrowing.ladders), request.max_size
    if search is None:
        choice = closest_within(narrowing, lambda: np.ones((count, 1)), most, size_of) if most else (0,) * count
        return Found(choice, Scores(), [])
    if most is None:
        return search.within(budget)
    return search.within_size(most, size_of, math.inf if request.has_only_a_size else budget)


def _base(
    model: Model,
    to: str,
    target: Target,
    trial: Trial | None,
    budget: float,
    tokens: TokenInputs | None,
    *,
    is_compact: bool,
) -> Model:
    """Optimised, in the oldest opset that has the forms which its layers may take. With `tokens`, for generating."""
    for_integers = to != "float16"

    def made(skip: Sequence[str]) -> Model:
        source = streamlined(model, tokens) if tokens and not skip else model
        base = prepared(source, _OPSET_OF_THE_SEARCH if trial else 0, target, for_integers=for_integers, skip=skip)
        opset = needed_opset(base, "int4" if is_compact else to, target, has_feed=bool(trial)) if for_integers else 0
        base = prepared(base, opset, target, for_integers=True, skip=skip) if opset > base.opsets.get("", 0) else base
        return with_vocabularies_cut(base) if is_compact else base

    return _checked(made, trial.reference if trial else None, budget, _FEEDS_FOR_A_CHECK if is_compact else None)


def _checked(
    made: Callable[[Sequence[str]], Model], reference: Reference | None, budget: float, feeds: int | None
) -> Model:
    """`made` optimises without some rules. Those that regroup floats are left out if that shows on so many feeds."""
    base = made(())
    if reference:
        readings = reference.watching(base).scores(reference.runs[:feeds], {}).readings()
        if readings and (error := readings[0].error) > budget * _MAGNIFIED:
            message = f"the model magnifies rounding: regrouping its floats alone gives an error of {error:.1%}"
            warnings.warn(message, GraftWarning, stacklevel=1)
            return made(sorted(REGROUPING))
    return base
