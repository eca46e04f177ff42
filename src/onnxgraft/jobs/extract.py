"""`extract`."""

from collections.abc import Iterable

from onnxgraft.errors.arguments import check_arguments
from onnxgraft.model import paused_gc
from onnxgraft.passes.annotations import attach, detach
from onnxgraft.passes.cutting import cut, named_values
from onnxgraft.working_copies import AnyGraph, refuse_opset, same_kind, working_copy


def extract(
    model: AnyGraph,
    inputs: Iterable[str] | None = None,
    outputs: Iterable[str] | None = None,
    *,
    opset: int | None = None,
) -> AnyGraph:
    """Returns the part of a model that computes `outputs` from `inputs`.

    Args:
        model: A `Model`, an `onnx.ModelProto` or a bare `onnx.GraphProto`.
        inputs: Names of any values of the main graph. By default, the model's inputs that the part needs.
        outputs: Names of any values of the main graph. By default, the model's outputs.
        opset: That of a bare graph (default 17).
    """
    check_arguments(extract, locals())
    refuse_opset(model, opset)
    with paused_gc():
        part = working_copy(model, opset)
        graph, notes = part.graph, detach(part)
        starts = None if inputs is None else named_values(graph, inputs)
        cut(part, starts, graph.outputs if outputs is None else named_values(graph, outputs))
        attach(graph, notes)
        return same_kind(model, part)
