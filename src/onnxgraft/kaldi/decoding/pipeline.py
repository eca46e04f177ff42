"""From the pieces of a recording to its words. `Recognizer` and `transcribe` are both this."""

from collections.abc import Iterable
from typing import Protocol

import numpy as np
import numpy.typing as npt

from onnxgraft.interface.streaming import JUDGED, SPEECH, state_input
from onnxgraft.ir import Array
from onnxgraft.kaldi.decoding.utterances import Decoder, Utterance

# In the i-vector, as in Vosk.
_WEIGHT_OF_SILENCE = 0.001


class Scorer(Protocol):
    """As `OpenStream`: it gives the scores `[frames, pdfs]` that have become ready."""

    @property
    def state(self) -> dict[str, Array]: ...

    def by_chunk(self, piece: npt.ArrayLike, ivector: npt.ArrayLike | None) -> Iterable[Array]: ...

    def finish(self) -> Array: ...

    def reset(self) -> None: ...


class Pipeline:
    def __init__(self, scorer: Scorer, decoder: Decoder) -> None:
        self._scorer, self._decoder = scorer, decoder
        self.reset()

    def accept(self, piece: npt.ArrayLike, ivector: npt.ArrayLike | None = None) -> list[Utterance]:
        return [ended for scores in self._scorer.by_chunk(piece, ivector) for ended in self._decoded(scores)]

    def partial(self) -> Utterance:
        return self._decoder.partial()

    def finish(self) -> list[Utterance]:
        return self._decoded(self._scorer.finish()) + self._decoder.finish()

    def reset(self) -> None:
        self._scorer.reset()
        self._decoder.reset()
        self._tell_of_silence()

    def _decoded(self, scores: Array) -> list[Utterance]:
        ended = self._decoder.accept(scores) if len(scores) else []
        self._tell_of_silence()
        return ended

    def _tell_of_silence(self) -> None:
        """Only a streaming model with an i-vector extractor of its own listens."""
        state = self._scorer.state
        speech, judged = state_input(SPEECH), state_input(JUDGED)
        if speech in state and judged in state:
            is_silent = self._decoder.silence(state[speech].shape[1])
            state[speech] = np.where(is_silent, _WEIGHT_OF_SILENCE, 1).astype(np.float32)[None]
            state[judged] = np.array([self._decoder.frames], np.int64)
