"""Seeded inputs, for when the user gives none."""

import functools
import math
import zlib
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from onnxgraft.errors import GraftError
from onnxgraft.feeds.feed import Feed
from onnxgraft.interface.inputs import required_inputs
from onnxgraft.ir import Array, DType, Value
from onnxgraft.model import Model

_MOST_ELEMENTS, _MOST_AXES = 1 << 27, 32
# The (batch, length) to make up, in turn. Small ones are quick, and the last are for models that take sound.
_SIZES = ((1, 7), (2, 32), (1, 64), (1, 224), (1, 1), (1, 1024), (2, 4000), (1, 16000))
_USUAL_SIZES = ((1, 224), (1, 64), (1, 16000), *_SIZES)

T = TypeVar("T")


def generated_runs(
    run: Callable[[dict[str, Any]], T], model: Model, other: Model, *, usual: bool = False
) -> Iterator[tuple[Feed, T]]:
    """Up to two seeded feeds on which `run` works, with what it gives. They are small, or else of a `usual` size."""
    runs, failures = 0, []
    for batch, length in _USUAL_SIZES if usual else _SIZES:
        inputs = functools.partial(generated_feed, model, other, batch, length)
        try:
            outputs = run(inputs())
        except GraftError as error:
            failures.append(error)
            continue
        yield Feed.of("generated inputs", inputs), outputs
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
