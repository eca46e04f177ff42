"""Running a streaming model as if it took whole utterances."""

import contextlib
import tempfile
from collections.abc import Container, Iterator
from typing import IO

import numpy as np

from onnxgraft.errors import GraftError
from onnxgraft.feeds.intake import Intake, Pieces, Sample, Steps
from onnxgraft.interface.inputs import IVECTOR
from onnxgraft.interface.streaming import METADATA_KEY, Description
from onnxgraft.io.temporary import keeping
from onnxgraft.ir import Array
from onnxgraft.jobs.running.results import Blocks, Result
from onnxgraft.jobs.running.runner import Runner, Settings
from onnxgraft.model import Model
from onnxgraft.runtime.stream import OpenStream

_BLOCK_BYTES = 2**22

# Its pieces, which are checked as they come, and its i-vector.
Utterance = tuple[Iterator[Array], Array | None]


def runner_for(model: Model, settings: Settings) -> Runner:
    return (StreamRunner if METADATA_KEY in model.metadata else Runner)(model, settings)


def utterances_in(intake: Intake, sample: Sample, ivector: Array | None) -> list[Utterance]:
    """One, or the items of a batch."""
    if isinstance(sample, Steps):
        raise GraftError("these are the steps of a program; give the sound itself")
    if isinstance(sample, Pieces):
        is_batch_of_one = ivector is not None and len(ivector) == 1 < ivector.ndim
        return [(intake.checked_pieces(sample), ivector[0] if ivector is not None and is_batch_of_one else ivector)]
    inputs = intake.checked(sample, ivector)
    batch = inputs[intake.inputs[0].name]
    ivectors = inputs.get(IVECTOR, [None] * len(batch))
    if not 0 < len(batch) == len(ivectors):
        raise GraftError(f"the batch must have an utterance or more, each with one i-vector, not {len(batch)}")
    return [(iter([item]), vector) for item, vector in zip(batch, ivectors, strict=True)]


class StreamRunner(Runner):
    """Neither the sound nor its scores are ever in memory as a whole."""

    def _load(self, settings: Settings) -> Container[str]:
        about = Description.of(self.model)
        self.stream = OpenStream(self.model, threads=settings.threads, providers=settings.providers)
        self._output = about.output
        return {about.final, *(pair.input for pair in about.state)}

    def result(self, sample: Sample, ivector: Array | None = None) -> Result:
        scores = self._spooled(utterances_in(self.intake, sample, ivector))
        return Result({self._output: scores}, single=isinstance(sample, Pieces))

    def _spooled(self, batch: list[Utterance]) -> Blocks:
        """The scores wait in a temporary file, since every format begins with their number."""
        file, rows, dim = tempfile.SpooledTemporaryFile(_BLOCK_BYTES), 0, 0  # noqa: SIM115
        try:
            for scores in (scores for utterance in batch for scores in self._scores(*utterance)):
                with keeping("the scores"):
                    file.write(scores.tobytes())
                    file.flush()
                rows, dim = rows + len(scores), scores.shape[1]
        except BaseException:
            with contextlib.suppress(OSError):
                file.close()
            raise
        return Blocks((len(batch), rows // len(batch), dim), np.dtype(np.float32), _rows_in(file, dim))

    def _scores(self, pieces: Iterator[Array], ivector: Array | None) -> Iterator[Array]:
        self.stream.reset()
        yield from (self.stream.accept(piece, ivector) for piece in pieces)
        yield self.stream.finish()


def _rows_in(file: IO[bytes], dim: int) -> Iterator[Array]:
    with file:
        file.seek(0)
        row_bytes = 4 * dim or 1
        while data := file.read(row_bytes * (_BLOCK_BYTES // row_bytes + 1)):
            yield np.frombuffer(data, np.float32).reshape(-1, dim)
