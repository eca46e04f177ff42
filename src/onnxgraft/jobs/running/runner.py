"""Running a model on one input: an utterance, or arrays by name."""

from collections.abc import Container, Sequence
from typing import Any, NamedTuple

import numpy as np

from onnxgraft.errors import GraftError
from onnxgraft.feeds.intake import Intake, Pieces, Sample
from onnxgraft.feeds.readers import open_sample
from onnxgraft.feeds.sound import Channel
from onnxgraft.interface.inputs import KALDI_KEY, LENGTHS, lengths_output
from onnxgraft.ir import Array
from onnxgraft.jobs.running.results import Blocks, Result
from onnxgraft.model import Model
from onnxgraft.runtime.session import OutOfMemoryError, Session


class Settings(NamedTuple):
    """As `onnxgraft.run` describes them."""

    sample_rate: int | None = None
    channel: Channel = None
    threads: int | None = None
    providers: Sequence[str] | None = None


class Runner:
    """Runs a model on whole utterances."""

    def __init__(self, model: Model, settings: Settings) -> None:
        self.model = model
        self.intake = Intake(model, settings.sample_rate, settings.channel, self._load(settings))

    def _load(self, settings: Settings) -> Container[str]:
        """Returns the inputs that we fill ourselves."""
        self._session = Session(self.model, optimized=True, threads=settings.threads, providers=settings.providers)
        return ()

    def file(self, path: str, ivector: Array | None = None, *, allow_pipes: bool = False) -> Result:
        with open_sample(self.intake, path, has_ivector=ivector is not None, allow_pipes=allow_pipes) as sample:
            return self.result(sample, ivector)

    def result(self, sample: Sample, ivector: Array | None = None) -> Result:
        is_single = False
        if isinstance(sample, Pieces):
            sample = Pieces([whole := np.concatenate(list(sample.pieces))])
            is_single = (shape := self.intake.inputs[0].shape) is None or len(shape) > whole.ndim
        outputs = self._outputs(self.intake.checked(sample, ivector))
        is_padded = not isinstance(sample, Pieces) and LENGTHS in sample
        # The lengths of the results say nothing where no item is padded.
        if self.intake.lengths and not is_padded and (counts := lengths_output(self.model)):
            del outputs[counts.name]
        tensors = {name: Blocks.of(data) for name, data in outputs.items() if isinstance(data, np.ndarray)}
        return Result(tensors, is_single, tuple(item for item in outputs.items() if item[0] not in tensors))

    def _outputs(self, inputs: dict[str, Any]) -> dict[str, Any]:
        try:
            return self._session.run_interruptibly(inputs)
        except OutOfMemoryError as error:
            advice = "convert it with --streaming" if KALDI_KEY in self.model.metadata else "cut the input up"
            raise GraftError(f"{error}; for long sound, {advice}") if self.intake.sound else error from None
