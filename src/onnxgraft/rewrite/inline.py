"""Putting the body of a function or branch in the place of its node."""

from collections.abc import Sequence

from onnxgraft.ir import Function, Graph, Node, Value
from onnxgraft.ir.calls import callee, check_inlined_size, instantiate, reached
from onnxgraft.ir.signature import find_signature
from onnxgraft.model import Model
from onnxgraft.rewrite.dead import release


def take_place(node: Node, results: Sequence[Value]) -> None:
    assert node.graph
    for old, new in zip(node.outputs, results, strict=False):
        if not old.omitted and new.producer and not new.is_output and new.graph is node.graph:
            new.name, new._declared = old.name, old._declared or new._declared
        old.replace_with(new)
    node.graph._unlink(node)


def inline_branch(node: Node, branch: Graph) -> list[Node]:
    """Replaces an If by one of its branches. Returns the nodes that moved, in order."""
    assert node.graph
    reads, results, nodes = node.reads, branch.outputs, list(branch._sorted())
    branch._export((), ())
    branch._nodes = {}
    for value in branch.initializers:
        node.graph._adopt(value)
    for moved in nodes:
        node.graph.add(moved)
    take_place(node, results)
    release(reads)
    return nodes


def _means_the_same(function: Function, opsets: dict[str, int], model: Model) -> bool:
    """Whether each operator of a function is the same under other opsets."""
    for node in function.walk():
        own = function.opsets.get(node.domain)
        if own == opsets.get(node.domain, own) or callee(node, model.functions):
            continue
        a, b = (find_signature(node.domain, node.op_type, version) for version in (own, opsets[node.domain]))
        if a is None or b is None or a.since != b.since:
            return False
    return True


def inline_functions(model: Model) -> None:
    """Inlines every call, apart from those whose operators would change meaning in the main graph."""
    if not model.functions:
        return
    check_inlined_size(model.graph, model.functions)
    fits: dict[Function, bool] = {}
    pending = list(model.graph.walk())[::-1]
    while pending:
        call = pending.pop()
        function = callee(call, model.functions)
        if function is None or call.graph is None:
            continue
        if function not in fits:
            fits[function] = _means_the_same(function, model.opsets, model)
            if fits[function]:
                model.opsets.update(function.opsets | model.opsets)
        if fits[function]:
            nodes, results = instantiate(call, function, call.graph)
            take_place(call, results)
            for node in reversed(nodes):
                pending += [*(inner for graph in node.subgraphs for inner in graph.walk()), node]
    emptied = {function.domain for function in fits}
    model.functions = reached(model.graph, model.functions)
    for domain in emptied - {"", *(node.domain for node in model.walk())}:
        model.opsets.pop(domain, None)
