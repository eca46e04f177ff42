"""Names. Edges are references, so names matter only when a graph is written."""

from onnxgraft.ir.calls import expression_body
from onnxgraft.ir.graph import Graph
from onnxgraft.ir.value import Value


class Namer:
    """Hands out names that are not taken."""

    def __init__(self, taken: set[str] | None = None) -> None:
        self.taken = set() if taken is None else taken
        self._counts: dict[str, int] = {}

    def fresh(self, stem: str) -> str:
        name = stem
        while name in self.taken:
            self._counts[stem] = self._counts.get(stem, 0) + 1
            name = f"{stem}_{self._counts[stem]}"
        self.taken.add(name)
        return name


def needed_names(root: Graph, *, shadowing: bool) -> dict[Value, str]:
    """New names for the values that have none, or one that clashes. The interface goes first.

    ONNX lets a subgraph reuse a name that the outer graph defines only later; `shadowing` allows it.
    """
    namer = Namer({value.name for graph in root.graphs() for value in graph.values()})
    renamed: dict[Value, str] = {}
    visible: set[str] = set()

    def visit(graph: Graph) -> None:
        own = {""}
        kept = _found_by_name(graph)
        for value in dict.fromkeys((*graph.inputs, *graph.outputs, *graph._pinned, *graph.values())):
            if value.name in own or (value.name in visible and value not in kept):
                made = (value.producer.name or value.producer.op_type) if value.producer else "const"
                renamed[value] = namer.fresh(value.name or made)
            own.add(value.name)
        if not any(node.subgraphs for node in graph._nodes):
            return
        own -= visible
        early = (value.name for value in (*graph.inputs, *graph._initializers))
        visible.update(early if shadowing else own)
        for node in graph.sorted_nodes():
            for subgraph in node.subgraphs:
                visit(subgraph)
            if body := expression_body(node):  # its inputs and outputs have the same names as the node's
                pairs = zip((*body.inputs, *body.outputs), (*node.inputs, *node.outputs), strict=True)
                renamed.update({ours: renamed.get(its, its.name) for ours, its in pairs if ours.name == its.name})
            visible.update(value.name for value in node.outputs)
        visible.difference_update(own)

    visit(root)
    return renamed


def _found_by_name(graph: Graph) -> set[Value]:
    """A private operator may look up its subgraph's inputs and outputs by name, so they may hide outer values."""
    if graph.owner is None or not graph.owner.is_unknown or expression_body(graph.owner):
        return set()
    read = {value.name for value in graph.captures()}
    return {value for value in (*graph.inputs, *graph.outputs) if value.name not in read}


def settle_names(root: Graph) -> None:
    """Sorts the nodes, and makes names as distinct as ONNX Runtime needs them."""
    for graph in root.graphs():
        graph.sort()
        namer, seen = Namer({node.name for node in graph._nodes}), set()
        for node in graph._nodes:
            if node.name and node.name in seen:
                node.name = namer.fresh(node.name)
            seen.add(node.name)
    for value, name in needed_names(root, shadowing=False).items():
        value.name = name
