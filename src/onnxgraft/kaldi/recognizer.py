"""From live sound to words."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import numpy.typing as npt
from onnx import ModelProto

from onnxgraft.errors import GraftError
from onnxgraft.errors.arguments import check_arguments
from onnxgraft.feeds.resampling import RATES, KaldiResampler
from onnxgraft.interface.sound import Sound
from onnxgraft.kaldi.decoding.pipeline import Pipeline
from onnxgraft.kaldi.decoding.setup import Request, set_up
from onnxgraft.kaldi.decoding.utterances import Utterance
from onnxgraft.model import Model
from onnxgraft.runtime.stream import OpenStream
from onnxgraft.working_copies import opened


class Recognizer:
    """Gives the words of one recording, as it arrives. Recognisers of the same files share one loaded graph.

    Args:
        model: A Vosk folder; or a network converted with `streaming=True`, with `graph` and `transitions`.
        sample_rate: That of the sound, which is resampled. By default the model's, which the attribute then tells.
        graph: The folder of the decoding graph, with `HCLG.fst` and `words.txt`, or with Vosk's two halves.
        transitions: The `.mdl` for which the graph was made.
        beam: Paths that cost so much more than the best are dropped. This and the next two override `model.conf`.
        max_active: The most paths to keep.
        acoustic_scale: The weight of the network's scores against the graph's costs.
        int8: Convert a folder's network with 8-bit weights.
        threads: How many ONNX Runtime may use. By default, all cores.
        providers: Its execution providers. By default, the CPU.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | ModelProto | Model,
        *,
        sample_rate: float | None = None,
        graph: str | os.PathLike[str] | None = None,
        transitions: str | os.PathLike[str] | None = None,
        beam: float | None = None,
        max_active: int | None = None,
        acoustic_scale: float | None = None,
        int8: bool = False,
        threads: int | None = None,
        providers: Sequence[str] | None = None,
    ) -> None:
        check_arguments(Recognizer.__init__, locals())
        if sample_rate is not None and not (RATES.start <= sample_rate < RATES.stop and sample_rate % 1 == 0):
            raise GraftError(
                f"`sample_rate` must be a whole number from {RATES.start:,} to {RATES[-1]:,}, not {sample_rate}"
            )
        folder, mdl = (None if path is None else Path(path) for path in (graph, transitions))
        request = Request(folder, mdl, beam, max_active, acoustic_scale, bool(int8))
        network, decoder = set_up(Path(model) if isinstance(model, str | os.PathLike) else opened(model), request)
        sound = Sound.of(network)
        if sample_rate and not sound:
            raise GraftError("`sample_rate` does not apply: the model takes features, and not sound")
        self._rates = (int(sample_rate or sound.sample_rate), int(sound.sample_rate)) if sound else None
        self.sample_rate = self._rates[0] if self._rates else None
        self._resampler: KaldiResampler | None
        self._stream = OpenStream(network, threads=threads, providers=providers)
        self._pipeline = Pipeline(self._stream, decoder)
        self.reset()

    def accept(self, samples: npt.ArrayLike) -> list[Utterance]:
        """Takes any number of samples, from -1 to 1 at `sample_rate`, and returns the utterances that have ended."""
        if self._resampler:
            samples = self._resampler.resample_chunk(self._stream.checked(samples), last=False)
        return self._pipeline.accept(samples)

    def partial(self) -> Utterance:
        """The words so far of the utterance that has not ended. They may still change."""
        return self._pipeline.partial()

    def finish(self) -> list[Utterance]:
        """Ends the recording, and returns the remaining utterances."""
        resampler, self._resampler = self._resampler, None
        ended = self._pipeline.accept(resampler.resample_chunk(np.zeros(0, np.float32), last=True)) if resampler else []
        return ended + self._pipeline.finish()

    def reset(self) -> None:
        """Starts a new recording."""
        self._resampler = KaldiResampler(*self._rates) if self._rates and len(set(self._rates)) > 1 else None
        self._pipeline.reset()
