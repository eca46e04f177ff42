"""The measure that each built-in rewrite must lower, which is why rewriting ends whatever the rules.

It is four sums over all nodes, of which the first that changes decides:

1. the number of nodes;
2. the cost of their operators, which is far lower where they only compute sizes;
3. their depth, the longest path from an input. Transposes do not count, so that they may sink below other nodes;
4. the number and the depth of their operands.

Where the first two stay, no replaced value may get deeper, as then neither can the nodes after it.
"""

from collections.abc import Collection, Mapping

from onnxgraft.ir import Node, Value
from onnxgraft.ops.layout import RESHAPES
from onnxgraft.ops.reductions import REDUCTIONS

_USUAL_COST, _ON_DATA = 2, 16
_COSTS = {
    **dict.fromkeys(("Identity", "ConstantOfShape"), 0),
    **dict.fromkeys(RESHAPES, 1),
    **dict.fromkeys((*REDUCTIONS, "BatchNormalization", "CastLike", "GatherND"), 3),
    **dict.fromkeys(("Gemm", "Einsum"), 5),
}


class Progress:
    """For one sweep. Depths are worked out only where a tie needs them."""

    def __init__(self) -> None:
        self._depths: dict[Node | None, int] = {None: 0}

    def is_made(self, replacements: Mapping[Value, Value], added: Collection[Node], freed: Collection[Node]) -> bool:
        """For a replacement that leaves as many nodes, with any Identity that an output needs."""
        if not added:
            return True
        if growth := sum(map(_cost, added)) - sum(map(_cost, freed)):
            return growth < 0
        identities = len(freed) - len(added)
        deeper = (
            self._depth(new.producer) + bool(identities) > self._depth(old.producer)
            for old, new in replacements.items()
        )
        return not any(deeper) and self._depth_sums(added) < self._depth_sums(freed)

    def _depth_sums(self, nodes: Collection[Node]) -> tuple[int, int]:
        own = sum(self._depth(node) for node in nodes if node.op != "Transpose")
        return own, sum(
            self._depth(value.producer) + 1 + (value.const is None) for node in nodes for value in node.inputs
        )

    def _depth(self, node: Node | None) -> int:
        depths, pending = self._depths, [node]
        while pending:
            if (last := pending[-1]) is None or last in depths:
                pending.pop()
                continue
            # A shape is as easy to read off one tensor as off another.
            parents = [] if last.op == "Shape" else [value.producer for value in last.inputs]
            if waiting := [parent for parent in parents if parent not in depths]:
                pending += waiting
            else:
                depths[last] = 1 + max(map(depths.__getitem__, parents), default=0)
        return depths[node]


def _cost(node: Node) -> int:
    cost = _COSTS.get(node.op, _USUAL_COST)
    return cost * _ON_DATA if node.output.contents is None else max(cost, _USUAL_COST)
