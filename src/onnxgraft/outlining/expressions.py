"""A result that is read once is fused with its reader."""

from collections.abc import Iterator

from onnxgraft.ir import Graph, Node
from onnxgraft.ir.calls import OUR_DOMAIN, callee
from onnxgraft.outlining.outliner import Outliner


def outline_expressions(outliner: Outliner, *, as_attribute: bool) -> None:
    model = outliner.model
    ours = {function for function in model.functions.values() if function.domain == OUR_DOMAIN}
    found = [
        nodes
        for graph in model.graphs()
        for nodes in _expressions(graph, outliner, as_attribute)
        # A block that is one expression needs no second wrapping.
        if len(nodes) > 1 and not (graph in ours and len(nodes) == graph.node_count)
    ]
    if not as_attribute and len(found) > outliner.room:
        found = sorted(found, key=len, reverse=True)[: outliner.room]
    for nodes in found:
        if as_attribute:
            outliner.into_attribute(nodes)
        else:
            outliner.into_function([nodes], "expression", [""])


def _expressions(graph: Graph, outliner: Outliner, as_attribute: bool) -> Iterator[list[Node]]:
    """Calls stay out of expressions, where they would hide the layers."""
    expression_of: dict[Node, list[Node]] = {}
    for node in reversed(graph.sorted_nodes()):
        if outliner.can_move(node, into_function=not as_attribute) and not callee(node, outliner.model.functions):
            expression_of[node] = _reading_expression(node, expression_of) or []
            expression_of[node].append(node)
    return (nodes for last, nodes in reversed(expression_of.items()) if last is nodes[0])


def _reading_expression(node: Node, expression_of: dict[Node, list[Node]]) -> list[Node] | None:
    """The expression that alone reads a node's results, each of them once."""
    used = [value for value in node.outputs if value.is_used]
    if not used or not all(value.has_one_reader for value in used):
        return None
    first, *others = (expression_of.get(value.readers[0]) for value in used)
    return first if all(other is first for other in others) else None
