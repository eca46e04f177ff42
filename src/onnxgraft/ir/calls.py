"""Calls of local functions."""

import graphlib
from collections import Counter
from collections.abc import Mapping
from typing import TypeAlias

from onnxgraft.errors import GraftError
from onnxgraft.ir.attributes import Ref
from onnxgraft.ir.clone import Cloner
from onnxgraft.ir.graph import Function, FunctionKey, Graph, graphs_in
from onnxgraft.ir.node import Node
from onnxgraft.ir.value import Value

Functions: TypeAlias = Mapping[FunctionKey, Function]
# Under None, the nodes after inlining. Under the name of a function's attribute, the copies made of it.
_Size: TypeAlias = Counter[str | None]

MAX_NESTING = 64
MAX_INLINED_NODES = 1_000_000

# The domain of the functions that `compress` makes, and that of the nodes in its attribute form.
OUR_DOMAIN, OUR_VERSION = "onnxgraft", 1
EXPRESSION_DOMAIN = "mlprodict"


def callee(node: Node, functions: Functions) -> Function | None:
    """The function that a node calls. An operator that ONNX defines goes before a namesake."""
    function = functions.get((node.domain, node.op_type, node.overload))
    return function if function and node.is_unknown else None


def expression_body(node: Node) -> Graph | None:
    """The nodes that an `Expression` stands for."""
    if node.domain != EXPRESSION_DOMAIN or node.op_type != "Expression":
        return None
    body = node.attributes.get("expression")
    fits = isinstance(body, Graph) and (len(body.inputs), len(body.outputs)) == (len(node.inputs), len(node.outputs))
    return body if fits else None


def callees(graph: Graph, functions: Functions) -> list[Function]:
    """The function of each call in a graph, at any depth."""
    if not functions:
        return []
    defaults = graph.attributes.values() if isinstance(graph, Function) else ()
    bodies = [graph, *(default for default in defaults if isinstance(default, Graph))]
    return [found for body in bodies for node in body.walk() if (found := callee(node, functions))]


def reached(graph: Graph, functions: Functions) -> dict[FunctionKey, Function]:
    """The functions that a graph calls, directly or not."""
    seen: set[Function] = set()
    pending = [graph]
    while pending:
        new = set(callees(pending.pop(), functions)) - seen
        seen |= new
        pending += new
    return {key: function for key, function in functions.items() if function in seen}


def inlined_size(graph: Graph, functions: Functions) -> int:
    """The number of nodes once all calls are inlined. Refuses calls that never end."""
    calls = {body: callees(body, functions) for body in (graph, *functions.values())}
    try:
        order = list(graphlib.TopologicalSorter(calls).static_order())
    except graphlib.CycleError as error:
        raise GraftError(f"function {error.args[1][0].name!r} calls itself, which ONNX forbids") from None
    size: dict[Graph, _Size] = {}
    depth: dict[Graph, int] = {}
    for body in order:
        size[body] = _size(body, functions, size)
        depth[body] = _nesting(body) + max((depth[f] for f in calls[body]), default=0)
        if depth[body] > MAX_NESTING:
            raise GraftError(f"calls and subgraphs in {body.name!r} nest more than {MAX_NESTING} deep")
    return size[graph][None]


def _size(graph: Graph, functions: Functions, known: Mapping[Graph, _Size]) -> _Size:
    total: _Size = Counter()
    for node in graph._nodes:
        function = callee(node, functions) if functions else None
        total[None] += max(known[function][None], 1) if function else 1
        for name, value in (function.attributes | node.attributes if function else node.attributes).items():
            copies = known[function][name] if function else 1
            if isinstance(value, Ref):
                total[value.name] += copies
            for subgraph in graphs_in(value):
                total.update({key: count * copies for key, count in _size(subgraph, functions, known).items()})
    return total


def _nesting(graph: Graph) -> int:
    return 1 + max((_nesting(sub) for node in graph._nodes for sub in node.subgraphs), default=0)


def check_inlined_size(graph: Graph, functions: Functions) -> None:
    if functions and (size := inlined_size(graph, functions)) > MAX_INLINED_NODES:
        raise GraftError(f"the local functions multiply to {size:,} nodes, and the limit is {MAX_INLINED_NODES:,}")


def instantiate(call: Node, function: Function, into: Graph) -> tuple[list[Node], list[Value]]:
    """Copies a function's body for one call. Returns the new nodes and the results."""
    if len(call.inputs) > len(function.inputs) or len(call.outputs) > len(function.outputs):
        raise GraftError(f"{call} has more inputs or outputs than the function that it calls")
    actual = {formal: call.input(i) or Value.left_out() for i, formal in enumerate(function.inputs)}
    cloner = Cloner(actual, function.attributes | call.attributes)
    return cloner.body(function, into), [cloner.copies[value] for value in function.outputs]
