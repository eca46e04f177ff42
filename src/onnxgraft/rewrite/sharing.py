"""What has been computed on the way to a node, so that it need not be computed again."""

from collections.abc import Hashable, Iterator

from onnxgraft.ir import Dim, DType, Expr, Node, Shape, Tensor, Value
from onnxgraft.ops.elementwise import COMMUTATIVE
from onnxgraft.ops.generators import is_random

# Per size, only this many tensors that have or hold it are remembered.
_MOST_HOLDERS = 24


def _node_key(node: Node) -> Hashable:
    """Equal for nodes that give equal results."""
    inputs: Hashable = node.inputs
    if node.op in COMMUTATIVE:
        inputs = frozenset(node.inputs)
    elif len(node.inputs) > 1:
        inputs = tuple([None if value.omitted else value for value in node.inputs])
    attributes: Hashable = None
    if node.attributes and node.signature:
        defaults = node.signature.defaults
        # As text, so that -0.0 is not 0.0 and NaN is NaN.
        attributes = frozenset(
            (name, value if isinstance(value, Tensor) else repr(value))
            for name, value in node.attributes.items()
            if value != defaults.get(name)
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
    return any(reader.op not in ("Shape", "Size") for reader in value._uses)


class Available:
    """The nodes, shapes and sizes of one graph so far, and of the graphs around it."""

    def __init__(self, outer: "Available | None" = None) -> None:
        self._scopes: list[Available] = [*(outer._scopes if outer else ()), self]
        self._nodes: dict[Hashable, Node] = {}
        self._contents: dict[Hashable, Value] = {}
        self._shapes: dict[Shape, Value] = {}
        self._having: dict[Dim, list[Value]] = {}
        self._holding: dict[Dim, list[Value]] = {}

    def twin_of(self, node: Node, *, remember: bool = True) -> Node | None:
        """An earlier node that computes the same."""
        if node.subgraphs or node.op == "Identity" or is_random(node):
            return None
        key = _node_key(node)
        for scope in self._scopes:
            if (twin := scope._nodes.get(key)) and twin.graph is not None and twin is not node:
                return twin
        if remember:
            self._nodes[key] = node
        return None

    def remember(self, value: Value) -> None:
        shape = value.shape
        if shape and not ((first := self._shapes.get(shape)) and _is_needed(first)):
            self._shapes[shape] = value
            _note(self._having, shape, value)
        if value._sizes is not None and not self.with_contents(value.dtype, shape, elements := value.elements()):
            self._contents[value.dtype, shape, elements] = value
            if value.dtype == DType.INT64 and value.rank <= 1:
                _note(self._holding, elements, value)

    def with_contents(self, dtype: DType | None, shape: Shape | None, elements: Shape) -> Value | None:
        found = (scope._contents.get((dtype, shape, elements)) for scope in self._scopes)
        return next((value for value in found if value and _is_alive(value)), None)

    def having(self, size: Dim) -> Iterator[Value]:
        """Tensors with an axis of this size that are needed for more than their shape, earliest first."""
        tensors = (value for scope in self._scopes for value in scope._having.get(size, ()))
        return filter(_is_needed, tensors)

    def holding(self, size: Dim) -> Iterator[Value]:
        """Scalars and vectors with this size among their elements."""
        return (value for scope in self._scopes for value in scope._holding.get(size, ()) if _is_alive(value))

    def recent_sizes(self, count: int) -> list[Dim]:
        held = self._holding
        return [size for size, _ in zip(reversed(held), range(count), strict=False)]


def _note(table: dict[Dim, list[Value]], sizes: Shape, value: Value) -> None:
    for size in dict.fromkeys(sizes):
        if isinstance(size, Expr):
            holders = table.setdefault(size, [])
            holders[:] = [*filter(_is_alive, holders), value][:_MOST_HOLDERS]
