"""What `--feed` and `feed=` take, as inputs that can be gone through again and again, one in memory at a time."""

import functools
import heapq
import itertools
import os
import warnings
from collections import Counter
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from onnxgraft.errors import GraftError, GraftWarning
from onnxgraft.feeds.intake import Arrays, Intake, Pieces, Steps
from onnxgraft.feeds.listening import extractor_of
from onnxgraft.feeds.readers import (
    ARRAY,
    ARRAYS,
    SOUND,
    Source,
    at_its_rate,
    labelled,
    may_hear,
    reader_for,
    require_suited,
)
from onnxgraft.feeds.recorded import recorded_in
from onnxgraft.feeds.sample_folders import samples_in
from onnxgraft.feeds.shelf import Shelf
from onnxgraft.model import Model
from onnxgraft.runtime.recording.recorder import evenly

_USUAL_RATE, _MOST_STEPS = 16000, 512

AnyFeed: TypeAlias = Arrays | str | os.PathLike[str] | Iterable[Arrays | str | os.PathLike[str]]


class Feed(NamedTuple):
    """The checked inputs of one run, and of any that follow it with its state. `label` names them in messages."""

    label: str
    steps: Callable[[], Sequence[dict[str, Any]]]
    # Where only some feeds are used, each kind has one: each path that was given, and each kind in a recording.
    kind: Hashable = None
    # For a part of a pipeline: the inputs that are otherwise, once the parts before it are quantised.
    handed_on: Callable[[], dict[str, Any]] = dict

    @classmethod
    def of(cls, label: str, inputs: Callable[[], dict[str, Any]]) -> "Feed":
        """For a single run."""
        return cls(label, lambda: [inputs()])

    def inputs(self) -> dict[str, Any]:
        return self.steps()[0]


class Sampled(NamedTuple):
    """Some feeds, of so many."""

    feeds: list[Feed]
    total: int


def spread(feeds: Iterable[Feed], most: int) -> Sampled:
    """So many at most, in order and from all parts. Only they are ever in memory."""
    counts = Counter[Hashable]()

    def ranked() -> Iterator[tuple[float, float, int, Feed]]:
        for number, feed in enumerate(feeds):
            yield evenly(counts[feed.kind]), evenly(number), number, feed
            counts[feed.kind] += 1

    chosen = sorted(heapq.nsmallest(most, ranked()), key=lambda item: item[2])
    return Sampled([item[3] for item in chosen], counts.total())


class Replay:
    """What a generator gives, for several models to go through. It waits on disk."""

    def __init__(self, items: Iterator[Any]) -> None:
        shelf = Shelf()
        self._reads = [shelf.put(dict(item) if isinstance(item, Mapping) else item) for item in items]

    def __iter__(self) -> Iterator[Any]:
        return (read() for read in self._reads)


def feeds_for(model: Model, feed: AnyFeed, ignoring: Container[str] = ()) -> list[Feed]:
    """Files are read when their turn comes. `ignoring` are arrays for inputs that the model no longer has."""
    feeds = list(_Opener(model, ignoring, may_guess_rate=True).feeds(feed))
    if not feeds:
        raise GraftError("`feed` is empty")
    return feeds


def sampled_feeds(model: Model, feed: AnyFeed, most: int, *, may_guess_rate: bool = False) -> Sampled:
    """Any sound will do to run a model, but one that is fitted to sound of the wrong pitch comes out worse."""
    if not (sampled := spread(_Opener(model, (), may_guess_rate=may_guess_rate).feeds(feed), most)).feeds:
        raise GraftError("`feed` is empty")
    return sampled


class _Opener:
    def __init__(self, model: Model, ignoring: Container[str], *, may_guess_rate: bool) -> None:
        self._intake, self._ignoring, self._may_guess_rate = Intake(model), ignoring, may_guess_rate

    @functools.cached_property
    def _shelf(self) -> Shelf:
        return Shelf()

    @functools.cached_property
    def _hearing(self) -> Intake:
        if (intake := self._intake.once(at_its_rate)).sound or not may_hear(intake) or extractor_of(intake):
            return intake
        message = f"the model does not record its sample rate, so we assume {_USUAL_RATE} Hz"
        warnings.warn(message, GraftWarning, stacklevel=1)
        return Intake(self._intake.model, _USUAL_RATE, may_resample=self._may_guess_rate)

    def feeds(self, feed: AnyFeed) -> Iterator[Feed]:
        if isinstance(feed, bytes) or not isinstance(feed, Iterable | os.PathLike):
            kind = type(feed).__name__
            raise GraftError(f"`feed` takes arrays by input name, a path or an iterable of such, not {kind}")
        is_single = isinstance(feed, Mapping | str | os.PathLike)
        items: Any = [feed] if is_single else feed
        for number, item in enumerate(items, 1):
            label = "the feed" if is_single else f"feed {number}"
            if isinstance(item, str | os.PathLike):
                yield from (feed._replace(kind=(number, feed.kind)) for feed in self._at(Path(item)))
            elif isinstance(item, Mapping):
                # A generator can be read only once, so what it gives waits on disk.
                read = functools.partial(dict, item) if isinstance(items, Sequence) else self._shelf.put(dict(item))
                yield self._feed(self._intake, Source(label, functools.partial(labelled, label, read)))
            else:
                raise GraftError(f"{label} is {type(item).__name__}, and not arrays by input name")

    def _at(self, path: Path) -> Iterator[Feed]:
        if not os.path.exists(path):  # noqa: PTH110 (`Path.exists` raises for a name that is too long)
            hint = "; to feed sentences, put them in a .txt file" * (" " in path.name and not path.suffix)
            raise GraftError(f"{path!s:.300}: there is no such file or folder{hint}")
        if recorded := recorded_in(path, self._intake.model):
            yield from (self._feed(self._intake, source, is_slow=True) for source in recorded)
            return
        for file in samples_in(self._intake, path) if path.is_dir() else [path]:
            reader = reader_for(self._intake, file)
            # Under another suffix it may be one of Kaldi's matrices.
            may_be_matrix = reader is SOUND and file.suffix.lower() not in SOUND.suffixes
            if not (may_be_matrix and ARRAY.suits(self._intake)):
                require_suited(self._intake, reader, str(file))
            intake = self._hearing if reader is SOUND else self._intake
            for source in reader.sources(intake, str(file), False):
                yield self._feed(intake, source, is_slow=reader not in (ARRAYS, ARRAY))

    def _feed(self, intake: Intake, source: Source, *, is_slow: bool = False) -> Feed:
        """What `is_slow` to read is read once, and then waits on disk."""

        def checked(step: Arrays | Pieces) -> dict[str, Any]:
            if isinstance(step, Mapping):
                step = {name: data for name, data in step.items() if name not in self._ignoring}
            return intake.checked(step)

        def steps() -> list[dict[str, Any]]:
            with source.open() as sample:
                given = itertools.islice(sample.steps, _MOST_STEPS) if isinstance(sample, Steps) else [sample]
                return list(map(checked, given))

        @functools.cache
        def shelved() -> Callable[[], list[dict[str, Any]]]:
            return self._shelf.put(steps())

        def from_shelf() -> list[dict[str, Any]]:
            return shelved()()

        return Feed(source.label, from_shelf if is_slow else steps, source.kind)
