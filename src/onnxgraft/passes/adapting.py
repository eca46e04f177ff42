"""Adapting a model's interface."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy.typing as npt

from onnxgraft.errors import GraftError
from onnxgraft.ir import DType
from onnxgraft.ir.names import settle_names
from onnxgraft.model import Model
from onnxgraft.ops import traits
from onnxgraft.passes import edges
from onnxgraft.passes.batching import open_batch
from onnxgraft.passes.optimizing import Options, optimized
from onnxgraft.passes.selection import INLINE_FUNCTIONS
from onnxgraft.rewrite.plan import FOLD_CONSTANTS
from onnxgraft.targets import CPU
from onnxgraft.targets.legality import require_legal


class Changes(NamedTuple):
    """As `onnxgraft.adapt` describes them."""

    rename: Mapping[str, str]
    types: Mapping[str, DType]
    values: Mapping[str, npt.ArrayLike]
    channels_last: Sequence[str]
    channels_first: Sequence[str]
    dynamic_batch: bool


def with_values(source: Model, changes: Changes) -> Model:
    model = source.copy()
    for name, data in changes.values.items():
        if any(
            name in others for others in (changes.rename, changes.types, changes.channels_last, changes.channels_first)
        ):
            raise GraftError(f"{name!r} becomes a constant, so nothing else can be changed about it")
        edges.set_input(model.graph, name, data)
    return model


def change_edges(model: Model, changes: Changes) -> dict[str, DType]:
    """The types and the layouts, in place. Returns the types that were replaced."""
    for name in set(changes.channels_last).intersection(changes.channels_first):
        raise GraftError(f"{name!r} cannot have its channels both last and first")
    for name in (*changes.channels_last, *changes.channels_first):
        edges.move_channels(model.graph, name, last=name in changes.channels_last)
    replaced = {name: edges.retype(model.graph, name, dtype) for name, dtype in changes.types.items()}
    settle_names(model.graph)
    return replaced


def adapted(source: Model, changes: Changes) -> tuple[Model, dict[str, int]]:
    """Also returns the axis of the new batch, by the old names of inputs and outputs."""
    model, axes = with_values(source, changes), {}
    if changes.dynamic_batch:
        # Rules would use that the batch is 1, and drop a sum over it.
        model = optimized(model.copy, Options(only=(INLINE_FUNCTIONS, FOLD_CONSTANTS)))
        axes = open_batch(model, _varying_outputs(source))
    change_edges(model, changes)
    edges.rename(model.graph, changes.rename)
    settle_names(model.graph)
    require_legal(model, CPU, lambda: [source], as_asked=True)
    return optimized(model.copy), axes


def _varying_outputs(model: Model) -> set[str]:
    """Those that are computed from an input, if only from its shape. Folding hides that."""
    inputs = (value for value in model.graph.inputs if value.default is None)
    return {value.name for value in traits.downstream(inputs, lambda *_: True) if value.is_output}
