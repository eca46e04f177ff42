"""Catching surgery that has left a graph with loose ends."""

from onnxgraft.errors import GraftError
from onnxgraft.ir.graph import Graph
from onnxgraft.ir.value import Value


def check_edges(graph: Graph, visible: set[Value] | None = None) -> None:
    """`visible` has the values of the graphs around this one."""
    own, visible = set(graph.values()), set() if visible is None else visible
    for value in graph.outputs:
        if value not in own and not value.omitted:
            raise GraftError(f"the output {value.name!r} of {graph.name!r} is not defined in it: add its node")
    own -= visible
    visible |= own
    for node in graph._nodes:
        for value in node.inputs:
            if value not in visible and not value.omitted:
                raise GraftError(f"{node} reads {value.name!r}, which is not defined in its graph")
        for subgraph in node.subgraphs:
            check_edges(subgraph, visible)
    visible -= own
