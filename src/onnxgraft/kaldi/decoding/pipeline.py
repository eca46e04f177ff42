"""From the pieces of a recording to its words. `Recognizer` and `transcribe` are both this."""

from typing import Protocol

import numpy.typing as npt

from onnxgraft.ir import Array
from onnxgraft.kaldi.decoding.utterances import Decoder, Utterance


class Scorer(Protocol):
    """As `Stream`: it gives the scores `[frames, pdfs]` that have become ready."""

    def accept(self, piece: npt.ArrayLike, ivector: npt.ArrayLike | None = None) -> Array: ...

    def finish(self) -> Array: ...

    def reset(self) -> None: ...


class Pipeline:
    def __init__(self, scorer: Scorer, decoder: Decoder) -> None:
        self._scorer, self._decoder = scorer, decoder

    def accept(self, piece: npt.ArrayLike, ivector: npt.ArrayLike | None = None) -> list[Utterance]:
        return self._decoded(self._scorer.accept(piece, ivector))

    def partial(self) -> Utterance:
        return self._decoder.partial()

    def finish(self) -> list[Utterance]:
        return self._decoded(self._scorer.finish()) + self._decoder.finish()

    def reset(self) -> None:
        self._scorer.reset()
        self._decoder.reset()

    def _decoded(self, scores: Array) -> list[Utterance]:
        return self._decoder.accept(scores) if len(scores) else []
