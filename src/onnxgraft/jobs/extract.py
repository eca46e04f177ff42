"""`extract`."""

from collections.abc import Iterable

from onnxgraft.errors import GraftError, did_you_mean
from onnxgraft.ir import Graph, Value
from onnxgraft.jobs.attachments import attach, detach
from onnxgraft.jobs.cutting import cut, listed
from onnxgraft.jobs.kinds import AnyGraph, refuse_opset, same_kind, working_copy
from onnxgraft.model import paused_gc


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
    refuse_opset(model, opset)
    with paused_gc():
        part = working_copy(model, opset)
        graph, notes = part.graph, detach(part)
        starts = None if inputs is None else _find(graph, inputs)
        cut(part, starts, graph.outputs if outputs is None else _find(graph, outputs))
        attach(graph, notes)
        return same_kind(model, part)


def _find(graph: Graph, names: Iterable[str]) -> list[Value]:
    values, wanted = {value.name: value for value in graph.values()}, listed(names)
    for name in wanted:
        if name not in values:
            raise GraftError(f"the main graph has no value {name!r}{_hint(graph, name)}")
    return [values[name] for name in wanted]


def _hint(graph: Graph, name: str) -> str:
    for node in graph.nodes:
        if name and node.name == name:
            return f"; that is a node, which gives {', '.join(repr(v.name) for v in node.outputs if not v.omitted)}"
    for inner in graph.graphs():
        if any(value.name == name for value in inner.values()):
            return f"; it lies inside a subgraph of {inner.owner}, where a model cannot be cut"
    return did_you_mean(str(name), (value.name for value in graph.values()))
