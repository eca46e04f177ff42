"""Reading Kaldi's tables: archives (`ark:`) and lists of where each entry lies (`scp:`)."""

import codecs
import contextlib
import functools
import io
import os
import re
import struct
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from onnxgraft.errors import GraftError
from onnxgraft.feeds.containers import UNKNOWN_SIZE
from onnxgraft.io.kaldi import Reader, quoted
from onnxgraft.io.signatures import HEAD_BYTES, SOUND, describe_lookalike
from onnxgraft.io.temporary import keeping
from onnxgraft.ir import Array

_SPECIFIER = re.compile(r"((?:[a-z]+,)*(?:ark|scp)(?:,[a-z]+)*):(.*)", re.DOTALL)
_PLACE = re.compile(r"(.+?)(?::(\d{1,18}))?(?:\[(\d{1,9}:\d{1,9}|:)(?:,(\d{1,9}:\d{1,9}|:))?\])?", re.DOTALL)
_LONGEST_KEY, _LONGEST_LINE = 1024, 2**20
# For each kind of binary array: the layout of its header, and its bytes per element.
_BINARY = {
    b"FV": ("<xi", 4),
    b"DV": ("<xi", 8),
    b"FM": ("<xixi", 4),
    b"DM": ("<xixi", 8),
    b"CM": ("<8xii", 1),
    b"CM2": ("<8xii", 2),
    b"CM3": ("<8xii", 1),
}

# An array, or a sound file.
Content = Array | IO[bytes]


class Specifier(NamedTuple):
    """Such as `ark,t:scores.txt`. A path that ends in .ark or .scp needs no prefix."""

    flags: list[str]
    place: str

    @classmethod
    def parse(cls, text: str) -> "Specifier | None":
        if match := _SPECIFIER.fullmatch(text):
            return cls(match[1].split(","), match[2].strip())
        suffix = Path(text).suffix.lower()
        return cls([suffix[1:]], text) if suffix in (".ark", ".scp") else None


class Entry(NamedTuple):
    """What is wrong with an entry comes out when it is opened, so that the next can still be read."""

    key: str
    open: Callable[[], contextlib.AbstractContextManager[Content]]


def key_of(source: str) -> str:
    """That of a single file."""
    return "_".join(Path(source).stem.split()) or "-"


def entries(table: Specifier, allow_pipes: bool) -> Iterator[Entry]:
    with _opened(table.place, allow_pipes) as file:
        yield from _listed(file, allow_pipes) if "scp" in table.flags else _archived(file)


def files_behind(source: str) -> Iterator[Path]:
    """The file that an input names, and for a list also those in it."""
    table = Specifier.parse(source)
    yield (path := Path(table.place if table else source))
    if table and "scp" in table.flags and path.is_file():
        with _opened(table.place, allow_pipes=False) as file:
            places = (_PLACE.fullmatch(place) for _, place in _lines(file))
            yield from map(Path, dict.fromkeys(place[1] for place in places if place))


@contextlib.contextmanager
def _opened(place: str, allow_pipes: bool) -> Iterator[IO[bytes]]:
    """A file, `-` for the standard input, or the output of `command |`. Errors in the block get its name."""
    try:
        if place == "-":
            yield sys.stdin.buffer
        elif place.endswith("|"):
            with _output_of(place[:-1], allow_pipes) as file:
                yield file
        elif "\0" in place:
            raise GraftError("this is no file name")
        else:
            with Path(place).open("rb") as file:
                yield file
    except OSError as error:
        raise GraftError(f"{place[:300]}: {error.strerror or error}") from None
    except GraftError as error:
        raise GraftError(f"{place[:300]}: {error}") from None


@contextlib.contextmanager
def _output_of(command: str, allow_pipes: bool) -> Iterator[IO[bytes]]:
    if not allow_pipes or "\0" in command:
        raise GraftError("this is a command; if you trust it, run with --allow-pipes")
    with keeping("the command's output"):
        file = tempfile.TemporaryFile()  # noqa: SIM115
    with file:
        if status := subprocess.call(command, shell=True, stdin=subprocess.DEVNULL, stdout=file):
            raise GraftError(f"the command failed with status {status}")
        file.seek(0)
        yield file


def _listed(file: IO[bytes], allow_pipes: bool) -> Iterator[Entry]:
    return (Entry(key, functools.partial(_lying_at, place, allow_pipes)) for key, place in _lines(file))


def _lines(file: IO[bytes]) -> Iterator[tuple[str, str]]:
    while line := file.readline(_LONGEST_LINE):
        if b"\0" in line or len(line) == _LONGEST_LINE:
            raise GraftError("this is no list of keys and files in UTF-8; if it is an archive, name it as ark:FILE")
        for part in line.removeprefix(codecs.BOM_UTF8).splitlines():
            if (words := part.strip().split(None, 1)) and not words[0].startswith(b"#"):
                yield os.fsdecode(words[0]), os.fsdecode(words[1]) if len(words) == 2 else ""


@contextlib.contextmanager
def _lying_at(place: str, allow_pipes: bool) -> Iterator[Content]:
    """`place` is a file, perhaps with an offset and with ranges of rows and columns: `feats.ark:12[0:99]`."""
    if not (match := _PLACE.fullmatch(place)):
        raise GraftError("its line names no file; each line is a key, a space and a file")
    path, offset, *ranges = match.groups()
    with content_of(path, allow_pipes, int(offset or 0)) as content:
        yield _cut(content, [text for text in ranges if text]) if ranges[0] else content


@contextlib.contextmanager
def content_of(place: str, allow_pipes: bool, offset: int = 0) -> Iterator[Content]:
    with _opened(place, allow_pipes) as stream:
        # Sound cannot be decoded without seeking.
        file = stream if stream.seekable() else io.BytesIO(stream.read())
        file.seek(offset)
        if not (head := file.read(HEAD_BYTES)):
            raise GraftError("the file is cut short" if offset else "the file is empty")
        file.seek(offset)
        if offset or re.match(rb"\0B|\s*\[", head):
            yield _read_content(file)
        elif (lookalike := describe_lookalike(head)) and lookalike != SOUND:
            raise GraftError(lookalike)
        else:
            yield file


def _cut(content: Content, ranges: list[str]) -> Array:
    if not isinstance(content, np.ndarray) or content.ndim < len(ranges):
        raise GraftError("only matrices and vectors have ranges")
    slices: list[slice] = []
    for text, size in zip(ranges, content.shape, strict=False):
        first, last = (0, size - 1) if text == ":" else map(int, text.split(":"))
        # Kaldi lets a range of rows end a little late, as segments' times are rounded.
        if not first <= last < size + (0 if slices else 3):
            raise GraftError(f"the range {text} lies outside the shape {list(content.shape)}")
        slices.append(slice(first, last + 1))
    return content[tuple(slices)]


def _archived(file: IO[bytes]) -> Iterator[Entry]:
    while key := os.fsdecode(_read_word(file).removeprefix(codecs.BOM_UTF8)):
        try:
            content = _read_content(file)
        except GraftError as error:
            raise GraftError(f"{quoted(key)}: {error}") from None
        yield Entry(key, functools.partial(_at_hand, content))


def _at_hand(content: Content) -> contextlib.AbstractContextManager[Content]:
    return contextlib.nullcontext(content)


def _read_word(file: IO[bytes]) -> bytes:
    word = b""
    while (byte := file.read(1)) and not (word and byte.isspace()) and len(word) < _LONGEST_KEY:
        word += byte.strip()
    return word


def _read_exactly(file: IO[bytes], size: int) -> bytes:
    """In pieces, since a damaged header may claim any size."""
    pieces = []
    while size > 0:
        pieces.append(file.read(min(size, 2**24)))
        if not pieces[-1]:
            raise GraftError("the archive is cut short or damaged")
        size -= len(pieces[-1])
    return b"".join(pieces)


def _read_content(file: IO[bytes]) -> Content:
    """Takes the bytes of one entry, and no more."""
    head = _read_exactly(file, 2)
    if head == b"RI":
        head += _read_exactly(file, 6)
        size = int.from_bytes(head[4:], "little")
        return io.BytesIO(head + (_read_exactly(file, size) if 0 < size < UNKNOWN_SIZE else file.read()))
    if head == b"\0B" and (kind := _read_word(file)) in _BINARY:
        layout, width = _BINARY[kind]
        header = _read_exactly(file, struct.calcsize(layout))
        rows, columns = (*struct.unpack(layout, header), 1)[:2]
        data = _read_exactly(file, rows * columns * width + (8 * columns if kind == b"CM" else 0))
        reader = Reader(head + kind + b" " + header + data)
        return reader.vector() if kind.endswith(b"V") else reader.matrix()
    lines = [b"" if head == b"\0B" else head + file.readline(_LONGEST_LINE)]
    if not lines[0].lstrip().startswith(b"["):
        raise GraftError("it holds no matrix, vector or WAV file; if this is a list of files, name it as scp:FILE")
    while lines[-1] and b"]" not in lines[-1]:
        lines.append(file.readline(_LONGEST_LINE))
    reader = Reader(b"".join(lines))
    return reader.vector() if len(lines) == 1 and lines[0].count(b"\n") <= 1 else reader.matrix()
