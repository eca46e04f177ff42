"""Changes to a model's inputs that users ask for."""

import warnings
from collections.abc import Mapping, Sequence

from onnxgraft.errors import GraftError, GraftWarning, did_you_mean
from onnxgraft.ir import Tensor, Value
from onnxgraft.ir.dim import LARGEST_SIZE, symbol
from onnxgraft.ir.types import written
from onnxgraft.model import Model


def make_defaults_constant(model: Model) -> None:
    graph = model.graph
    for value in graph.inputs:
        if isinstance(value.default, Tensor) and value not in graph.pinned:
            value.const, value.default = value.default, None
    graph.inputs = [value for value in graph.inputs if value.const is None]


def fix_sizes(model: Model, input_shapes: Mapping[str, Sequence[int]], dims: Mapping[str, int]) -> None:
    inputs = {value.name: value for value in model.graph.inputs}
    names = {name for value in inputs.values() for size in value.shape or () if isinstance(name := written(size), str)}
    for name, size in dims.items():
        if name not in names:
            raise GraftError(f"no input has a dimension {name!r}{did_you_mean(name, names)}")
        if not 0 <= size <= LARGEST_SIZE:
            raise GraftError(f"the size of {name!r} cannot be {size}")
    for value in inputs.values():
        if value.shape:
            value.shape = tuple(dims.get(str(size), size) if written(size) in names else size for size in value.shape)
    for name, sizes in input_shapes.items():
        if name not in inputs:
            raise GraftError(f"the model has no input {name!r}; its inputs are {', '.join(map(repr, inputs))}")
        _fix_shape(inputs[name], sizes)


def _fix_shape(value: Value, sizes: Sequence[int]) -> None:
    """A size of -1 leaves an axis as it is."""
    old = tuple(symbol() for _ in sizes) if value.shape is None else value.shape
    pairs = list(zip(old, sizes, strict=False))
    if (
        value.dtype is None
        or len(old) != len(sizes)
        or any((isinstance(a, int) and b not in (a, -1)) or not -1 <= b <= LARGEST_SIZE for a, b in pairs)
    ):
        raise GraftError(f"the input {value.name!r} has the shape {list(old)}, so it cannot be {list(sizes)}")
    if pairs and isinstance(pairs[0][0], int) and pairs[0][1] == -1:
        message = (
            f"-1 leaves the first size of {value.name!r} as it is, at {old[0]}; to open it, use adapt --dynamic-batch"
        )
        warnings.warn(message, GraftWarning, stacklevel=1)
    value.shape = tuple(a if b == -1 else int(b) for a, b in pairs)
