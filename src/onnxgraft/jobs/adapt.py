"""`adapt`."""

import warnings
from collections.abc import Iterable, Mapping

import numpy.typing as npt

from onnxgraft.errors import GraftError, GraftWarning
from onnxgraft.errors.arguments import check_arguments, listed
from onnxgraft.feeds.feed import AnyFeed
from onnxgraft.ir import DType
from onnxgraft.jobs.checking_adapted import require_adapted
from onnxgraft.measuring.values import typed
from onnxgraft.model import Model
from onnxgraft.passes.adapting import Changes, adapted
from onnxgraft.passes.edges import element_type, unreachable_rows
from onnxgraft.rewrite.inline import inline_functions
from onnxgraft.working_copies import AnyModel, as_kind_of, named_copy


def adapt(
    model: AnyModel,
    *,
    rename: Mapping[str, str] | None = None,
    types: Mapping[str, DType | npt.DTypeLike] | None = None,
    values: Mapping[str, npt.ArrayLike] | None = None,
    channels_last: Iterable[str] = (),
    channels_first: Iterable[str] = (),
    dynamic_batch: bool = False,
    check: bool = False,
    feed: AnyFeed | None = None,
) -> AnyModel:
    """Returns an optimised model with another interface. All names are those of `model`.

    Args:
        model: A `Model` or an `onnx.ModelProto`.
        rename: New names for inputs, outputs and dimensions.
        types: New element types for inputs and outputs, such as "int32".
        values: Inputs to make constants, with their data.
        channels_last: Inputs and outputs whose second axis is to come last.
        channels_first: Inputs and outputs whose last axis is to come second.
        dynamic_batch: Let a model that was traced with a fixed batch take any.
        check: Compare the result with `model` in ONNX Runtime, through the changes, and raise if they differ.
        feed: Inputs of `model` for `check`, in place of generated ones.
    """
    check_arguments(adapt, locals() | {"feed": None})
    dtypes = {name: element_type(given) for name, given in (types or {}).items()}
    changes = Changes(rename or {}, dtypes, values or {}, listed(channels_last), listed(channels_first), dynamic_batch)
    source = named_copy(model)
    result, axes = adapted(source, changes)
    for message in _unreachable_rows(source, dtypes):
        if check and feed is None:
            raise GraftError(f"the check failed: {message}. Take a wider type, or show with --feed that yours fit")
        warnings.warn(message, GraftWarning, stacklevel=2)
    if check or feed is not None:
        require_adapted(source, result, changes, axes, feed)
    return as_kind_of(model, result)


def _unreachable_rows(source: Model, dtypes: Mapping[str, DType]) -> list[str]:
    names = [value.name for value in source.graph.inputs if value.name in dtypes and dtypes[value.name].is_integer]
    if not names:
        return []
    inline_functions(flat := source.copy())
    graph = typed(flat).graph
    return [message for name in names if (message := unreachable_rows(graph, name, dtypes[name]))]
