"""Inputs on which to run a model."""

from __future__ import annotations

import functools
import math
import os
import pickle
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import numpy.typing as npt

from onnxgraft.errors import GraftError, about, did_you_mean
from onnxgraft.io.storage import OpenFile
from onnxgraft.ir import Array, DType, Value
from onnxgraft.model import Model
from onnxgraft.runtime.session import Session

_MOST_ELEMENTS, _MOST_AXES = 1 << 27, 32
# The (batch, length) to make up, in turn. Small ones are quick, and the last are for models that take sound.
_SIZES = ((1, 7), (2, 32), (1, 64), (1, 224), (1, 1), (1, 1024), (2, 4000), (1, 16000))
_USUAL_SIZES = ((1, 224), (1, 64), (1, 16000), *_SIZES)

Arrays: TypeAlias = Mapping[str, npt.ArrayLike]
# What `feed=` takes.
AnyFeed: TypeAlias = Arrays | Iterable[Arrays]


class Feed(NamedTuple):
    """The inputs of one run. `label` names them in messages."""

    label: str
    read: Callable[[], Arrays]

    def inputs_of(self, model: Model) -> dict[str, Any]:
        arrays = self.read()
        with about(self.label):
            return checked_feed(model, arrays)

    def run(self, session: Session, model: Model) -> dict[str, Any]:
        """`model` has the inputs that this must fit."""
        inputs = self.inputs_of(model)
        with about(self.label):
            return session.run_interruptibly(inputs)


class Feeds(Iterable[Arrays]):
    """Feeds that can be gone through again and again, with one in memory at a time."""

    def __init__(self, items: Iterable[Feed]) -> None:
        self.items = list(items)

    @classmethod
    def of(cls, feed: AnyFeed) -> Feeds:
        if isinstance(feed, Feeds):
            return feed
        if isinstance(feed, Mapping):
            return cls([Feed("the feed", functools.partial(dict, feed))])
        if isinstance(feed, str | bytes) or not isinstance(feed, Iterable):
            raise GraftError(f"`feed` takes arrays by input name, or an iterable of such, not {type(feed).__name__}")
        # A generator can be read only once, so what it gives waits on disk.
        items, shelf = [], None if isinstance(feed, Sequence) else Shelf()
        for number, arrays in enumerate(feed, 1):
            if not isinstance(arrays, Mapping):
                raise GraftError(f"feed {number} is {type(arrays).__name__}, and not arrays by input name")
            items.append(Feed(f"feed {number}", shelf.put(dict(arrays)) if shelf else functools.partial(dict, arrays)))
        if not items:
            raise GraftError("`feed` is empty")
        return cls(items)

    def __iter__(self) -> Iterator[Arrays]:
        return (item.read() for item in self.items)


class Shelf:
    """Keeps arrays in a temporary file."""

    def __init__(self) -> None:
        self._storage = OpenFile(tempfile.TemporaryFile())  # noqa: SIM115

    def put(self, arrays: dict[str, Any]) -> Callable[[], dict[str, Any]]:
        """Returns the function that reads them again."""
        start = self._storage.file.seek(0, os.SEEK_END)
        length = self._storage.file.write(pickle.dumps(arrays))
        return lambda: dict(pickle.loads(self._storage.read(start, length)))


def required_inputs(model: Model) -> list[Value]:
    return [value for value in model.graph.inputs if value.default is None]


def read_npz(path: Path) -> dict[str, Array]:
    try:
        with np.load(path) as arrays:
            # A member that is no array comes as bytes, which have no view.
            return {name: array.view() for name, array in arrays.items()}
    except OSError as error:
        raise GraftError(f"{path}: {error.strerror or error}") from None
    except MemoryError:
        raise GraftError(f"{path}: its arrays do not fit in memory, or it is damaged") from None
    except (ValueError, TypeError, AttributeError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error):
        raise GraftError(f"{path}: not an .npz file of arrays; write one with numpy.savez(path, name=array)") from None


def checked_feed(model: Model, feed: Arrays) -> dict[str, Any]:
    """The user's arrays, in the inputs' element types where that keeps their kind."""
    inputs = {value.name: value for value in model.graph.inputs}
    for name in feed:
        if name not in inputs:
            raise GraftError(f"the feed has {name!r}, which is no input{did_you_mean(name, inputs)}")
    for value in required_inputs(model):
        if value.name not in feed:
            raise GraftError(f"the feed lacks the input {value.name!r}")
    return {name: _converted(data, inputs[name]) for name, data in feed.items()}


def _converted(data: npt.ArrayLike, value: Value) -> Any:
    if value.dtype is None:
        return data
    try:
        array = np.asarray(data)
    except ValueError:
        raise GraftError(f"what the feed has for {value.name!r} is no array") from None
    if not np.can_cast(array.dtype, value.dtype.numpy, "same_kind"):
        raise GraftError(f"the input {value.name!r} is {value.dtype}, but the feed has {array.dtype}")
    require_fit(array, value)
    return array.astype(value.dtype.numpy, copy=False)


def require_fit(array: Array, value: Value) -> None:
    if value.shape is None:
        return
    fixed = ((a, b) for a, b in zip(value.shape, array.shape, strict=False) if isinstance(a, int) and a >= 0)
    if array.ndim != value.rank or any(a != b for a, b in fixed):
        rank = ", of another rank" if array.ndim != value.rank else ""
        raise GraftError(f"the input {value.name!r} is {value.known}, but gets {list(array.shape)}{rank}")


def generated_runs(
    session: Session, model: Model, other: Model, *, usual: bool = False
) -> Iterator[tuple[Feed, dict[str, Any]]]:
    """Up to two seeded feeds on which the model runs, with its outputs. They are small, or else of a `usual` size."""
    runs, failures = 0, []
    for batch, length in _USUAL_SIZES if usual else _SIZES:
        read = functools.partial(generated_feed, model, other, batch, length)
        try:
            outputs = session.run_interruptibly(read())
        except GraftError as error:
            failures.append(error)
            continue
        yield Feed("generated inputs", read), outputs
        if (runs := runs + 1) == 2:
            return
    if not runs:
        raise GraftError(f"generated inputs do not work, so give real ones with --feed FILE.npz (feed=): {failures[0]}")


def generated_feed(model: Model, other: Model, batch: int, length: int) -> dict[str, Array]:
    """Seeded inputs that both models take. Open sizes are `batch` on a first axis, else `length`."""
    shapes = {value.name: value.shape for value in other.graph.inputs}
    named: dict[str, int] = {}
    wanted: dict[Value, list[tuple[str, int]]] = {}
    for value in required_inputs(model):
        shape = value.shape if value.shape is not None else shapes.get(value.name)
        if value.dtype is None or shape is None:
            raise GraftError(f"the input {value.name!r} is no tensor of known rank")
        theirs = shapes.get(value.name) or shape
        wanted[value] = []
        for axis, size in enumerate(shape):
            key = str(size) if str(size) != "?" else f"{value.name}[{axis}]"
            fixed = next((s for s in (size, *theirs[axis : axis + 1]) if isinstance(s, int)), None)
            if fixed is not None:
                named[key] = fixed
            wanted[value].append((key, batch if axis == 0 else length))
    return {
        value.name: _noise(value, [named.setdefault(key, size) for key, size in axes]) for value, axes in wanted.items()
    }


def _noise(value: Value, shape: list[int]) -> Array:
    assert value.dtype
    if math.prod(max(size, 1) for size in shape) > _MOST_ELEMENTS or len(shape) > _MOST_AXES:
        raise GraftError(f"the input {value.name!r} would have the shape {shape}, which is too large to make up")
    generator = np.random.default_rng([zlib.crc32(value.name.encode()), *shape])
    if value.dtype == DType.STRING:
        return generator.choice(["a", "b", "c"], shape).astype(object)
    if value.dtype.is_integer or value.dtype == DType.BOOL:
        # Integers are mostly indices and masks, for which 0 and 1 are always valid; the rest are pixels.
        return np.asarray(generator.integers(0, 256 if value.dtype == DType.UINT8 else 2, shape), value.dtype.numpy)
    return np.asarray(generator.standard_normal(shape), value.dtype.numpy)
