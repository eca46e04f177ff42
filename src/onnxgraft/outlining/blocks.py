"""Repeated blocks become calls of one function."""

from collections import Counter
from collections.abc import Hashable

from onnxgraft.ir import Node, Ref
from onnxgraft.outlining.naming import Scopes
from onnxgraft.outlining.outliner import Outliner, is_stored
from onnxgraft.outlining.repeats import Round, find_repeats

_MOST_NESTED = 8


def outline_blocks(outliner: Outliner, *, least_saving: int = 1) -> dict[Node, list[Node]]:
    """Makes a function of each block that saves so many stored nodes. Returns the nodes behind each outermost call."""
    graphs = list(outliner.model.graphs())
    kinds: dict[Hashable, int] = {}
    rounds = find_repeats(
        graphs, lambda node: kinds.setdefault(_kind(node), len(kinds)) if outliner.can_move(node) else None
    )
    chosen, scopes = _worth_naming(rounds, least_saving), Scopes(graphs)
    pieces: dict[Node, list[Node]] = {}
    for kind in rounds:
        for pair in kind.pairs:
            fewer, more = sorted((pieces.pop(last, [last]) for last in pair), key=len)
            more += fewer
            pieces[pair[1]] = more
        if kind in chosen and outliner.room:
            instances = [pieces[last] for _, last in kind.pairs]
            calls = outliner.into_function(instances, *scopes.name(instances))
            for (_, last), call in zip(kind.pairs, calls, strict=True):
                scopes.stand_for(call, pieces[last])
                pieces[last] = [call]
    return {node: members for graph in graphs for node in graph.nodes if (members := scopes.members.get(node))}


def _kind(node: Node) -> Hashable:
    """Equal for nodes that differ only in what a call can pass: inputs and the values of attributes."""
    assert node.graph
    return (
        (node.domain, node.op_type, node.overload, node.graph.opsets.get(node.domain)),
        tuple([None if value.omitted else is_stored(value) for value in node.inputs]),
        # What an unknown operator declares is all that is known of its results, so it must agree.
        tuple([value.omitted or ((value.dtype,) if node.is_opaque else None) for value in node.outputs]),
        frozenset([(name, _sort(value)) for name, value in node.attributes.items()]),
    )


def _sort(attribute: object) -> Hashable:
    if isinstance(attribute, Ref):
        return attribute.type
    return tuple(map(type, (attribute, *attribute[:1]) if isinstance(attribute, tuple) else (attribute,)))


def _worth_naming(rounds: list[Round], least_saving: int) -> set[Round]:
    # A kind is used where it joined nothing more, and once in the body of each kind that it is part of.
    uses: Counter[Hashable] = Counter({kind: len(kind.pairs) for kind in rounds})
    for kind in rounds:
        uses.subtract(dict.fromkeys(kind.parts, len(kind.pairs) - 1))
    chosen: set[Round] = set()
    nodes: dict[Hashable, int] = {}
    depth: dict[Hashable, int] = {}
    for kind in rounds:
        nodes[kind] = sum(nodes.get(part, 1) for part in kind.parts)
        depth[kind] = max(depth.get(part, 0) for part in kind.parts)
        saving = nodes[kind] * uses[kind] - (nodes[kind] + uses[kind])
        if saving >= least_saving and depth[kind] < _MOST_NESTED:
            chosen.add(kind)
            nodes[kind] = 1
            depth[kind] += 1
    return chosen
