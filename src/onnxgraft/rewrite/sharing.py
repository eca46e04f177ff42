"""Common subexpressions: what has been computed on the way to a node, and need not be computed again."""

from collections.abc import Hashable, Iterator, Sequence

from onnxgraft.ir import Dim, DType, Expr, Node, Shape, Value
from onnxgraft.ir.attributes import comparable
from onnxgraft.ops.effects import has_side_effects
from onnxgraft.ops.elementwise import COMMUTATIVE

# Per size, only this many tensors that have or hold it are remembered.
_MOST_HOLDERS = 24


def _node_key(node: Node) -> Hashable:
    """Equal for nodes that give equal results."""
    values = node.inputs
    inputs: Hashable = values
    if node.op in COMMUTATIVE:
        inputs = frozenset(values)
    elif len(values) > 1:
        inputs = tuple([None if value.omitted else value for value in values])
    attributes: Hashable = None
    if node.has_attributes:
        defaults = node.signature.defaults if node.signature else {}
        attributes = frozenset(
            (name, comparable(value)) for name, value in node.attributes.items() if value != defaults.get(name)
        )
    return (
        node.op,
        inputs,
        attributes or None,
        len(node.outputs) > 1 and tuple([value.omitted for value in node.outputs]),
    )


def _is_alive(value: Value) -> bool:
    return (value.producer.graph if value.producer else value.graph) is not None


def _is_needed(value: Value) -> bool:
    if value.producer is None or value.is_output:
        return _is_alive(value)
    for reader in value.readers:  # noqa: SIM110 (three times as fast as `any`)
        if reader.op not in ("Shape", "Size"):
            return True
    return False


class _Scope:
    """What one graph has computed so far."""

    def __init__(self) -> None:
        self.nodes: dict[Hashable, Node] = {}
        self.contents: dict[Hashable, Value] = {}
        self.shapes: dict[Shape, Value] = {}
        self.having: dict[Dim, list[Value]] = {}
        self.holding: dict[Dim, list[Value]] = {}


class Available:
    """The nodes, shapes and sizes of one graph so far, and of the graphs around it."""

    def __init__(self, outer: Sequence[_Scope] = ()) -> None:
        self._own = _Scope()
        self._scopes = [*outer, self._own]

    def nested(self) -> "Available":
        """For a subgraph."""
        return Available(self._scopes)

    def twin_of(self, node: Node, *, remember: bool = True) -> Node | None:
        """An earlier node that computes the same."""
        if node.subgraphs or node.op == "Identity" or has_side_effects(node):
            return None
        key = _node_key(node)
        for scope in self._scopes:
            if (twin := scope.nodes.get(key)) and twin.graph is not None and twin is not node:
                return twin
        if remember:
            self._own.nodes[key] = node
        return None

    def remember(self, value: Value) -> None:
        dtype, shape, _, contents = value.known
        if shape and not ((first := self._own.shapes.get(shape)) and _is_needed(first)):
            self._own.shapes[shape] = value
            _note(self._own.having, shape, value)
        if contents is not None and not self.with_contents(dtype, shape, elements := value.elements()):
            self._own.contents[dtype, shape, elements] = value
            if dtype == DType.INT64 and value.rank <= 1:
                _note(self._own.holding, elements, value)

    def with_contents(self, dtype: DType | None, shape: Shape | None, elements: Shape) -> Value | None:
        found = (scope.contents.get((dtype, shape, elements)) for scope in self._scopes)
        return next((value for value in found if value and _is_alive(value)), None)

    def having(self, size: Dim) -> Iterator[Value]:
        """Tensors with an axis of this size that are needed for more than their shape, earliest first."""
        tensors = (value for scope in self._scopes for value in scope.having.get(size, ()))
        return filter(_is_needed, tensors)

    def holding(self, size: Dim) -> Iterator[Value]:
        """Scalars and vectors with this size among their elements."""
        return (value for scope in self._scopes for value in scope.holding.get(size, ()) if _is_alive(value))

    def recent_sizes(self, count: int) -> list[Dim]:
        held = self._own.holding
        return [size for size, _ in zip(reversed(held), range(count), strict=False)]


def _note(table: dict[Dim, list[Value]], sizes: Shape, value: Value) -> None:
    for size in dict.fromkeys(sizes):
        if isinstance(size, Expr):
            holders = table.setdefault(size, [])
            holders[:] = [*filter(_is_alive, holders), value][:_MOST_HOLDERS]
