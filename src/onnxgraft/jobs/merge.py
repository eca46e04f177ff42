"""`merge`."""

from collections.abc import Iterable, Sequence

from onnx import GraphProto, ModelProto

from onnxgraft.errors import GraftError
from onnxgraft.errors.arguments import check_arguments
from onnxgraft.model import Model, paused_gc
from onnxgraft.passes.merging import Connect, merge_models
from onnxgraft.working_copies import AnyGraph, refuse_opset, same_kind, working_copy


def merge(
    *models: AnyGraph,
    connect: Connect | None = None,
    inputs: Iterable[str] | None = None,
    outputs: Iterable[str] | None = None,
    share: Iterable[str] | None = None,
    prefixes: Sequence[str] | None = None,
    name: str | None = None,
    doc_string: str | None = None,
    opset: int | None = None,
) -> AnyGraph:
    """Joins models in a row. Opsets are aligned, and clashes between inner names are settled.

    Args:
        models: `Model`s, `onnx.ModelProto`s or bare `onnx.GraphProto`s.
        connect: `(output, input)` pairs, by name or index: one list for two models, or a list per
            joint. By default outputs feed the next model's inputs by position; `[]` connects nothing.
        inputs: The result's inputs. By default, the first model's, then the others' unconnected ones.
        outputs: The result's outputs. By default, the unconnected ones, then the last model's.
        share: Names of inputs that several models take and the result takes once.
        prefixes: For each model, a string to put before its names. Shared inputs get none.
        name: The graph's name. By default, those of the parts, joined.
        doc_string: By default, those of the parts, joined.
        opset: That of bare graphs (default 17).
    """
    check_arguments(merge, locals() | {"connect": None})  # which has a check of its own
    _check_counts(models, prefixes, opset)
    with paused_gc():
        parts = [working_copy(model, opset) for model in models]
        merged = merge_models(parts, connect, inputs, outputs, share, prefixes, name, doc_string)
        return same_kind(_richest(models), merged, *models)


def _check_counts(models: Sequence[AnyGraph], prefixes: Sequence[str] | None, opset: int | None) -> None:
    if any(isinstance(model, list | tuple) for model in models):
        raise GraftError(
            "each model is an argument of its own, and connections go by keyword: merge(a, b, connect=...)"
        )
    if len(models) < 2:
        raise GraftError(f"merging takes two models or more, not {len(models)}")
    if prefixes is not None and (isinstance(prefixes, str) or len(prefixes) != len(models)):
        raise GraftError(f"{len(models)} models need {len(models)} prefixes, of which some may be empty: {prefixes!r}")
    if not any(isinstance(model, GraphProto) for model in models):
        refuse_opset(models[0], opset)


def _richest(models: Sequence[AnyGraph]) -> AnyGraph:
    """Of mixed kinds, the one that can hold all that the others can."""
    return max(models, key=lambda model: (isinstance(model, Model), isinstance(model, ModelProto)))
