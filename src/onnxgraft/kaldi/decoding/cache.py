"""Joined graphs in the user's cache folder. They are mapped, so that only the parts that are searched are read.

Format 1, little-endian: `_MAGIC`; the lengths of the arrays of `_ARRAYS` as int64; and those arrays. State 0 is the
start. A file is named after the format and the SHA-256 of what it was made from.
"""

import contextlib
import hashlib
import mmap
import os
import struct
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np

from onnxgraft.errors import GraftError
from onnxgraft.io.atomic import replacing
from onnxgraft.kaldi.decoding.fst import INPUT, Graph, Words
from onnxgraft.kaldi.decoding.joining import Part
from onnxgraft.kaldi.decoding.rows import Rows, bounds_of

VERSION = 1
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
_HEADER = struct.Struct(f"<{len(_MAGIC)}s{len(_ARRAYS)}q")
_MAX_ARCS = 2**31 - 1

# Is told how many states are done, and how many have been found.
Progress = Callable[[int, int], None]


def cache_path(sources: Iterable[Path], transition_ids: int) -> Path:
    key = hashlib.sha256(b"%d" % transition_ids)
    for source in sources:
        with source.open("rb") as file:
            key.update(hashlib.file_digest(file, "sha256").digest())
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "onnxgraft")
    return folder / f"{key.hexdigest()[:32]}.v{VERSION}.graph"


def read_graph(path: Path) -> Graph | None:
    """None if the file is missing, or is not whole."""
    with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
        magic, *lengths = _HEADER.unpack(file.read(_HEADER.size).ljust(_HEADER.size))
        sizes = [length * np.dtype(dtype).itemsize for length, dtype in zip(lengths, _ARRAYS.values(), strict=True)]
        if magic == _MAGIC and min(sizes) >= 0 and _HEADER.size + sum(sizes) == path.stat().st_size:
            data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            places = zip(_ARRAYS.values(), lengths, _HEADER.size + bounds_of(np.array(sizes)), strict=False)
            arcs, epsilons, labels, spelling_bounds, arc_bounds, epsilon_bounds, final, spellings = (
                np.frombuffer(data, *place) for place in places
            )
            words = Words(labels, Rows(spelling_bounds, spellings))
            return Graph(0, final, Rows(arc_bounds, arcs), Rows(epsilon_bounds, epsilons), words)
    return None


def write_graph(path: Path, parts: Iterable[Part], words: Words, progress: Progress) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise GraftError(f"cannot make {path.parent}: {error.strerror}; set XDG_CACHE_HOME to another folder") from None
    with replacing(path) as file:
        file.seek(_HEADER.size)
        held, states, count = [], 0, 0
        for part in parts:
            is_epsilon = part.arcs.items[:, INPUT] == 0
            arcs, epsilons = part.arcs.only(~is_epsilon), part.arcs.only(is_epsilon)
            file.write(arcs.items.tobytes())
            held.append(
                (epsilons.items, *(np.diff(rows.bounds).astype(np.int32) for rows in (arcs, epsilons)), part.final)
            )
            states, count = states + len(part.final), count + len(is_epsilon)
            if count > _MAX_ARCS:
                raise GraftError(f"the joined graph would have more than {_MAX_ARCS:,} arcs")
            progress(states, part.found)
        epsilon_arcs, arc_sizes, epsilon_sizes, final = map(np.concatenate, zip(*held, strict=True))
        bounds = (bounds_of(sizes).astype("<i4") for sizes in (arc_sizes, epsilon_sizes))
        rest = [epsilon_arcs, words.labels, words.spellings.bounds, *bounds, final, words.spellings.items]
        file.writelines(array.data for array in rest)
        file.seek(0)
        file.write(_HEADER.pack(_MAGIC, count - len(epsilon_arcs), *map(len, rest)))
