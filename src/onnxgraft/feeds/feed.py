"""What `--feed` and `feed=` take, as inputs that can be gone through again and again, one in memory at a time."""

import functools
import os
import warnings
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from onnxgraft.errors import GraftError, GraftWarning, about
from onnxgraft.feeds.intake import Arrays, Intake, Sample
from onnxgraft.feeds.readers import SOUND, files_in, reader_for
from onnxgraft.feeds.shelf import Shelf
from onnxgraft.interface.inputs import may_be_waveform
from onnxgraft.model import Model

_USUAL_RATE = 16000

AnyFeed: TypeAlias = Arrays | str | os.PathLike[str] | Iterable[Arrays | str | os.PathLike[str]]


class Feed(NamedTuple):
    """The checked inputs of one run. `label` names them in messages."""

    label: str
    inputs: Callable[[], dict[str, Any]]


def feeds_for(model: Model, feed: AnyFeed, ignoring: Container[str] = ()) -> list[Feed]:
    """Files are read when their turn comes. `ignoring` are arrays for inputs that the model no longer has."""
    if isinstance(feed, bytes) or not isinstance(feed, Iterable | os.PathLike):
        raise GraftError(f"`feed` takes arrays by input name, a path or an iterable of such, not {type(feed).__name__}")
    sources = list(_sources(feed))
    if not sources:
        raise GraftError("`feed` is empty")
    intake = _intake(model, has_sound=any(read is None and reader_for(name) is SOUND for name, read in sources))

    def checked(sample: Sample) -> dict[str, Any]:
        if isinstance(sample, Mapping):
            sample = {name: data for name, data in sample.items() if name not in ignoring}
        return intake.checked(sample)

    def inputs(label: str, read: Callable[[], Arrays] | None) -> dict[str, Any]:
        with about(label):
            if read:
                return checked(read())
            _require_reader(intake, label)
        with reader_for(label).open(intake, label, False) as sample:
            return checked(sample)

    return [Feed(label, functools.partial(inputs, label, read)) for label, read in sources]


def _sources(feed: AnyFeed) -> Iterator[tuple[str, Callable[[], Arrays] | None]]:
    """The label of each, and how to get its arrays; or its path, and None."""
    is_single = isinstance(feed, Mapping | str | os.PathLike)
    items: Any = [feed] if is_single else feed
    # A generator can be read only once, so what it gives waits on disk.
    shelf = None if isinstance(items, Sequence) else Shelf()
    for number, item in enumerate(items, 1):
        label = "the feed" if is_single else f"feed {number}"
        if isinstance(item, str | os.PathLike):
            yield from ((str(file), None) for file in files_in(Path(item)))
        elif isinstance(item, Mapping):
            yield label, shelf.put(dict(item)) if shelf else functools.partial(dict, item)
        else:
            raise GraftError(f"{label} is {type(item).__name__}, and not arrays by input name")


def _intake(model: Model, *, has_sound: bool) -> Intake:
    intake = Intake(model)
    match intake.inputs:
        case [value] if has_sound and not intake.sound and value.dtype and value.dtype.is_float:
            if may_be_waveform(value):
                message = f"the model does not record its sample rate, so it gets sound at {_USUAL_RATE} Hz"
                warnings.warn(message, GraftWarning, stacklevel=1)
                return Intake(model, _USUAL_RATE)
    return intake


def _require_reader(intake: Intake, path: str) -> None:
    reader = reader_for(path)
    is_unheard = Path(path).suffix.lower() in SOUND.suffixes and not intake.takes_waveform
    if is_unheard or not (reader.by_name or len(intake.inputs) == 1):
        listed = ", ".join(f"{value.name!r} ({value.known})" for value in intake.inputs)
        kind = "sound" if reader is SOUND else "one array"
        raise GraftError(f"this is {kind}, but the model takes {listed or 'nothing'}: give an .npz file")
