"""Putting the body of a function or branch in the place of its node."""

from collections.abc import Iterable, Sequence

from onnxgraft.errors import GraftError
from onnxgraft.ir import Function, Graph, Node, Value
from onnxgraft.ir.calls import (
    EXPRESSION_DOMAIN,
    OUR_DOMAIN,
    OUR_VERSION,
    Functions,
    callee,
    callees,
    check_inlined_size,
    expression_body,
    instantiate,
    reached,
)
from onnxgraft.ir.clone import Cloner
from onnxgraft.ir.signature import find_signature
from onnxgraft.model import Model
from onnxgraft.rewrite.dead import release


def take_place(node: Node, results: Sequence[Value]) -> None:
    assert node.graph
    for old, new in zip(node.outputs, results, strict=False):
        if not old.omitted and new.producer and not new.is_output and new.graph is node.graph:
            new.name = old.name
            if old.is_declared:
                new.declare_like(old)
        old.replace_with(new)
    node.graph.unlink(node)


def inline_branch(node: Node, branch: Graph) -> list[Node]:
    """Replaces an If by one of its branches. Returns the nodes that moved, in order."""
    assert node.graph
    reads, results = node.reads, branch.outputs
    nodes = node.graph.absorb(branch)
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
    """Inlines expressions and calls, apart from those whose operators would change meaning in the main graph."""
    undo_compression(model)
    if model.functions:
        check_inlined_size(model.graph, model.functions)
        domains = {function.domain for function in model.functions.values()}
        _inline_calls(model.graph, model, model.functions)
        model.functions = reached(model.graph, model.functions)
        _drop_unused_imports(model, domains)


def undo_compression(model: Model) -> None:
    """Inlines `Expression` nodes and the functions that `compress` made, in other functions too."""
    if expressions := [(node, body) for node in model.walk() if (body := expression_body(node))]:
        order = _Order(model.graphs())
        for node, body in reversed(expressions):
            _inline_expression(node, body, order)
        order.restore()
        _drop_unused_imports(model, {EXPRESSION_DOMAIN})
    if ours := {key: function for key, function in model.functions.items() if function.domain == OUR_DOMAIN}:
        if (version := model.opsets.get(OUR_DOMAIN, OUR_VERSION)) > OUR_VERSION:
            raise GraftError(f"the model is compressed in format {version}; upgrade onnxgraft to read it")
        check_inlined_size(model.graph, model.functions)
        roots = [model.graph, *(function for key, function in model.functions.items() if key not in ours)]
        for root in roots:
            _inline_calls(root, model, ours)
        left = {key for root in roots if callees(root, ours) for key in reached(root, ours)}
        model.functions = {key: function for key, function in model.functions.items() if key not in ours or key in left}
        _drop_unused_imports(model, {OUR_DOMAIN})


class _Order:
    """New nodes are added at the end of a graph. This moves them to the place of the node that they replace."""

    def __init__(self, graphs: Iterable[Graph]) -> None:
        self._places: dict[Node, tuple[int, ...]] = {n: (i,) for g in graphs for i, n in enumerate(g.nodes)}
        self._changed: set[Graph] = set()

    def replace(self, old: Node, new: list[Node]) -> None:
        assert old.graph
        self._changed.add(old.graph)
        self._places |= {node: (*self._places.get(old, ()), i) for i, node in enumerate(new)}

    def restore(self) -> None:
        for graph in self._changed:
            graph.reorder(lambda node: self._places.get(node, ()))


def _inline_expression(node: Node, body: Graph, order: _Order) -> None:
    assert node.graph
    cloner = Cloner(dict(zip(body.inputs, node.inputs, strict=True)))
    order.replace(node, nodes := cloner.body(body, node.graph))
    made = {value for inner in nodes for value in inner.outputs if not value.const}
    results = [cloner.copies[value] for value in body.outputs]
    for value in made.intersection(results):  # which mlprodict declares as scalars of no type
        value.undeclare()
    take_place(node, results)


def _inline_calls(root: Graph, model: Model, functions: Functions) -> None:
    fits: dict[Function, bool] = {}
    pending, order = list(root.walk())[::-1], _Order(root.graphs())
    while pending:
        call = pending.pop()
        function = callee(call, functions)
        if function is None or call.graph is None:
            continue
        if function not in fits:
            fits[function] = _means_the_same(function, root.opsets, model)
            if fits[function]:
                root.opsets.update(function.opsets | root.opsets)
        if fits[function]:
            nodes, results = instantiate(call, function, call.graph)
            if function.domain == OUR_DOMAIN:
                _enter_scope(nodes, call.name[: call.name.rfind("/") + 1])
            order.replace(call, nodes)
            take_place(call, results)
            for node in reversed(nodes):
                pending += [*(inner for graph in node.subgraphs for inner in graph.walk()), node]
    order.restore()


def _enter_scope(nodes: list[Node], scope: str) -> None:
    """Names in our functions are relative to the scope of the call."""
    named: list[Node | Value] = [*nodes, *(value for node in nodes for value in node.outputs)]
    for item in named:
        if item.name and not item.name.startswith("/"):
            item.name = scope + item.name


def _drop_unused_imports(model: Model, domains: set[str]) -> None:
    """The model's own imports cover its functions too."""
    bodies: list[Model | Function] = [model, *model.functions.values()]
    for body in bodies:
        for domain in domains - {"", *(node.domain for node in body.walk())}:
            body.opsets.pop(domain, None)
