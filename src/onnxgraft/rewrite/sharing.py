"""Finding nodes that compute what an earlier one does."""

from collections.abc import Hashable

from onnxgraft.ir import Node, Tensor, Value
from onnxgraft.ops.elementwise import COMMUTATIVE
from onnxgraft.ops.generators import is_random


def signature_of(node: Node) -> Hashable:
    """Equal for nodes that give equal results."""
    inputs: Hashable = node.inputs
    if node.op in COMMUTATIVE:
        inputs = frozenset(node.inputs)
    elif any(value.omitted for value in node.inputs):
        inputs = tuple(None if value.omitted else value for value in node.inputs)
    attributes: Hashable = None
    if node.attributes and node.signature:
        defaults = node.signature.defaults
        # As text, so that -0.0 is not 0.0 and NaN is NaN.
        attributes = frozenset(
            (name, value if isinstance(value, Tensor) else repr(value))
            for name, value in node.attributes.items()
            if value != defaults.get(name)
        )
    return node.op, inputs, attributes or None, tuple([value.omitted for value in node.outputs])


class Available:
    """The nodes that have been passed on the way to the present one."""

    def __init__(self, outer: "Available | None" = None) -> None:
        self._outer = outer
        self._nodes: dict[Hashable, Node] = {}

    def _find(self, key: Hashable) -> Node | None:
        node = self._nodes.get(key)
        if node is not None and node.graph is not None:
            return node
        return self._outer._find(key) if self._outer else None

    def twin_of(self, node: Node) -> dict[Value, Value] | None:
        """Maps a node's results to those of an earlier equal node; or else remembers the node."""
        if node.subgraphs or node.op == "Identity" or is_random(node):
            return None
        key = signature_of(node)
        if (twin := self._find(key)) and twin is not node:
            return dict(zip(node.outputs, twin.outputs, strict=True))
        self._nodes[key] = node
        return None
