"""Running an If, Loop or Scan that reads only constants."""

import itertools
from collections.abc import Sequence

import numpy as np

from onnxgraft.ir import Array, Graph, Node, Tensor, Unknown
from onnxgraft.ir.clone import Cloner
from onnxgraft.ops.evaluation import evaluate, expected_bytes
from onnxgraft.ops.generators import is_random
from onnxgraft.ops.inference import Inference
from onnxgraft.ops.registry import MALFORMED

MAX_STEPS = 2000
_LARGEST_BYTES = 1 << 16


def interpret(node: Node) -> list[Tensor | None] | None:
    """The node's results, or None if they take too long or cannot be computed."""
    assert node.graph
    scratch = Graph(opsets=node.graph.opsets)
    copy = scratch.add(Cloner().node(node))
    try:
        return [Tensor(array) for array in _Interpreter().control(copy)]
    except (*MALFORMED, AttributeError):
        return None
    finally:
        scratch._unlink(copy)


class _Interpreter:
    """Keeps the state of a run in the `const` of each value."""

    def __init__(self) -> None:
        self._steps_left = MAX_STEPS
        self._inference = Inference()

    def control(self, node: Node) -> list[Array]:
        if node.op == "If":
            return self._run(node["then_branch" if node.inputs[0].numpy().item() else "else_branch"], [])
        if node.op == "Loop":
            return self._loop(node)
        if node.op == "Scan" and node.version >= 9:
            return self._scan(node)
        raise Unknown(f"{node} is not ours to run")

    def _run(self, graph: Graph, arguments: Sequence[Array]) -> list[Array]:
        self._steps_left -= len(graph._nodes) + 1
        if self._steps_left < 0:
            raise Unknown("it takes too long")
        for value, array in zip(graph.inputs, arguments, strict=True):
            value.const, value._sizes = Tensor(array), None
            Inference.initializer(value)
        for node in graph._nodes:
            if node.op != "Constant":
                for value, data in zip(node.outputs, self._results(node), strict=True):
                    value.const, value._sizes = data, None
                    Inference.initializer(value)
        return [value.numpy() for value in graph.outputs]

    def _results(self, node: Node) -> Sequence[Tensor | None]:
        if node.subgraphs:
            return list(map(Tensor, self.control(node)))
        node.output.const = None
        self._inference.node(node)
        size = expected_bytes(node) if node.signature and not is_random(node) else None
        results = None if size is None or size > _LARGEST_BYTES else evaluate(node)
        if results is None:
            raise Unknown(f"{node} cannot be computed")
        return results

    def _loop(self, node: Node) -> list[Array]:
        body, limit, condition = node["body"], node.input(0), node.input(1)
        state = [value.numpy() for value in node.inputs[2:]]
        go_on = condition.numpy().item() if condition else True
        counter_shape, condition_shape = ((1,) * len(value.shape or ()) for value in body.inputs[:2])
        collected = []
        for turn in range(limit.numpy().item()) if limit else itertools.count():
            if not go_on:
                break
            head = np.full(counter_shape, turn, np.int64), np.full(condition_shape, True)
            again, *results = self._run(body, [*head, *state])
            if not (go_on := again.item()) and not condition:
                raise Unknown("runtimes differ on whether the body can stop a counted loop")
            state = results[: len(state)]
            collected.append(results[len(state) :])
        return state + [np.stack(column) for column in zip(*collected, strict=True)]

    def _scan(self, node: Node) -> list[Array]:
        arrays, count = [value.numpy() for value in node.inputs], node["num_scan_inputs"]
        state, outputs = arrays[:-count], len(node.outputs) - len(arrays) + count
        scanned = zip(arrays[-count:], _ways(node, "input", count), strict=True)
        collected = []
        for rows in zip(*(np.moveaxis(x, axis, 0)[::step] for x, (axis, step) in scanned), strict=True):
            results = self._run(node["body"], [*state, *rows])
            state = results[: len(state)]
            collected.append(results[len(state) :])
        columns = zip(zip(*collected, strict=True), _ways(node, "output", outputs), strict=True)
        return state + [np.stack(column[::step], axis) for column, (axis, step) in columns]


def _ways(scan: Node, side: str, count: int) -> list[tuple[int, int]]:
    """The axis and the step of each scanned input or output."""
    axes, directions = (scan[f"scan_{side}_{what}"] or [0] * count for what in ("axes", "directions"))
    return [(axis, -1 if backward else 1) for axis, backward in zip(axes, directions, strict=True)]
