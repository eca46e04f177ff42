"""Graphs and functions."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

import numpy.typing as npt
from onnx import FunctionProto, GraphProto

from onnxgraft.errors import GraftError, did_you_mean
from onnxgraft.ir.node import Node
from onnxgraft.ir.rewiring import Rewiring
from onnxgraft.ir.tensor import Tensor
from onnxgraft.ir.value import Value
from onnxgraft.ir.watched import Watched

FunctionKey: TypeAlias = tuple[str, str, str]


class Graph:
    """Nodes between inputs and outputs. Add nodes in any order: they are sorted on saving."""

    __slots__ = (
        "_initializers",
        "_inputs",
        "_nodes",
        "_opsets",
        "_outputs",
        "_pinned",
        "name",
        "owner",
        "source",
    )

    def __init__(self, name: str = "main", opsets: dict[str, int] | None = None) -> None:
        self.name = name
        # The node whose attribute this is.
        self.owner: Node | None = None
        self._opsets = Watched({"": 17} if opsets is None else opsets, self._recheck)
        self._nodes: dict[Node, None] = {}
        self._initializers: dict[Value, None] = {}
        self._inputs: tuple[Value, ...] = ()
        self._outputs = Rewiring(())
        self._pinned: tuple[Value, ...] = ()
        # The proto that this was read from, less the fields that we model.
        self.source: GraphProto | FunctionProto | None = None

    @property
    def parent(self) -> Graph | None:
        return self.owner.graph if self.owner else None

    @property
    def root(self) -> Graph:
        """The main graph or function in which this is nested."""
        graph = self
        while parent := graph.parent:
            graph = parent
        return graph

    @property
    def opsets(self) -> dict[str, int]:
        """The version of each operator domain; the standard domain is ""."""
        return self.root._opsets if self.owner else self._opsets

    @property
    def nodes(self) -> list[Node]:
        return list(self._nodes)

    @property
    def node_count(self) -> int:
        return len(self._nodes)

    @property
    def initializers(self) -> list[Value]:
        return list(self._initializers)

    @property
    def inputs(self) -> tuple[Value, ...]:
        """Assign to change them."""
        return self._inputs

    @inputs.setter
    def inputs(self, values: Iterable[Value]) -> None:
        self._inputs = tuple(values)
        for value in self._inputs:
            value.graph = self

    @property
    def outputs(self) -> tuple[Value, ...]:
        """Assign to change them."""
        return self._outputs.values

    @outputs.setter
    def outputs(self, values: Iterable[Value]) -> None:
        self._export(tuple(values), self._pinned)

    @property
    def pinned(self) -> tuple[Value, ...]:
        """The values that training info or quantisation annotations name. They count as outputs."""
        return self._pinned

    @pinned.setter
    def pinned(self, values: Iterable[Value]) -> None:
        self._export(self.outputs, tuple(values))

    def _export(self, outputs: tuple[Value, ...], pinned: tuple[Value, ...]) -> None:
        for value in self.outputs + self._pinned:
            value._exports -= 1
        self._outputs, self._pinned = Rewiring(outputs), pinned
        for value in outputs + pinned:
            value._exports += 1

    def _recheck(self) -> None:
        """The opsets have changed, or may have."""
        for node in self.walk():
            node._checked = None

    def _enter_owner(self, owner: Node) -> None:
        self.owner = owner
        for node in self.walk():
            node._checked = None
            for value in node.inputs:
                value._uses[node] = None

    def _leave_owner(self) -> None:
        """Its nodes stop counting as readers of outer values, which can then be removed."""
        self._opsets, self.owner = Watched(self.opsets, self._recheck), None
        inner = set(self.graphs())
        for node in self.walk():
            for value in node.inputs:
                if value.graph not in inner:
                    value._uses.pop(node, None)

    # Looking

    def values(self) -> Iterator[Value]:
        """The inputs, initializers and results of this graph itself."""
        yield from self._inputs
        inputs = set(self._inputs)
        yield from (value for value in self._initializers if value not in inputs)
        yield from (value for node in self._nodes for value in node.outputs if not value.omitted)

    def value(self, name: str) -> Value:
        """This graph's value of that name."""
        for value in self.values():
            if value.name == name:
                return value
        hint = did_you_mean(name, (value.name for value in self.values()))
        raise GraftError(f"graph {self.name!r} has no value {name!r}{hint}")

    def graphs(self) -> Iterator[Graph]:
        """This graph and all that are nested in it, outer ones first."""
        yield self
        for node in [node for node in self._nodes if node.subgraphs]:
            for subgraph in node.subgraphs:
                yield from subgraph.graphs()

    def walk(self) -> Iterator[Node]:
        """Every node, at any depth."""
        for node in self.nodes:
            yield node
            for subgraph in node.subgraphs:
                yield from subgraph.walk()

    def captures(self) -> list[Value]:
        """The values of outer graphs that are read here, at any depth."""
        reads = (value for node in self._nodes for value in node.reads)
        return list(dict.fromkeys(v for v in reads if v.graph is not self and not v.omitted))

    # Changing

    def add(self, node: Node) -> Node:
        node.graph, node._checked = self, None
        self._nodes[node] = None
        for subgraph in node.subgraphs:
            subgraph._recheck()
        for value in node.outputs:
            value.graph = self
        return node

    def add_constant(self, data: Tensor | npt.ArrayLike, name: str = "") -> Value:
        """Adds an initializer."""
        value = Value(name)
        value._hold(data if isinstance(data, Tensor) else Tensor(data))
        return self.adopt(value)

    def adopt(self, initializer: Value) -> Value:
        """Makes a value an initializer of this graph, wherever it was."""
        if initializer.graph:
            initializer.graph._initializers.pop(initializer, None)
        initializer.graph, initializer.producer = self, None
        self._initializers[initializer] = None
        return initializer

    def has_initializer(self, value: Value) -> bool:
        return value in self._initializers

    def drop_default(self, value: Value) -> None:
        """Makes an input one that must be fed."""
        self._initializers.pop(value, None)
        value.default = None

    def absorb(self, other: Graph) -> list[Node]:
        """Takes the initializers and nodes of a graph, which is left without outputs. Returns the nodes in order."""
        nodes = other.sorted_nodes()
        other._export((), ())
        other._nodes = {}
        for value in other.initializers:
            self.adopt(value)
        return list(map(self.add, nodes))

    def remove(self, item: Node | Value) -> None:
        """Removes a node or an initializer that nothing reads."""
        if item not in self._nodes and item not in self._initializers:
            raise GraftError(f"{item} is not in graph {self.name!r}, as a node or an initializer")
        for value in item.outputs if isinstance(item, Node) else [item]:
            if value.is_used:
                raise GraftError(f"{value.name!r} is still used: call replace_with on it first")
        if isinstance(item, Node):
            self.unlink(item)
        else:
            del self._initializers[item]
            item.graph = None

    def unlink(self, node: Node) -> None:
        """Takes a node out, even if its results are still read: the caller gives them another producer."""
        del self._nodes[node]
        node.graph, node.inputs = None, ()
        for subgraph in node.subgraphs:
            for inner in subgraph.nodes if subgraph.owner is node else ():
                subgraph.unlink(inner)

    def can_rename(self, value: Value) -> bool:
        """Whether a value is free to take over the name of an output."""
        return value.graph is self and not value.is_output and bool(value.producer or value.const)

    def _replace_output(self, old: Value, new: Value) -> None:
        if not self.can_rename(new):
            new = self.add(Node("Identity", [new], name=f"{old.name}/Identity")).output
        new._become_output(old)
        self._outputs.swap(old, new)
        self._pinned = tuple(new if value is old else value for value in self._pinned)
        new._exports, old._exports = old._exports, 0

    def sort(self) -> None:
        """Puts each node after those that it reads from, moving as few as it can."""
        self._nodes = self._in_order()

    def sorted_nodes(self) -> list[Node]:
        """The nodes in the order that `sort` would give them."""
        return list(self._in_order())

    def reorder(self, key: Callable[[Node], Any]) -> None:
        self._nodes = dict.fromkeys(sorted(self._nodes, key=key))

    def _in_order(self) -> dict[Node, None]:
        done: dict[Node, None] = {}
        for start in self._nodes:
            for value in start.reads:
                if value.producer is not None and value.producer not in done and value.graph is self:
                    break
            else:  # the usual case: it is in order
                done[start] = None
                continue
            path = {start: iter(start.reads)}
            node = start
            while path:
                for value in path[node]:
                    parent = value.producer
                    if parent is not None and parent not in done and parent.graph is self:
                        if parent in path:
                            raise GraftError(f"the graph has a cycle: {value.name!r} depends on itself")
                        node, path[parent] = parent, iter(parent.reads)
                        break
                else:
                    done[path.popitem()[0]] = None
                    node = next(reversed(path), node)
        return done

    def __deepcopy__(self, _: object) -> Graph:
        from onnxgraft.ir.clone import Cloner  # which is built on graphs

        return Cloner().graph(self)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r}, {len(self._nodes)} nodes)"


class Function(Graph):
    """A local function. `attributes` maps each parameter to its default, or to None."""

    __slots__ = ("attributes", "domain", "overload")

    def __init__(self, name: str, opsets: dict[str, int], domain: str, overload: str = "") -> None:
        super().__init__(name, opsets)
        self.domain, self.overload = domain, overload
        self.attributes: dict[str, Any] = {}

    @property
    def key(self) -> FunctionKey:
        return self.domain, self.name, self.overload


def graphs_in(attribute: object) -> tuple[Graph, ...]:
    if isinstance(attribute, tuple):
        return attribute if attribute and isinstance(attribute[0], Graph) else ()
    return (attribute,) if isinstance(attribute, Graph) else ()
