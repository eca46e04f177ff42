"""Copies of graphs. Weights are immutable, so copies share them."""

from collections.abc import Mapping
from typing import Any, TypeVar

from onnxgraft.ir.attributes import Ref
from onnxgraft.ir.graph import Function, Graph
from onnxgraft.ir.node import Node
from onnxgraft.ir.value import Value

G = TypeVar("G", bound=Graph)


class Cloner:
    """Copies nodes and graphs. Reads of values that are not in `copies` stay as they are.

    With `arguments`, references to a function's attributes are resolved.
    """

    def __init__(self, copies: Mapping[Value, Value] | None = None, arguments: Mapping[str, Any] | None = None) -> None:
        self.copies = dict(copies or {})
        self.arguments = arguments

    def graph(self, graph: G) -> G:
        copy: Any = Graph(graph.name, graph.opsets)
        if isinstance(graph, Function):
            copy = Function(graph.name, copy.opsets, graph.domain, graph.overload)
            copy.attributes = dict(graph.attributes)
        copy.source = graph.source
        copy.inputs = map(self.value, graph.inputs)
        self.body(graph, copy)
        copy._export(*(tuple(self.copies.get(v, v) for v in vs) for vs in (graph.outputs, graph._pinned)))
        result: G = copy
        return result

    def body(self, graph: Graph, into: Graph) -> list[Node]:
        """Copies the initializers and nodes, and returns the new nodes in order."""
        for value in graph._initializers:
            into.adopt(self.copies.get(value) or self.value(value))
        return [into.add(self.node(node)) for node in graph.sorted_nodes()]

    def node(self, node: Node) -> Node:
        copies = self.copies
        attributes: dict[str, Any] = node._attributes or {}
        if node.subgraphs or self.arguments is not None:
            resolved = ((name, self._attribute(value)) for name, value in attributes.items())
            attributes = {name: value for name, value in resolved if value is not None}
        inputs = [None if value.omitted else copies.get(value, value) for value in node.inputs]
        return node.variant(inputs, attributes, [self.value(value) for value in node.outputs])

    def value(self, value: Value) -> Value:
        copy = self.copies[value] = Value(value.name)
        copy._const, copy.default, copy.omitted = value._const, value.default, value.omitted
        copy.declare_like(value)
        return copy

    def _attribute(self, value: Any) -> Any:
        if isinstance(value, Ref):
            if self.arguments is None:
                return value
            # The caller's attribute belongs to the caller's scope: nothing in it is resolved here.
            return Cloner()._attribute(self.arguments.get(value.name))
        if isinstance(value, Graph):
            return self.graph(value)
        if isinstance(value, tuple) and value and isinstance(value[0], Graph):
            return tuple(map(self.graph, value))
        return value
