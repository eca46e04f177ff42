"""Joined graphs in the user's cache folder. They are checked whole and then mapped, so that processes share them.

Format 2, little-endian: `_MAGIC`; the SHA-256 of the path of the graph's folder; the CRC-32 of all that follows it; the
arrays of `_ARRAYS`; and their lengths as int64. State 0 is the start. A file is named after the format and the SHA-256
of what it was made from, and its time of modification is that of its last use.
"""

import contextlib
import hashlib
import mmap
import os
import struct
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np

from onnxgraft.errors import GraftError
from onnxgraft.io.atomic import replacing, staging
from onnxgraft.io.neighbours import TEMPORARY_SUFFIX
from onnxgraft.kaldi.decoding.fst import INPUT, Graph, Words
from onnxgraft.kaldi.decoding.joining import Part
from onnxgraft.kaldi.decoding.rows import Rows, bounds_of

VERSION = 2
_MAGIC = b"onnxgraft graph %7d\n" % VERSION
_ARRAYS = {
    "arcs": "(4,)<i4",
    "epsilons": "(4,)<i4",
    "labels": "<i8",
    "spelling_bounds": "<i8",
    "arc_bounds": "<i4",
    "epsilon_bounds": "<i4",
    "final": "<f4",
    "spellings": "u1",
}
_HEADER = struct.Struct(f"<{len(_MAGIC)}s32sQ")
_LENGTHS = struct.Struct(f"<{len(_ARRAYS)}q")
_ENTRIES = "[0-9a-f]" * 32 + ".v*"
_SECONDS_KEPT = 30 * 24 * 3600
_MAX_ARCS = 2**31 - 1


def cache_path(sources: Iterable[Path], transition_ids: int) -> Path:
    key = hashlib.sha256(b"%d" % transition_ids)
    for source in sources:
        with source.open("rb") as file:
            key.update(hashlib.file_digest(file, "sha256").digest())
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "onnxgraft")
    return folder / f"{key.hexdigest()[:32]}.v{VERSION}.graph"


def cached_graph(
    path: Path, folder: Path, join: Callable[[], tuple[Iterable[Part], Words]], say: Callable[[str], None]
) -> Graph:
    """The graph of `folder`, which is joined if `path` is missing or damaged."""
    if (graph := _read(path)) is None:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            advice = "set XDG_CACHE_HOME to another folder"
            raise GraftError(f"cannot make {path.parent}: {error.strerror}; {advice}") from None
        say(f"Waiting until no other join runs in {path.parent}")
        # Only one join runs at a time, so any unfinished file was left by a process that was killed.
        with staging(path.with_name("join")) as stage, stage.alone():
            _remove(path.parent.glob(_ENTRIES + TEMPORARY_SUFFIX))
            if (graph := _read(path)) is None:
                parts, words = join()
                _remove(entry for entry in path.parent.glob(_ENTRIES) if _is_replaced(entry, path, folder))
                _write(path, folder, parts, words)
        graph = graph or _read(path)
    if graph is None:
        raise GraftError(f"{path}: it was damaged or removed as soon as it was written")
    # The cache may be read-only, or change meanwhile.
    with contextlib.suppress(OSError):
        os.utime(path)
        _remove(entry for entry in path.parent.glob(_ENTRIES) if entry.stat().st_mtime < time.time() - _SECONDS_KEPT)
    return graph


def _remove(entries: Iterable[Path]) -> None:
    for entry in entries:
        with contextlib.suppress(OSError):  # Windows keeps what is mapped
            entry.unlink()


def _owner(folder: Path) -> bytes:
    return hashlib.sha256(os.fsencode(folder.resolve())).digest()


def _is_replaced(entry: Path, new: Path, folder: Path) -> bool:
    """Whether it is the same graph in another format, or an earlier graph of the same folder."""
    with contextlib.suppress(OSError), entry.open("rb") as file:
        return entry.name[:32] == new.name[:32] or file.read(_HEADER.size).startswith(_MAGIC + _owner(folder))
    return False


def _checksum(file: BinaryIO) -> int:
    """Of the rest of the file."""
    checksum = 0
    while block := file.read(2**18):
        checksum = zlib.crc32(block, checksum)
    return checksum


def _read(path: Path) -> Graph | None:
    with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
        magic, _, checksum = _HEADER.unpack(file.read(_HEADER.size).ljust(_HEADER.size))
        if magic == _MAGIC and checksum == _checksum(file):
            data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            lengths = _LENGTHS.unpack(data[-_LENGTHS.size :])
            sizes = np.array(lengths) * [np.dtype(dtype).itemsize for dtype in _ARRAYS.values()]
            places = zip(_ARRAYS.values(), lengths, _HEADER.size + bounds_of(sizes), strict=False)
            arcs, epsilons, labels, spelling_bounds, arc_bounds, epsilon_bounds, final, spellings = (
                np.frombuffer(data, *place) for place in places
            )
            words = Words(labels, Rows(spelling_bounds, spellings))
            return Graph(0, final, Rows(arc_bounds, arcs), Rows(epsilon_bounds, epsilons), words)
    return None


def _write(path: Path, folder: Path, parts: Iterable[Part], words: Words) -> None:
    with replacing(path) as file:
        file.seek(_HEADER.size)
        checksum = 0
        for block in _blocks(parts, words):
            file.write(block)
            checksum = zlib.crc32(block, checksum)
        file.seek(0)
        file.write(_HEADER.pack(_MAGIC, _owner(folder), checksum))


def _blocks(parts: Iterable[Part], words: Words) -> Iterator[bytes | memoryview]:
    """All that follows the header. The arcs, which are most of it, are never in memory at once."""
    held, count = [], 0
    for part in parts:
        is_epsilon = part.arcs.items[:, INPUT] == 0
        arcs, epsilons = part.arcs.only(~is_epsilon), part.arcs.only(is_epsilon)
        yield arcs.items.tobytes()
        held.append((epsilons.items, *(np.diff(rows.bounds).astype(np.int32) for rows in (arcs, epsilons)), part.final))
        if (count := count + len(is_epsilon)) > _MAX_ARCS:
            raise GraftError(f"the joined graph would have more than {_MAX_ARCS:,} arcs")
    epsilon_arcs, arc_sizes, epsilon_sizes, final = map(np.concatenate, zip(*held, strict=True))
    bounds = (bounds_of(sizes).astype("<i4") for sizes in (arc_sizes, epsilon_sizes))
    rest = [epsilon_arcs, words.labels, words.spellings.bounds, *bounds, final, words.spellings.items]
    yield from (array.data for array in rest)
    yield _LENGTHS.pack(count - len(epsilon_arcs), *map(len, rest))
