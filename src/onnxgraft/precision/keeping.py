"""`--keep`: marking nodes, so that they are found again after optimising and left as they are."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from onnxgraft.errors import GraftError, did_you_mean
from onnxgraft.ir import Node, Value
from onnxgraft.ir.calls import callee, instantiate
from onnxgraft.model import Model
from onnxgraft.ops import traits
from onnxgraft.rewrite.inline import inline_functions, take_place

# In a node's name. What a change of opset makes of a node is named after it, and so has the mark too.
_MARK = "\x1ekept\x1e"


def is_kept(node: Node) -> bool:
    return _MARK in node.name


def finds(model: Model, pattern: str) -> bool:
    return any(_matches(node, pattern) for node in model.walk())


def mark(model: Model, patterns: Sequence[str]) -> None:
    """Inlines the functions. A call that is kept keeps all its nodes, and weights keep the nodes that read them."""
    for pattern in patterns:
        if not (nodes := [node for node in model.walk() if _matches(node, pattern)]):
            known = {name for node in model.walk() for name in (node.op_type, *_names(node))}
            raise GraftError(f"there is no node or operator {pattern!r} to keep{did_you_mean(pattern, known)}")
        _mark(nodes)
    while calls := [(n, f) for n in model.walk() if is_kept(n) and (f := callee(n, model.functions))]:
        call, function = calls[0]
        assert call.graph
        nodes, results = instantiate(call, function, call.graph)
        call.graph.opsets.update(function.opsets | call.graph.opsets)
        take_place(call, results)
        _mark(nodes)
    if patterns:
        inline_functions(model)
        fixed = [
            v for node in model.walk() if is_kept(node) and all(x.const for x in node.inputs) for v in node.outputs
        ]
        weights = traits.downstream(fixed, lambda node, value: all(x is value or x.const for x in node.inputs))
        _mark([node for value in weights for node in value.readers])


def unmarked(name: str) -> str:
    return name.replace(_MARK, "")


def unmark(model: Model) -> None:
    for graph in model.graphs():
        named: list[Node | Value] = [*graph.nodes, *graph.values()]
        for item in named:
            item.name = unmarked(item.name)


def _mark(nodes: list[Node]) -> None:
    for node in nodes:
        _mark([inner for body in node.subgraphs for inner in body.nodes])
        node.name += "" if is_kept(node) else _MARK


def _names(node: Node) -> list[str]:
    """Its own, its results' and its weights'."""
    weights = (value for value in node.inputs if value.const and len(value.const.shape) > 1)
    names = unmarked(node.name), *(value.name for value in (*node.outputs, *weights))
    return [name for name in names if name]


def _matches(node: Node, pattern: str) -> bool:
    is_named = any(name == pattern or fnmatchcase(name, pattern) for name in _names(node))
    return is_named or pattern.lower() == node.op_type.lower()
