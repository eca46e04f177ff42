"""Keeping one copy of each constant."""

from collections.abc import Hashable

from onnxgraft.io import views
from onnxgraft.io.storage import Spill
from onnxgraft.ir import DType, Graph, Node, Tensor, Value
from onnxgraft.rewrite.cost import TIED_BYTES
from onnxgraft.targets.cpu.fusions import must_stay_in_its_graph


def lift(node: Node) -> None:
    """Turns a Constant node into an initializer."""
    graph = node.graph
    assert graph
    graph.unlink(node)
    graph.adopt(node.output)


class ConstantPool:
    """The distinct constants of a main graph or function, with those of its subgraphs."""

    def __init__(self, root: Graph, *, share: bool) -> None:
        self._root = root
        self._share = share
        self._values: dict[Tensor, Value] = {}
        self._matrices: dict[Hashable, Value] = {}
        self._compared: set[Value] = set()
        self._spill = Spill()

    def store(self, value: Value) -> None:
        """Takes in a computed constant, whose data may then go to disk."""
        assert value.const
        value.const = self._spill.store(value.const)

    def visible_twin(self, value: Value) -> Value | None:
        """An equal constant that can be read where `value` is."""
        known = self._values.get(value.const) if value.const else None
        return known if known and known.graph and not known.is_output and _encloses(known.graph, value.graph) else None

    def twin_of(self, value: Value) -> Value | None:
        """An earlier initializer that equals this one. Outputs stay apart: they need names."""
        if not self._share or value.const is None or value.is_output or value.graph is None:
            return None
        first = self._values.setdefault(value.const, value)
        if first is not value and (first.graph is None or first.is_output):
            first = self._values[value.const] = value
        is_apart = first.graph is not value.graph and (must_stay_in_its_graph(first) or must_stay_in_its_graph(value))
        return None if first is value or is_apart else first

    def transposed_twin_of(self, value: Value) -> Value | None:
        """An earlier initializer that is the transpose of this large matrix."""
        data = value.const
        if not (self._share and data and len(data.shape) == 2 and value.graph) or value in self._compared:
            return None
        self._compared.add(value)
        if (
            value.is_output
            or min(data.shape) < 2
            or data.dtype.bits < 8
            or data.dtype == DType.STRING
            or data.nbytes <= TIED_BYTES
        ):
            return None
        first = self._matrices.setdefault(views.fingerprint(data), value)
        is_at_hand = first is not value and first.graph is not None and not first.is_output
        return first if is_at_hand and first.const and views.is_transpose(first.const, data) else None

    def merge(self, value: Value, twin: Value, *, transposed: bool = False) -> None:
        """Replaces an initializer by its twin, which moves to the root if it could not be read here."""
        assert value.graph
        assert twin.graph
        if not _encloses(twin.graph, value.graph):
            self._root.adopt(twin)
        if transposed:
            twin = value.graph.add(Node("Transpose", [twin], {"perm": (1, 0)}, name=f"{value.name}/Transpose")).output
            twin.name = value.name
        value.replace_with(twin)
        value.graph.remove(value)

    def forget_removed(self) -> None:
        self._values = {tensor: value for tensor, value in self._values.items() if value.graph}


def _encloses(outer: Graph, inner: Graph | None) -> bool:
    while inner is not None and inner is not outer:
        inner = inner.parent
    return inner is outer
