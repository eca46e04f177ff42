"""Inputs on which to run a model."""

import math
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from onnxgraft.errors import GraftError, did_you_mean
from onnxgraft.ir import Array, DType, Value
from onnxgraft.model import Model

_MOST_ELEMENTS, _MOST_AXES = 1 << 27, 32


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


def checked_feed(model: Model, feed: Mapping[str, npt.ArrayLike]) -> dict[str, Any]:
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
    array = np.asarray(data)
    if not np.can_cast(array.dtype, value.dtype.numpy, "same_kind"):
        raise GraftError(f"the input {value.name!r} is {value.dtype}, but the feed has {array.dtype}")
    return array.astype(value.dtype.numpy, copy=False)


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
