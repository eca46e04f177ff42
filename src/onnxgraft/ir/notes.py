"""Removing what is there only for people to read."""

import copy
from typing import Any

from onnxgraft.ir.graph import Graph
from onnxgraft.ir.tensor import Tensor


def strip_notes(graph: Graph) -> None:
    """The doc strings and the metadata of a graph, and of its own nodes, values and weights."""
    graph.source = _without_notes(graph.source)
    for node in graph._nodes:
        node.take_notes(None)
    for value in graph.values():
        value._source = _without_notes(value._source)
        if (data := value._const) and (source := _without_notes(data._source)) is not data._source:
            value._const = Tensor._stored(source, data._span)


def _without_notes(proto: Any) -> Any:
    """Protos are shared between copies of a model, so this makes a new one."""
    if proto is None or not (proto.doc_string or proto.metadata_props):
        return proto
    bare = copy.copy(proto)
    bare.ClearField("doc_string")
    bare.ClearField("metadata_props")
    return bare
