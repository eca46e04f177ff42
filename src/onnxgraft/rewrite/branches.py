"""What a branch knows of its condition."""

from collections.abc import Iterator

import numpy as np

from onnxgraft.ir import Array, Graph, Node, Value


def known_inside(branch: Graph) -> Iterator[tuple[Value, Array, list[Node]]]:
    """The condition, and what it is the negation of: each with its data in the branch, and its readers there."""
    assert branch.owner
    condition, truth = branch.owner.inputs[0], branch is branch.owner["then_branch"]
    while condition.const is None and condition.shape is not None and set(condition.shape) <= {1}:
        if readers := [reader for reader in condition.readers if _lies_in(reader.graph, branch)]:
            yield condition, np.full((1,) * condition.rank, truth), readers
        if condition.op != "Not":
            return
        condition, truth = condition.operands[0], not truth


def _lies_in(graph: Graph | None, outer: Graph) -> bool:
    """The subgraph of an unknown operator may not see the graphs around it."""
    while graph is not None and graph is not outer and graph.owner and not graph.owner.is_opaque:
        graph = graph.parent
    return graph is outer
