"""One reader for each kind of file. Every command that takes inputs opens them here."""

import contextlib
import functools
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from onnxgraft.errors import GraftError, about
from onnxgraft.feeds import tables
from onnxgraft.feeds.arrays import read_npy, read_npz
from onnxgraft.feeds.intake import Intake, Sample
from onnxgraft.feeds.listening import Listener, extractor_of, rate_beside, state_of
from onnxgraft.feeds.pictures import Viewer, picture_input
from onnxgraft.feeds.text import Tokenizer, texts_in
from onnxgraft.interface.inputs import may_be_waveform
from onnxgraft.interface.tokens import ids_input

_LEAST_PIECE = 128

Opened = contextlib.AbstractContextManager[Sample]


class Source(NamedTuple):
    """One sample. It is read when it is opened, and errors in that block begin with its label."""

    label: str
    open: Callable[[], Opened]
    kind: str = ""


class Reader(NamedTuple):
    """`sources` takes the intake, the path, and whether that may be a command."""

    kind: str
    suffixes: tuple[str, ...]
    sources: Callable[[Intake, str, bool], Iterator[Source]]
    # Whether a model can take such a file.
    suits: Callable[[Intake], object]
    # Whether its samples name the inputs. Otherwise they are for the first.
    by_name: Callable[[Intake], object] = lambda _: True


@contextlib.contextmanager
def labelled(label: str, read: Callable[[], Sample]) -> Iterator[Sample]:
    with about(label):
        yield read()


def _named_arrays(_: Intake, path: str, __: bool) -> Iterator[Source]:
    yield Source(path, lambda: labelled(path, read_npz(path).copy))


def _one_array(intake: Intake, path: str, _: bool) -> Iterator[Source]:
    yield Source(path, lambda: labelled(path, functools.partial(intake.of_array, read_npy(path))))


def _sound_or_matrix(intake: Intake, path: str, allow_pipes: bool) -> Iterator[Source]:
    @contextlib.contextmanager
    def opened() -> Iterator[Sample]:
        with tables.content_of(path, allow_pipes) as content:
            yield sample_of(intake, content)

    yield Source(path, opened)


def sample_of(intake: Intake, content: tables.Content) -> Sample:
    if isinstance(content, np.ndarray):
        return intake.of_content(content)
    hearing = intake.once(at_its_rate)
    return hearing.once(Listener).steps(content) if hearing.once(_needs_a_listener) else hearing.of_content(content)


def at_its_rate(intake: Intake) -> Intake:
    """For sound. A rate beside the model says nothing of arrays, and may be meant for another model."""
    rate = rate_beside(intake.model) if may_hear(intake) and not intake.sound else None
    return Intake(intake.model, rate, intake.channel) if rate else intake


def _needs_a_listener(intake: Intake) -> bool:
    return bool(extractor_of(intake) or (intake.takes_waveform and state_of(intake)))


def may_hear(intake: Intake) -> bool:
    """Whether its first input could be sound, and the others could be filled."""
    first = intake.inputs[0] if intake.inputs else None
    if not (first and first.dtype and first.dtype.is_float and may_be_waveform(first)):
        return False
    # Sound would be cut into pieces of any length, and a frame of features looks like one.
    length = (first.shape or (None,))[-1]
    is_piece = not isinstance(length, int) or (length >= _LEAST_PIECE and length % 4 == 0)
    is_sound = bool(intake.sound) or (is_piece and not re.search("mag|spec|mel|feat|fbank", first.name.lower()))
    return len(intake.inputs) == 1 or (is_sound and bool(state_of(intake)))


def _pictures(intake: Intake, path: str, _: bool) -> Iterator[Source]:
    yield Source(path, functools.partial(labelled, path, lambda: intake.once(_viewer).inputs(path)))


def _viewer(intake: Intake) -> Viewer:
    return Viewer(intake.model)


def _texts(intake: Intake, path: str, _: bool) -> Iterator[Source]:
    with about(path):
        tokenizer = intake.once(_tokenizer)
    for number, text in texts_in(Path(path)):
        label = f"{path}, line {number}"
        yield Source(label, functools.partial(labelled, label, functools.partial(tokenizer.inputs, text)))


def _tokenizer(intake: Intake) -> Tokenizer:
    return Tokenizer(intake.model)


ARRAYS = Reader("arrays by name", (".npz",), _named_arrays, lambda _: True)
ARRAY = Reader("one array", (".npy",), _one_array, lambda intake: len(intake.inputs) == 1, lambda _: False)
SOUND = Reader(
    "sound",
    (".wav", ".flac", ".ogg", ".opus", ".mp3", ".m4a", ".aac", ".mp4", ".webm", ".aif", ".aiff", ".sph", ".amr"),
    _sound_or_matrix,
    lambda intake: intake.once(_needs_a_listener) or may_hear(intake),
    lambda intake: intake.once(_needs_a_listener) or (may_hear(intake) and len(intake.inputs) > 1),
)
PICTURE = Reader(
    "a picture",
    (".jpg", ".jpeg", ".jfif", ".png", ".webp", ".avif", ".gif", ".bmp", ".tif", ".tiff", ".ppm", ".pgm", ".heic"),
    _pictures,
    lambda intake: picture_input(intake.model),
)
TEXT = Reader("text", (".txt",), _texts, lambda intake: ids_input(intake.model))
READERS = (ARRAYS, ARRAY, SOUND, PICTURE, TEXT)


def reader_for(intake: Intake, path: str | Path) -> Reader:
    """A file with another suffix may be sound all the same, or one of Kaldi's matrices: its first bytes tell."""
    reader = next((reader for reader in READERS if Path(path).suffix.lower() in reader.suffixes), SOUND)
    return SOUND if reader is TEXT and not intake.once(TEXT.suits) and _is_kaldi_text(Path(path)) else reader


def _is_kaldi_text(path: Path) -> bool:
    with contextlib.suppress(OSError), path.open("rb") as file:
        return file.read(64).lstrip().startswith((b"[", b"\0B"))
    return True


def require_suited(intake: Intake, reader: Reader, path: str) -> None:
    if not intake.once(reader.suits):
        listed = [f"{value.name!r} ({value.known})" for value in intake.inputs]
        takes = ", ".join(listed[:4] + ["..."] * (len(listed) > 4)) or "nothing"
        if Path(path).suffix.lower() not in reader.suffixes:
            known = "text is .txt, and arrays are .npz or .npy"
            raise GraftError(f"{path}: we do not know this kind of file for a model that takes {takes}; {known}")
        features = "put the model's preprocessor_config.json beside it, " * (reader is SOUND)
        advice = f"{features}give an .npz file, or use `onnxgraft record`"
        raise GraftError(f"{path}: this is {reader.kind}, but the model takes {takes}: {advice}")


def sources_in_file(
    intake: Intake, path: str, *, has_ivector: bool = False, allow_pipes: bool = False
) -> Iterator[Source]:
    if tables.Specifier.parse(path):
        raise GraftError(f"{path} is a table, with a result for each key: use the command `onnxgraft run`")
    if (reader := reader_for(intake, path)) in (PICTURE, TEXT):
        require_suited(intake, reader, path)
    intake.require_inputs(by_name=bool(reader.by_name(intake)), has_ivectors=has_ivector)
    return reader.sources(intake, path, allow_pipes)
