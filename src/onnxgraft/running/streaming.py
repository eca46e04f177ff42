"""Running a streaming model as if it took whole utterances."""

import tempfile
from collections.abc import Iterable, Iterator
from typing import IO, Any

import numpy as np

from onnxgraft.errors import GraftError
from onnxgraft.ir import Array
from onnxgraft.kaldi.state import METADATA_KEY, Description
from onnxgraft.kaldi.stream import Stream
from onnxgraft.model import Model
from onnxgraft.running import tables
from onnxgraft.running.results import Blocks, Result
from onnxgraft.running.runner import IVECTOR, Runner, Settings
from onnxgraft.runtime.feeds import require_fit

_BLOCK_BYTES = 2**22

# An utterance in pieces, and its i-vector.
_Utterance = tuple[Iterable[Array], Array | None]


def runner_for(model: Model, settings: Settings) -> Runner:
    return (StreamRunner if METADATA_KEY in model.metadata else Runner)(model, settings)


class StreamRunner(Runner):
    """Neither the sound nor its scores are ever in memory as a whole."""

    def _load(self) -> None:
        about = Description.of(self.model)
        self._stream = Stream(self.model, threads=self.settings.threads, providers=self.settings.providers)
        self._output = about.output
        driven = {about.final, *(pair.input for pair in about.state)}
        self.inputs = [value for value in self.inputs if value.name not in driven]

    def rows(self, content: tables.Content, ivector: Array | None) -> Iterator[Array]:
        return self._scores(self._pieces(self._as_rows(content)), ivector)

    def _run_pieces(self, pieces: Iterable[Array], ivector: Array | None) -> Result:
        return Result({self._output: self._spooled([(pieces, ivector)])}, single=True)

    def _compute(self, feed: dict[str, Any]) -> Result:
        if sorted(feed) != (names := sorted(value.name for value in self.inputs)):
            raise GraftError(f"the model takes the arrays {names}, not {sorted(feed)}")
        feed = {name: np.asarray(data) for name, data in feed.items()}
        for value in self.inputs:
            require_fit(feed[value.name], value)
        batch = feed[self.inputs[0].name]
        ivectors = feed[IVECTOR] if IVECTOR in feed else [None] * len(batch)
        if not 0 < len(batch) == len(ivectors):
            raise GraftError(f"the batch must have an utterance or more, each with one i-vector, not {len(batch)}")
        scores = self._spooled([([item], ivector) for item, ivector in zip(batch, ivectors, strict=True)])
        return Result({self._output: scores}, single=False)

    def _spooled(self, batch: list[_Utterance]) -> Blocks:
        """The scores wait in a temporary file, since every format begins with their number."""
        file, rows, dim = tempfile.SpooledTemporaryFile(_BLOCK_BYTES), 0, 0  # noqa: SIM115
        try:
            for scores in (scores for utterance in batch for scores in self._scores(*utterance)):
                file.write(scores.tobytes())
                rows, dim = rows + len(scores), scores.shape[1]
        except BaseException:
            file.close()
            raise
        return Blocks((len(batch), rows // len(batch), dim), np.dtype(np.float32), _rows_in(file, dim))

    def _scores(self, pieces: Iterable[Array], ivector: Array | None) -> Iterator[Array]:
        if ivector is not None and len(ivector) == 1 < ivector.ndim:
            ivector = ivector[0]
        self._stream.reset()
        samples = 0
        for piece in pieces:
            require_fit(piece[None], self.inputs[0])
            samples += len(piece)
            yield self._stream.accept(piece, ivector)
        if self._takes_waveform:
            self._require_sound(np.dtype(np.float32), samples)
        yield self._stream.finish()


def _rows_in(file: IO[bytes], dim: int) -> Iterator[Array]:
    with file:
        file.seek(0)
        row_bytes = 4 * dim or 1
        while data := file.read(row_bytes * (_BLOCK_BYTES // row_bytes + 1)):
            yield np.frombuffer(data, np.float32).reshape(-1, dim)
