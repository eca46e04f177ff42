"""From live sound to words."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy.typing as npt
from onnx import ModelProto

from onnxgraft.errors.arguments import check_arguments
from onnxgraft.kaldi.decoding.pipeline import Pipeline
from onnxgraft.kaldi.decoding.setup import Request, set_up
from onnxgraft.kaldi.decoding.utterances import Utterance
from onnxgraft.model import Model
from onnxgraft.runtime.stream import Stream
from onnxgraft.working_copies import opened


class Recognizer:
    """Gives the words of one recording, as it arrives. Recognisers of the same files share one loaded graph.

    Args:
        model: A Vosk folder; or a network converted with `streaming=True`, with `graph` and `transitions`.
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
        folder, mdl = (None if path is None else Path(path) for path in (graph, transitions))
        request = Request(folder, mdl, beam, max_active, acoustic_scale, bool(int8))
        network, decoder = set_up(Path(model) if isinstance(model, str | os.PathLike) else opened(model), request)
        self._pipeline = Pipeline(Stream(network, threads=threads, providers=providers), decoder)

    def accept(self, samples: npt.ArrayLike) -> list[Utterance]:
        """Takes any number of samples, from -1 to 1 at the model's rate, and returns the utterances that have ended."""
        return self._pipeline.accept(samples)

    def partial(self) -> Utterance:
        """The words so far of the utterance that has not ended. They may still change."""
        return self._pipeline.partial()

    def finish(self) -> list[Utterance]:
        """Ends the recording, and returns the remaining utterances."""
        return self._pipeline.finish()

    def reset(self) -> None:
        """Starts a new recording."""
        self._pipeline.reset()
