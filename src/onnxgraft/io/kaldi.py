"""Kaldi's two encodings, binary and text, of tokens, numbers, vectors and matrices."""

from __future__ import annotations

import codecs
import contextlib
import gzip
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

import numpy as np

from onnxgraft.errors import GraftError
from onnxgraft.ir import Array

# Trained weights hardly compress, and their text shrinks to about a third.
MAX_GZIP_RATIO = 20
_ALWAYS_UNPACKED = 1 << 26

_TOKEN = re.compile(rb"\s*(\S{0,1024})")
_BRACKET = re.compile(rb"\s*\[")
_LINE = re.compile(rb"([^\r\n]*)[\r\n]")
_FLOATS = {"F": "<f4", "D": "<f8"}


@contextlib.contextmanager
def opened(path: Path) -> Iterator[Reader]:
    """A reader of the file, which may be gzipped. Errors inside the block get its name."""
    try:
        if path.is_dir():
            raise GraftError("this is a folder; name a file in it")
        data = path.read_bytes()
        yield Reader(_unpacked(path, len(data)) if data.startswith(b"\x1f\x8b") else data)
    except OSError as error:
        raise GraftError(f"{path}: {error.strerror or error}") from None
    except GraftError as error:
        raise GraftError(f"{path}: {error}") from None


def _unpacked(path: Path, size: int) -> bytes:
    limit = max(_ALWAYS_UNPACKED, MAX_GZIP_RATIO * size)
    data = bytearray()
    try:
        with gzip.open(path) as file:
            while len(data) <= limit and (piece := file.read(1 << 20)):
                data += piece
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise GraftError("the gzip file is damaged or cut short; download or copy it again") from None
    if len(data) > limit:
        raise GraftError(f"it unpacks to more than {MAX_GZIP_RATIO} times its size; if that is right, unpack it first")
    return bytes(data)


def quoted(word: str) -> str:
    """A word from a file, short and harmless enough for a message."""
    return repr(word if len(word) <= 60 else f"{word[:57]}...")


class Reader:
    """A position in a Kaldi file. Arrays are read-only: as stored in binary files, float64 in text."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.binary = data.startswith(b"\0B")
        self.position = 2 if self.binary else len(codecs.BOM_UTF8) * data.startswith(codecs.BOM_UTF8)
        # What is being read, for messages.
        self.subject = ""
        if not data:
            raise GraftError("the file is empty")

    def fail(self, cause: str, position: int | None = None) -> NoReturn:
        position = self.position if position is None else position
        line = 0 if self.binary else self.data.count(b"\n", 0, position) + 1
        place = f"line {line}" if line else f"byte {position:,}"
        raise GraftError(f"{self.subject}{', at ' if self.subject else 'at '}{place}: {cause}")

    def _cut_short(self, detail: str = "") -> NoReturn:
        self.fail(f"the file is cut short{detail}; download or copy it again")

    def require_more(self) -> None:
        """A token that is not understood, and the file's last, is what a cut has left."""
        if not self.peek():
            self._cut_short()

    def unexpected(self, wanted: str, word: str) -> NoReturn:
        self.require_more()
        self.fail(f"expected {wanted}, found {quoted(word)}")

    # Tokens

    def _next_token(self) -> re.Match[bytes]:
        match = _TOKEN.match(self.data, self.position)
        assert match
        return match

    def peek(self) -> str:
        """The next token, left unread; empty at the end of the file."""
        return self._next_token()[1].decode(errors="backslashreplace")

    def token(self) -> str:
        word, end = self.peek(), self._next_token().end()
        if not word:
            self._cut_short()
        # In binary files exactly one space follows, and data may start with another.
        self.position = min(end + self.binary, len(self.data))
        return word

    def accept(self, tag: str) -> bool:
        """Reads the next token if it is `tag`."""
        return self.peek() == tag and bool(self.token())

    def expect(self, *tags: str) -> str:
        """Reads the next token, which must be one of `tags`."""
        word = self.token()
        if word not in tags:
            self.unexpected(" or ".join(tags), word)
        return word

    def line(self) -> str:
        """The rest of the line, which is text in both encodings."""
        match = _LINE.match(self.data, self.position) or self._cut_short()
        self.position = match.end()
        return match[1].decode(errors="backslashreplace").strip()

    # Numbers

    def _raw(self, dtype: str, count: int = 1) -> Array:
        size, left = count * np.dtype(dtype).itemsize, len(self.data) - self.position
        if size > left:
            self._cut_short(f" or damaged: {size:,} bytes should follow, and {left:,} do" if count > 1 else "")
        array = np.frombuffer(self.data, dtype, count, self.position)
        self.position += size
        return array

    def _sized(self, what: str, dtypes: dict[int, str]) -> str:
        return dtypes.get(int(self._raw("u1")[0])) or self.fail(f"expected {what}")

    def _numbers(self, words: list[bytes], dtype: str) -> Array:
        try:
            with np.errstate(all="ignore"):
                return np.array(words, dtype)
        except (ValueError, OverflowError):
            if len(words) == 1:
                what = "an integer" if dtype == "<i4" else "a number"
                self.fail(f"expected {what}, found {quoted(words[0].decode(errors='backslashreplace'))}")
            return np.concatenate([self._numbers([word], dtype) for word in words])

    def integer(self) -> int:
        if self.binary:
            return int(self._raw(self._sized("an integer", {4: "<i4"}))[0])
        return int(self._numbers([self.token().encode()], "<i4")[0])

    def separate_integers(self, count: int) -> Array:
        """So many in a row, each written as `integer` reads it."""
        if self.binary:
            return self._raw("u1,<i4", count)["f1"].astype(np.int64)
        return np.array([self.integer() for _ in range(count)], np.int64)

    def count(self) -> int:
        """An integer that may not be negative."""
        return self._checked(self.integer())

    def _checked(self, size: int) -> int:
        return size if size >= 0 else self.fail(f"the size {size} is negative")

    def real(self) -> float:
        if self.binary:
            return float(self._raw(self._sized("a number", {4: "<f4", 8: "<f8"}))[0])
        return float(self._numbers([self.token().encode()], "<f8")[0])

    def boolean(self) -> bool:
        word = chr(self._raw("u1")[0]) if self.binary else self.token()
        return word == "T" if word in ("T", "F") else self.fail(f"expected T or F, found {quoted(word)}")

    # Arrays

    def _bracketed(self) -> bytes:
        start = _BRACKET.match(self.data, self.position) or self.unexpected("[", self.token())
        end = self.data.find(b"]", start.end())
        if end < 0:
            self._cut_short(": a [ is never closed")
        self.position = end + 1
        return self.data[start.end() : end]

    def integers(self, width: int = 1) -> Array:
        """A vector of integers, or with `width` 2 of pairs: `[count, 2]`."""
        if self.binary:
            dtype = self._sized("a vector of integers", {4: "<i4"})
            flat = self._raw(dtype, width * self._checked(int(self._raw("<i4")[0])))
        else:
            flat = self._numbers(self._bracketed().replace(b",", b" ").split(), "<i4")
        if flat.size % width:
            self.fail("expected pairs of integers")
        return flat.astype(np.int64).reshape(-1 if width == 1 else (-1, width))

    def vector(self) -> Array:
        if self.binary:
            return self._raw(_FLOATS[self.expect("FV", "DV")[0]], self.count())
        return self._numbers(self._bracketed().split(), "<f8")

    def matrix(self) -> Array:
        if not self.binary:
            lines = self._bracketed().replace(b";", b"\n").splitlines()
            rows = [self._numbers(words, "<f8") for line in lines if (words := line.split())]
            if len({row.size for row in rows}) > 1:
                self.fail("the rows of the matrix that ends here differ in length")
            return np.stack(rows) if rows else np.zeros((0, 0))
        kind = self.expect("FM", "DM", "CM", "CM2", "CM3")
        if kind.startswith("C"):
            with np.errstate(all="ignore"):
                return self._compressed(kind)
        return self._grid(_FLOATS[kind[0]], self.count(), self.count())

    def _grid(self, dtype: str, height: int, width: int) -> Array:
        flat = self._raw(dtype, height * width)
        return flat.reshape((height, width) if flat.size else (0, 0))

    def _compressed(self, kind: str) -> Array:
        low, span = self._raw("<f4", 2)
        height, width = (self._checked(int(size)) for size in self._raw("<i4", 2))
        if kind != "CM":
            dtype, top = ("<u2", 65535) if kind == "CM2" else ("u1", 255)
            return np.asarray(low + span / np.float32(top) * self._grid(dtype, height, width), np.float32)
        # Each column has four percentiles, between which its bytes are interpolated.
        marks = low + span / np.float32(65535) * self._grid("<u2", width, 4)
        codes = self._grid("u1", width, height)
        if not codes.size:
            return np.zeros((0, 0), np.float32)
        piece, edges = (codes > 64).astype(np.intp) + (codes > 192), np.array([0, 64, 192, 255], np.float32)
        below, above = (np.take_along_axis(marks, piece + side, axis=1) for side in (0, 1))
        return np.asarray(below + (above - below) * (codes - edges[piece]) / np.diff(edges)[piece], np.float32).T

    def symmetric_matrix(self) -> Array:
        """A matrix of which the file holds the lower triangle."""
        if self.binary:
            dtype, size = _FLOATS[self.expect("FP", "DP")[0]], self.count()
            flat = self._raw(dtype, size * (size + 1) // 2)
        else:
            flat = self.vector()
            size = int((2 * flat.size) ** 0.5)
            if size * (size + 1) // 2 != flat.size:
                self.fail(f"{flat.size} numbers do not make a triangle")
        full, (rows, columns) = np.empty((size, size), flat.dtype), np.tril_indices(size)
        full[rows, columns] = full[columns, rows] = flat
        return full
