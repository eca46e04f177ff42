"""The words of recordings in files and tables."""

import functools
import io
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from onnxgraft.errors import GraftError
from onnxgraft.feeds import tables
from onnxgraft.feeds.intake import Pieces, Sample
from onnxgraft.feeds.ivectors import Ivectors
from onnxgraft.feeds.readers import SOUND, reader_for, sources_in_file
from onnxgraft.feeds.sound import MIXED
from onnxgraft.ir import Array
from onnxgraft.jobs.running.runner import Runner, Settings
from onnxgraft.jobs.running.streaming import StreamRunner, runner_for, utterances_in
from onnxgraft.kaldi.decoding.loading import Say
from onnxgraft.kaldi.decoding.pipeline import Pipeline
from onnxgraft.kaldi.decoding.setup import Request, set_up
from onnxgraft.kaldi.decoding.utterances import Utterance

# Is told which share of a file has been read.
Progress = Callable[[float], None]


class Recording(NamedTuple):
    """`utterances` gives them as they end."""

    key: str
    utterances: Callable[[Progress], Iterator[Utterance]]


class _WholeScorer:
    """For a network that does not stream: the pieces wait for the end."""

    def __init__(self, runner: Runner) -> None:
        self._runner, self.state = runner, dict[str, Array]()
        self.reset()

    def reset(self) -> None:
        self._pieces: list[Array] = []
        self._ivector: Array | None = None

    def by_chunk(self, piece: npt.ArrayLike, ivector: npt.ArrayLike | None) -> Iterable[Array]:
        self._pieces.append(np.asarray(piece))
        self._ivector = None if ivector is None else np.asarray(ivector)
        return ()

    def finish(self) -> Array:
        scores = next(iter(self._runner.result(Pieces(self._pieces), self._ivector).arrays().values()))
        if np.ndim(scores) != 3:
            raise GraftError(f"the model gives {list(np.shape(scores))}, and not the frames of one utterance")
        return np.asarray(scores[0], np.float32)


class Transcriber:
    def __init__(self, model: Path, request: Request, settings: Settings, say: Say) -> None:
        network, decoder = set_up(model, request, say)
        runner = runner_for(network, settings._replace(channel=MIXED) if settings.channel is None else settings)
        self._intake, self.vocabulary = runner.intake, decoder.vocabulary
        self._pipeline = Pipeline(runner.stream if isinstance(runner, StreamRunner) else _WholeScorer(runner), decoder)

    def recordings(
        self,
        sources: Iterable[str],
        ivectors: Ivectors,
        allow_pipes: bool,
        through: Callable[[Iterator[tables.Entry]], Iterator[tables.Entry]],
    ) -> Iterator[Recording]:
        """The entries of a table pass `through` a function, which may count them."""
        for source in sources:
            key = tables.key_of(source)
            if table := tables.Specifier.parse(source):
                entries: Iterable[tables.Entry] = through(tables.entries(table, allow_pipes))
            elif reader_for(self._intake, source) is SOUND:
                entries = [tables.Entry(key, functools.partial(tables.content_of, source, allow_pipes))]
            else:
                yield Recording(key, functools.partial(self._of_arrays, source, ivectors))
                continue
            yield from (Recording(entry.key, functools.partial(self._of_entry, entry, ivectors)) for entry in entries)

    def _of_arrays(self, path: str, ivectors: Ivectors, _: Progress) -> Iterator[Utterance]:
        ivector = ivectors.of(tables.key_of(path))
        for source in sources_in_file(self._intake, path, has_ivector=ivector is not None):
            with source.open() as sample:
                yield from self._heard(sample, ivector, lambda: None)

    def _of_entry(self, entry: tables.Entry, ivectors: Ivectors, progress: Progress) -> Iterator[Utterance]:
        ivector = ivectors.of(entry.key)
        self._intake.require_inputs(by_name=False, has_ivectors=ivector is not None)
        with entry.open() as content:

            def report() -> None:
                if isinstance(content, io.BufferedReader | io.BufferedRandom) and content.seekable():
                    progress(content.tell() / max(os.fstat(content.fileno()).st_size, 1))

            yield from self._heard(self._intake.of_content(content), ivector, report)

    def _heard(self, sample: Sample, ivector: Array | None, report: Callable[[], None]) -> Iterator[Utterance]:
        (pieces, ivector), *others = utterances_in(self._intake, sample, ivector)
        if others:
            raise GraftError(f"this is a batch of {1 + len(others)}, and not one recording")
        self._pipeline.reset()
        for piece in pieces:
            yield from self._pipeline.accept(piece, ivector)
            report()
        yield from self._pipeline.finish()
