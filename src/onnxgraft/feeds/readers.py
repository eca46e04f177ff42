"""One reader for each kind of file. Every command that takes inputs opens them here."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from onnxgraft.errors import GraftError, about
from onnxgraft.feeds import tables
from onnxgraft.feeds.arrays import read_npy, read_npz
from onnxgraft.feeds.intake import Intake, Sample

Opened = contextlib.AbstractContextManager[Sample]


class Reader(NamedTuple):
    """`open` takes the intake, the path, and whether that may be a command. Errors in its block name the file."""

    suffixes: tuple[str, ...]
    open: Callable[[Intake, str, bool], Opened]
    # Whether the file names the inputs. Otherwise it is for the first.
    by_name: bool = False


@contextlib.contextmanager
def _named_arrays(_: Intake, path: str, __: bool) -> Iterator[Sample]:
    arrays = read_npz(path)
    with about(path):
        yield arrays


@contextlib.contextmanager
def _one_array(intake: Intake, path: str, _: bool) -> Iterator[Sample]:
    array = read_npy(path)
    with about(path):
        yield intake.of_array(array)


@contextlib.contextmanager
def _sound_or_matrix(intake: Intake, path: str, allow_pipes: bool) -> Iterator[Sample]:
    with tables.content_of(path, allow_pipes) as content:
        yield intake.of_content(content)


SOUND = Reader((".wav", ".flac", ".ogg", ".opus", ".mp3", ".m4a", ".aac", ".mp4", ".webm"), _sound_or_matrix)
READERS = (Reader((".npz",), _named_arrays, by_name=True), Reader((".npy",), _one_array), SOUND)


def reader_for(path: str | Path) -> Reader:
    """A file with another suffix may be sound all the same, or one of Kaldi's matrices: its first bytes tell."""
    return next((reader for reader in READERS if Path(path).suffix.lower() in reader.suffixes), SOUND)


def open_sample(intake: Intake, path: str, *, has_ivector: bool = False, allow_pipes: bool = False) -> Opened:
    if tables.Specifier.parse(path):
        raise GraftError(f"{path} is a table, with a result for each key: use the command `onnxgraft run`")
    reader = reader_for(path)
    intake.require_inputs(by_name=reader.by_name, has_ivectors=has_ivector)
    return reader.open(intake, path, allow_pipes)


def files_in(path: Path) -> list[Path]:
    """A file itself, or those of a folder that have a reader."""
    if not path.exists():
        raise GraftError(f"{path}: there is no such file or folder")
    if not path.is_dir():
        return [path]
    suffixes = [suffix for reader in READERS for suffix in reader.suffixes]
    files = [file for file in sorted(path.iterdir()) if file.suffix.lower() in suffixes and file.name[0] != "."]
    if not files:
        raise GraftError(f"{path}: the folder has no .npz files, .npy files or sound files")
    # Arrays beside files that hold whole feeds are something else, such as labels.
    return [file for file in files if file.suffix.lower() != ".npy"] or files
