"""Removing what nothing uses."""

from collections.abc import Container, Iterable

from onnxgraft.ir import Graph, Value
from onnxgraft.ir.calls import reached
from onnxgraft.model import Model


def release(values: Iterable[Value], keep: Container[Value] = ()) -> None:
    """Removes those of the values that are unused, and all that only they needed."""
    pending = list(values)
    while pending:
        value = pending.pop()
        graph, node = value.graph, value.producer
        if graph is None or value.is_used or value in keep:
            continue
        if node is None:
            if graph.has_initializer(value) and (value.const or value not in graph.inputs):
                graph.remove(value)
        elif node.graph and node.is_dead and not (keep and any(output in keep for output in node.outputs)):
            pending += node.reads
            graph.unlink(node)


def remove_dead(root: Graph) -> None:
    for graph in list(root.graphs()):
        for node in [node for node in graph.nodes if not node.outputs]:
            reads = node.reads
            graph.unlink(node)
            release(reads)
        release([*graph.initializers, *(node.output for node in graph.nodes if node.is_dead)])


def prune_model(model: Model) -> None:
    for root in model.roots():
        remove_dead(root)
    model.functions = reached(model.graph, model.functions)
