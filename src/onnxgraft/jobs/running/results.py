"""Writing what a model gives: as .npy, .npz or a Kaldi archive."""

import contextlib
import itertools
import math
import os
import struct
import sys
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from onnxgraft.errors import GraftError, GraftWarning
from onnxgraft.feeds.shelf import Shelf
from onnxgraft.feeds.tables import Specifier
from onnxgraft.io.atomic import output_path, replacing
from onnxgraft.ir import Array


class Blocks(NamedTuple):
    """An array that need not fit in memory: `parts` are its elements in order, in whole rows."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    parts: Iterable[Array]

    @classmethod
    def of(cls, array: Array) -> "Blocks":
        array = array.astype(str) if array.dtype == object else array
        return cls(array.shape, array.dtype, [array])

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


class Result(NamedTuple):
    """The outputs by name, with the batch axis. `single` says that the input came without one."""

    outputs: dict[str, Blocks]
    single: bool
    # Sequences and maps, which no file can hold.
    others: tuple[tuple[str, Any], ...] = ()
    # For each output that is filled up with zeros, the shapes that its items had before.
    own_shapes: Mapping[str, Array] = {}

    @classmethod
    def of(cls, outputs: dict[str, Any], single: bool) -> "Result":
        tensors = {name: Blocks.of(data) for name, data in outputs.items() if isinstance(data, np.ndarray)}
        return cls(tensors, single, tuple(item for item in outputs.items() if item[0] not in tensors))

    def arrays(self) -> dict[str, Any]:
        whole = {
            name: np.concatenate([np.zeros(0, dtype), *(part.ravel() for part in parts)]).reshape(shape)
            for name, (shape, dtype, parts) in self.outputs.items()
        }
        return whole | dict(self.others)

    def with_shapes(self) -> "Result":
        """As further outputs, unless the model has such a name itself."""
        shapes = {f"{name}.shapes": Blocks.of(sizes) for name, sizes in self.own_shapes.items()}
        return self._replace(outputs=self.outputs | {key: x for key, x in shapes.items() if key not in self.outputs})

    def for_a_file(self) -> dict[str, Blocks]:
        if not self.outputs:
            raise GraftError("no output of the model is a tensor")
        for name, _ in self.others:
            warnings.warn(f"the output {name!r} is no tensor, and is left out", GraftWarning, stacklevel=1)
        return self.outputs

    def first(self, *, unbatched: bool, warn: bool = True) -> Blocks:
        name, blocks = next(iter(self.for_a_file().items()))
        if len(self.outputs) > 1 and warn:
            advice = "an .npz file would hold them all"
            warnings.warn(f"of the outputs, only {name!r} is written; {advice}", GraftWarning, stacklevel=1)
        if name in self.own_shapes and warn:
            message = "shorter results are filled up with zeros; an .npz file would also hold their shapes"
            warnings.warn(message, GraftWarning, stacklevel=1)
        return blocks._replace(shape=blocks.shape[1:]) if unbatched and blocks.shape[:1] == (1,) else blocks


def joined(results: Iterator[Result]) -> Result:
    """One after another along the first axis, with zeros after the shorter ones. They wait on disk."""
    first = next(results)
    if (second := next(results, None)) is None:
        return first
    shelf, parts = Shelf(), defaultdict[str, list[tuple[tuple[int, ...], Callable[[], Any]]]](list)
    items = defaultdict[str, list[Array]](list)
    for result in itertools.chain((first, second), results):
        for name, data in result.arrays().items():
            parts[name].append((shape := np.atleast_1d(data).shape if name in result.outputs else (), shelf.put(data)))
            if shape[1:]:
                items[name].append(result.own_shapes.get(name, np.broadcast_to(shape[1:], (shape[0], len(shape) - 1))))

    def filled_up(name: str, sizes: list[int]) -> Iterator[Array]:
        for shape, read in parts[name]:
            yield np.pad(read().reshape(shape), [(0, 0), *((0, a - b) for a, b in zip(sizes, shape[1:], strict=True))])

    tensors, own_shapes = {}, {}
    for name, blocks in first.outputs.items():
        if len({len(shape) for shape, _ in parts[name]}) == 1 and blocks.dtype.kind != "U":
            lengths, *others = zip(*(shape for shape, _ in parts[name]), strict=True)
            sizes = list(map(max, others))
            tensors[name] = Blocks((sum(lengths), *sizes), blocks.dtype, filled_up(name, sizes))
            if any((shapes != sizes).any() for shapes in items[name]):
                own_shapes[name] = np.concatenate(items[name])
    lists = ((name, [read() for _, read in found]) for name, found in parts.items() if name not in tensors)
    return Result(tensors, False, tuple(lists), own_shapes)


# Takes a key and its result, and says what it wrote.
Write = Callable[[str, Result], str]


def files_of(target: str) -> list[Path]:
    table = Specifier.parse(target)
    return [Path(place) for place in (_places(table) if table else [target]) if place != "-"]


def _places(table: Specifier) -> list[str]:
    return table.place.split(",", 1) if "scp" in table.flags else [table.place]


@contextlib.contextmanager
def writing(target: str, *, many: bool) -> Iterator[Write]:
    """Files appear only if the block ends well."""
    if table := Specifier.parse(target):
        with _archive(table) as write:
            yield write
        return
    suffix = Path(target).suffix.lower()
    if suffix not in (".npy", ".npz"):
        raise GraftError(f"cannot write {target}: name an .npy or .npz file, or a Kaldi archive as ark:FILE")
    if many:
        raise GraftError(f"{target} can hold one result, and the input is a table: write ark:FILE")
    with replacing(output_path(target)) as file:
        if suffix == ".npy":
            yield lambda _, result: _write_npy(file, result.first(unbatched=result.single))
        else:
            yield lambda _, result: _write_npz(file, result.with_shapes().for_a_file())


def _write_npy(file: IO[bytes], blocks: Blocks) -> str:
    header = {"descr": np.lib.format.dtype_to_descr(blocks.dtype), "fortran_order": False, "shape": blocks.shape}
    np.lib.format.write_array_header_1_0(file, header)
    file.writelines(part.tobytes() for part in blocks.parts)
    return str(blocks)


def _write_npz(file: IO[bytes], outputs: dict[str, Blocks]) -> str:
    with zipfile.ZipFile(file, "w") as archive:
        for name, blocks in outputs.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                _write_npy(member, blocks)
    return ", ".join(f"{name} {blocks}" for name, blocks in outputs.items())


@contextlib.contextmanager
def _archive(table: Specifier) -> Iterator[Write]:
    """`ark:FILE`, or `ark,scp:FILE,LIST` for a list of the entries' places as well."""
    places = _places(table)
    if "ark" not in table.flags or not all(places) or len(places) != 1 + ("scp" in table.flags):
        raise GraftError("cannot write a list without an archive: name them as ark:FILE or ark,scp:FILE,LIST")
    if table.place.startswith("|") or (len(places) == 2 and "-" in places):
        raise GraftError("to pass the results to a program, write ark:- and use the shell's pipe")
    if len(places) == 2 and table.flags.index("scp") < table.flags.index("ark"):
        raise GraftError("as in Kaldi, the archive comes first: write ark,scp:FILE,LIST")
    if len(places) == 2 and Path(places[0]).resolve() == Path(places[1]).resolve():
        raise GraftError(f"the archive and its list cannot both be {places[0]}")
    with contextlib.ExitStack() as stack:
        files = [sys.stdout.buffer if p == "-" else stack.enter_context(replacing(output_path(p))) for p in places]
        archive, calls = files[0], itertools.count()

        def write(key: str, result: Result) -> str:
            blocks = result.first(unbatched=True, warn=next(calls) == 0)
            if len(blocks.shape) not in (1, 2) or blocks.dtype.kind not in "fiub":
                raise GraftError(f"an archive holds vectors and matrices of numbers, not {blocks}: write an .npy file")
            archive.write(os.fsencode(f"{key} "))
            for listing in files[1:]:
                listing.write(os.fsencode(f"{key} {places[0]}:{archive.tell()}\n"))
            (_write_text if "t" in table.flags else _write_binary)(archive, blocks)
            archive.flush()
            return f"{key} {blocks}"

        yield write


def _write_binary(file: IO[bytes], blocks: Blocks) -> None:
    # Kaldi refuses an empty matrix that has columns.
    sizes = [size if math.prod(blocks.shape) else 0 for size in blocks.shape]
    file.write((b"\0BFM " if len(sizes) == 2 else b"\0BFV ") + b"".join(struct.pack("<bi", 4, n) for n in sizes))
    file.writelines(part.astype("<f4", copy=False).tobytes() for part in blocks.parts)


def _write_text(file: IO[bytes], blocks: Blocks) -> None:
    file.write(b" [")
    for part in blocks.parts:
        for row in part.reshape(-1, blocks.shape[-1]).tolist() if part.size else ():
            file.write((("\n  " if len(blocks.shape) == 2 else " ") + " ".join(f"{x:.9g}" for x in row)).encode())
    file.write(b" ]\n")
