"""Removing what nothing uses."""

from collections.abc import Container, Iterable

from onnxgraft.ir import Graph, Node, Value
from onnxgraft.ir.calls import reached
from onnxgraft.model import Model


def is_dead(node: Node) -> bool:
    for value in node.outputs:  # noqa: SIM110 (three times as fast as `all`)
        if value._uses or value._exports:
            return False
    return True


def release(values: Iterable[Value], keep: Container[Value] = ()) -> None:
    """Removes those of the values that are unused, and all that only they needed."""
    pending = list(values)
    while pending:
        value = pending.pop()
        graph, node = value.graph, value.producer
        if graph is None or value._uses or value._exports or value in keep:
            continue
        if node is None:
            if value in graph._initializers and (value.const or value not in graph.inputs):
                graph.remove(value)
        elif node.graph and is_dead(node) and not (keep and any(output in keep for output in node.outputs)):
            pending += node.reads
            graph._unlink(node)


def remove_dead(root: Graph) -> None:
    for graph in list(root.graphs()):
        for node in [node for node in graph._nodes if not node.outputs]:
            reads = node.reads
            graph._unlink(node)
            release(reads)
        release([*graph._initializers, *(node.output for node in graph._nodes if is_dead(node))])


def prune_model(model: Model) -> None:
    for root in model._roots():
        remove_dead(root)
    model.functions = reached(model.graph, model.functions)
