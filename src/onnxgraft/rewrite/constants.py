"""Keeping one copy of each constant."""

from collections.abc import Collection, Iterable

from onnxgraft.io.storage import Spill
from onnxgraft.ir import Graph, Node, Tensor, Value


def lift(node: Node) -> None:
    """Turns a Constant node into an initializer."""
    graph = node.graph
    assert graph
    graph._unlink(node)
    graph._adopt(node.output)


def inherit_names(new: Iterable[Value], gone: Collection[Value]) -> None:
    """A changed weight keeps its name, where its type and shape leave no doubt which it was."""
    for value in new:
        alike = [old for old in gone if (old.dtype, old.shape) == (value.dtype, value.shape)]
        if len(alike) == 1 and not value.name:
            value.name = alike[0].name


class ConstantPool:
    """The distinct constants of a main graph or function, with those of its subgraphs."""

    def __init__(self, root: Graph, *, share: bool) -> None:
        self._root = root
        self._share = share
        self._values: dict[Tensor, Value] = {}
        self._spill = Spill()

    def admit(self, value: Value) -> Value:
        """Takes in a computed constant. Returns what stands for it."""
        assert value.const
        value.const = self._spill.store(value.const)
        return self.share(value)

    def visible_twin(self, value: Value) -> Value | None:
        """An equal constant that can be read where `value` is."""
        known = self._values.get(value.const) if value.const else None
        return known if known and known.graph and not known.is_output and _encloses(known.graph, value.graph) else None

    def share(self, value: Value) -> Value:
        """Replaces an initializer by an equal one, if there is one. Outputs stay apart: they need names."""
        graph = value.graph
        if not self._share or value.const is None or value.is_output or graph is None:
            return value
        first = self._values.setdefault(value.const, value)
        if first is value:
            return value
        if first.graph is None or first.is_output:
            self._values[value.const] = value
            return value
        if not _encloses(first.graph, graph):
            self._root._adopt(first)
        value.replace_with(first)
        graph.remove(value)
        return first

    def forget_removed(self) -> None:
        self._values = {tensor: value for tensor, value in self._values.items() if value.graph}


def _encloses(outer: Graph, inner: Graph | None) -> bool:
    while inner is not None and inner is not outer:
        inner = inner.parent
    return inner is outer
