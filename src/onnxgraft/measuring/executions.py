"""Which nodes really ran, how often and at what sizes, from the events of ONNX Runtime's profiler."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from onnxgraft.ir import Graph, Node, Tensor, Value
from onnxgraft.measuring.workload import multiply_adds

_Shapes = tuple[tuple[int, ...], ...]


class Execution(NamedTuple):
    """The runtime lists only tensors, and leaves out the weights that it has packed."""

    operands: _Shapes
    results: _Shapes


def executions_in(events: Iterable[dict[str, Any]]) -> dict[str, Counter[Execution]]:
    """By the name of the node."""
    found: dict[str, Counter[Execution]] = defaultdict(Counter)
    for event in events:
        if (name := event["name"].removesuffix("_kernel_time")) != event["name"]:
            sides = (event["args"].get(f"{side}_type_shape", ()) for side in ("input", "output"))
            shapes = (tuple(tuple(shape) for tensor in side for shape in tensor.values()) for side in sides)
            found[name][Execution(*shapes)] += 1
    return found


def is_predictable(graph: Graph) -> bool:
    """Whether each node runs once, at sizes that are known without a run."""
    shapes = (value.shape for node in graph.nodes for value in node.outputs if not value.omitted)
    is_fixed = all(shape is not None and all(isinstance(size, int) for size in shape) for shape in shapes)
    return is_fixed and not any(node.subgraphs for node in graph.nodes)


def replay(graph: Graph, ran: Mapping[Node, Counter[Execution]]) -> Counter[Node]:
    """The multiply-adds of each node. Its results are left with the largest shapes that they had."""
    counts = Counter[Node]()
    for node, executions in ran.items():
        for execution, times in executions.items():
            _give_operands(node, execution.operands)
            _give_results(node, execution.results)
            counts[node] += times * multiply_adds(node)
    for node in graph.walk():
        if node in ran:
            _give_results(node, max((one.results for one in ran[node]), key=lambda all_: sum(map(math.prod, all_))))
        elif node.graph is graph:  # it has run under another name, as where the runtime has no kernel for it
            counts[node] = multiply_adds(node)
        else:
            for value in _present(node.outputs):
                value.shape = None
    return counts


def _present(values: Iterable[Value]) -> list[Value]:
    return [value for value in values if not value.omitted]


def _give_operands(node: Node, shapes: _Shapes) -> None:
    values, left = _present(node.inputs), list(shapes)
    for place, value in enumerate(values):
        weights = value.const or value.default
        is_packed = isinstance(weights, Tensor) and len(left) < len(values) - place and left[:1] != [weights.shape]
        if left and not is_packed:
            shape = left.pop(0)
            value.shape = value.shape if value.const else shape


def _give_results(node: Node, shapes: _Shapes) -> None:
    if len(values := _present(node.outputs)) == len(shapes):
        for value, shape in zip(values, shapes, strict=True):
            value.shape = shape
