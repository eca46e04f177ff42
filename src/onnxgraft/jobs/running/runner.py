"""Running a model on one input: an utterance, or arrays by name."""

import itertools
from collections.abc import Container, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from onnxgraft.errors import GraftError
from onnxgraft.feeds.intake import Intake, Pieces, Sample, Steps
from onnxgraft.feeds.readers import Source, sources_in_file
from onnxgraft.feeds.recorded import recorded_in
from onnxgraft.feeds.sample_folders import samples_in
from onnxgraft.feeds.sound import Channel
from onnxgraft.interface.inputs import KALDI_KEY, LENGTHS, lengths_output
from onnxgraft.interface.state import pairs_of_state, with_carried
from onnxgraft.ir import Array
from onnxgraft.jobs.running.results import Result, joined
from onnxgraft.model import Model
from onnxgraft.runtime.recording.recorder import MOST_STEPS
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
        """Of a file or a folder with several samples, the results are joined."""

        def results() -> Iterator[Result]:
            for source in self._sources(path, ivector is not None, allow_pipes):
                with source.open() as sample:
                    yield self.result(sample, ivector)

        return joined(results())

    def _sources(self, path: str, has_ivector: bool, allow_pipes: bool) -> Iterable[Source]:
        if not Path(path).is_dir():
            return sources_in_file(self.intake, path, has_ivector=has_ivector, allow_pipes=allow_pipes)
        if recorded := recorded_in(Path(path), self.model):
            return recorded
        files = samples_in(self.intake, Path(path))
        return (source for file in files for source in self._sources(str(file), has_ivector, False))

    def result(self, sample: Sample, ivector: Array | None = None) -> Result:
        if isinstance(sample, Steps):
            return joined(self._stepped(sample))
        is_single = False
        if isinstance(sample, Pieces):
            sample = Pieces([whole := np.concatenate(list(sample.pieces))])
            is_single = (shape := self.intake.inputs[0].shape) is None or len(shape) > whole.ndim
        outputs = self._outputs(self.intake.checked(sample, ivector))
        is_padded = not isinstance(sample, Pieces) and LENGTHS in sample
        # The lengths of the results say nothing where no item is padded.
        if self.intake.lengths and not is_padded and (counts := lengths_output(self.model)):
            del outputs[counts.name]
        return Result.of(outputs, is_single)

    def _stepped(self, sample: Steps) -> Iterator[Result]:
        """Where there are several steps, the state is left out."""
        given, steps = map(self.intake.checked, sample.steps), list[dict[str, Any]]()
        first_two = list(itertools.islice(given, 2))
        state = pairs_of_state(self.model) if len(first_two) > 1 else {}
        for inputs in itertools.chain(first_two, given):
            steps.append(outputs := self._outputs(with_carried(inputs, steps)))
            if len(steps) > MOST_STEPS:  # nothing is carried further than a recording reaches
                steps[-1 - MOST_STEPS] = {}
            yield Result.of({name: x for name, x in outputs.items() if name not in state}, False)

    def _outputs(self, inputs: dict[str, Any]) -> dict[str, Any]:
        try:
            return self._session.run_interruptibly(inputs)
        except OutOfMemoryError as error:
            advice = "convert it with --streaming" if KALDI_KEY in self.model.metadata else "cut the input up"
            raise GraftError(f"{error}; for long sound, {advice}") if self.intake.sound else error from None
