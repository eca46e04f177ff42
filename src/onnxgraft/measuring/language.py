"""The figures by which people judge a language model."""

import contextlib
import statistics
from typing import NamedTuple

import numpy as np

from onnxgraft.errors import GraftError
from onnxgraft.feeds.feed import Feed
from onnxgraft.feeds.generation import Decoder
from onnxgraft.ir import Array
from onnxgraft.measuring.reference import Reference
from onnxgraft.model import Model
from onnxgraft.runtime.session import Session

_TIMED_TOKENS = 9


class LanguageFigures(NamedTuple):
    """Pairs are for the original and the result."""

    # The mean KL divergence from the original's probabilities.
    divergence: float
    # None if no feed has two tokens.
    perplexity: tuple[float, float] | None
    # None if the model takes only such caches as the feed has.
    tokens_a_second: tuple[float, float] | None


class Distribution:
    """The probabilities of the next token, at each place of some texts."""

    def __init__(self, logits: Array) -> None:
        self._logits, self._shares = logits, np.exp(_log_probabilities(logits))

    def small_divergences(self, logits: Array) -> Array:
        """At each place, the KL divergence of logits that differ little: half the variance of the differences."""
        with np.errstate(invalid="ignore"):
            change = np.where(self._shares > 0, logits - self._logits, 0)
        change -= np.einsum("...j,...j", self._shares, change)[..., None]
        return np.asarray(np.einsum("...j,...j,...j", self._shares, change, change) / 2)


def language_figures(reference: Reference, decoder: Decoder, result: Model, feeds: list[Feed]) -> LanguageFigures:
    """The perplexity is that of the tokens that each feed gives at once."""
    watch, divergences, surprises = reference.watching(result), list[float](), list[Array]()
    for run in (run for run in reference.runs if run.feed in feeds):
        inputs, expected = run.feed.inputs(), run.steps()[:1]
        ids = inputs[decoder.tokens.ids.name]
        a, b = (_log_probabilities(steps[0]["logits"]) for steps in (expected, watch.steps(run.feed, expected)))
        is_read = decoder.tokens.are_read(inputs)[:, -a.shape[1] :]
        with np.errstate(invalid="ignore"):
            divergences += np.nansum(np.exp(a) * (a - b), -1)[is_read].tolist()
        if a.shape[1] == ids.shape[1]:
            both = [
                np.take_along_axis(x[:, :-1], ids[:, 1:, None], -1)[is_read[:, 1:] & is_read[:, :-1]] for x in (a, b)
            ]
            surprises += list(-np.concatenate(both, 1))
    del watch
    perplexity = tuple(np.exp(np.mean(surprises, 0, float)).tolist()) if surprises else None
    prompt, rates = feeds[0].inputs()[decoder.tokens.ids.name][0].tolist(), None
    with contextlib.suppress(GraftError):
        rates = _tokens_a_second(decoder, reference.model, prompt), _tokens_a_second(decoder, result, prompt)
    return LanguageFigures(max(statistics.fmean(divergences or [0]), 0), perplexity, rates)


def _log_probabilities(scores: Array) -> Array:
    shifted = np.subtract(scores, scores.max(-1, keepdims=True), dtype=np.float32)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(-1, keepdims=True)))


def _tokens_a_second(decoder: Decoder, model: Model, prompt: list[int]) -> float:
    """On one thread, for the last token of this text."""
    session, tokens = Session(model, optimized=True, threads=1, isolated=True), decoder.tokens
    caches = tokens.empty_caches()
    if past := len(prompt) - 1:
        caches = decoder.caches_from(session.run(decoder.checked(tokens.filled(prompt[:-1]) | caches)))
    inputs = decoder.checked(tokens.filled(prompt[-1:], past) | caches)
    return 1 / statistics.median(session.seconds(inputs) for _ in range(_TIMED_TOKENS))
