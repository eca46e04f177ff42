"""What a converted model says of its scores, and the log-likelihoods that a decoder makes of them."""

import contextlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from onnxgraft.errors import GraftError
from onnxgraft.interface.inputs import KALDI_KEY
from onnxgraft.interface.sound import USUAL_FRAME_SHIFT, Sound
from onnxgraft.ir import Array
from onnxgraft.kaldi.decoding.loading import Language
from onnxgraft.kaldi.formats.files import read_priors
from onnxgraft.kaldi.networks import VERSION
from onnxgraft.kaldi.signals.blocks import SMALLEST_PROBABILITY
from onnxgraft.kaldi.signals.network import Scores
from onnxgraft.model import Model


class Output(NamedTuple):
    """A model gives a row of `scores` for every `subsampling` frames, which last `seconds`."""

    scores: Scores
    subsampling: int
    seconds: float

    @classmethod
    def of(cls, model: Model) -> "Output":
        scores, subsampling = _recorded(model)
        if scores is Scores.OTHER:
            raise GraftError(
                "the model gives neither probabilities nor their logarithms; convert it with other options"
            )
        shift = sound.frame_shift if (sound := Sound.of(model)) else USUAL_FRAME_SHIFT
        return cls(scores, subsampling, shift * subsampling)

    def to_log_likelihoods(self, language: Language, mdl: Path | None = None) -> Callable[[Array], Array]:
        """The priors of `mdl` are subtracted, unless the model has done that."""
        priors = read_priors(mdl) if mdl and self.scores in (Scores.PROBABILITIES, Scores.LOG_PROBABILITIES) else None
        if priors is not None and len(priors) != (pdfs := language.transitions.pdfs.max() + 1):
            raise GraftError(f"{mdl}: it has {len(priors):,} priors for {pdfs:,} scores")
        log_priors = np.float32(0) if priors is None else _log(priors, np.finfo(np.float32).tiny)
        if self.scores in (Scores.PROBABILITIES, Scores.LIKELIHOODS):
            return lambda rows: _log(rows, SMALLEST_PROBABILITY) - log_priors
        return lambda rows: rows - log_priors


def _log(numbers: Array, least: float | np.float32) -> Array:
    return np.asarray(np.log(np.maximum(numbers, least)), np.float32)


def _recorded(model: Model) -> tuple[Scores, int]:
    with contextlib.suppress(ValueError, TypeError, KeyError, OverflowError, RecursionError):
        facts = json.loads(model.metadata[KALDI_KEY])
        if facts["version"] > VERSION:
            raise GraftError(f"the metadata {KALDI_KEY!r} is from a newer onnxgraft; upgrade")
        # Version 1 does not say, and was decoded as log-likelihoods.
        scores = Scores(facts["scores"]) if facts["version"] > 1 else Scores.LOG_LIKELIHOODS
        return scores, max(int(facts["frame_subsampling_factor"]), 1)
    raise GraftError(f"the model was not made by `onnxgraft kaldi`: its metadata {KALDI_KEY!r} is missing or damaged")
