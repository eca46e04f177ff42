"""Running an If, Loop or Scan that reads only constants."""

import itertools
from collections.abc import Sequence

import numpy as np

from onnxgraft.ir import Array, Graph, Impossible, Node, Tensor, Unknown, Value, well_formed
from onnxgraft.ir.clone import Cloner
from onnxgraft.ops import control
from onnxgraft.ops.effects import has_side_effects
from onnxgraft.ops.evaluation import evaluate, expected_bytes
from onnxgraft.ops.inference import Inference
from onnxgraft.ops.registry import axis_in

_MOST_NODES = 2000
_LARGEST_BYTES = 1 << 16


def interpret(node: Node) -> list[Tensor | None] | None:
    """The node's results, or None if they take too long or cannot be computed."""
    assert node.graph
    scratch = Graph(opsets=node.graph.opsets)
    copy = scratch.add(Cloner().node(node))
    try:
        return [Tensor(array) for array in _Interpreter().control(copy)]
    except (Unknown, Impossible):
        return None
    finally:
        scratch.unlink(copy)


class _Interpreter:
    """Keeps the state of a run in the `const` of each value."""

    def __init__(self) -> None:
        self._nodes_left = _MOST_NODES
        self._inference = Inference()

    def control(self, node: Node) -> list[Array]:
        if not control.is_understood(node):
            raise Unknown(f"{node} is not ours to run")
        if node.op == "If":
            return self._run(node["then_branch" if _number(node.inputs[0].numpy()) else "else_branch"], [])
        return self._loop(node) if node.op == "Loop" else self._scan(node)

    def _run(self, graph: Graph, arguments: Sequence[Array]) -> list[Array]:
        self._nodes_left -= graph.node_count + 1
        if self._nodes_left < 0:
            raise Unknown("it takes too long")
        for value, array in zip(graph.inputs, arguments, strict=True):
            _hold(value, Tensor(array))
        for value in graph.initializers:
            Inference.initializer(value)
        for node in graph.nodes:
            if node.op == "Constant" and node.outputs:
                Inference.initializer(node.output)
            elif node.outputs:
                for value, data in zip(node.outputs, self._results(node), strict=True):
                    _hold(value, data)
        return [value.numpy() for value in graph.outputs]

    def _results(self, node: Node) -> Sequence[Tensor | None]:
        if node.subgraphs:
            return list(map(Tensor, self.control(node)))
        node.output.const = None
        self._inference.node(node)
        size = None if has_side_effects(node) else expected_bytes(node)
        results = None if size is None or size > _LARGEST_BYTES else evaluate(node)
        if results is None:
            raise Unknown(f"{node} cannot be computed")
        return results

    def _loop(self, node: Node) -> list[Array]:
        body, limit, condition = node["body"], node.input(0), node.input(1)
        state = [value.numpy() for value in node.inputs[2:]]
        go_on = _number(condition.numpy()) if condition else True
        counter_shape, condition_shape = ((1,) * len(value.declared.shape or ()) for value in body.inputs[:2])
        collected = []
        for turn in range(_number(limit.numpy())) if limit else itertools.count():
            if not go_on:
                break
            head = np.full(counter_shape, turn, np.int64), np.full(condition_shape, True)
            again, *results = self._run(body, [*head, *state])
            if not (go_on := _number(again)) and not condition:
                raise Unknown("runtimes differ on whether the body can stop a counted loop")
            state = results[: len(state)]
            collected.append(results[len(state) :])
        return state + _stacked(collected, [(0, 1)] * (len(node.outputs) - len(state)))

    def _scan(self, node: Node) -> list[Array]:
        arrays, count = [value.numpy() for value in node.inputs], node["num_scan_inputs"]
        state, outputs = arrays[:-count], len(node.outputs) - len(arrays) + count
        ways = zip(arrays[-count:], _ways(node, "input", count), strict=True)
        scanned = [np.moveaxis(x, axis_in(axis, x.ndim), 0)[::step] for x, (axis, step) in ways]
        well_formed(len(set(map(len, scanned))) == 1, "the scanned inputs differ in length")
        collected = []
        for rows in zip(*scanned, strict=True):
            results = self._run(node["body"], [*state, *rows])
            state = results[: len(state)]
            collected.append(results[len(state) :])
        return state + _stacked(collected, _ways(node, "output", outputs))


def _hold(value: Value, data: Tensor | None) -> None:
    value.const, value.proven = data, None
    Inference.initializer(value)


def _number(array: Array) -> int:
    well_formed(array.size == 1 and array.dtype.kind in "biu", "a condition or a count is one number")
    return int(array.item())


def _stacked(turns: list[list[Array]], ways: list[tuple[int, int]]) -> list[Array]:
    """The scanned outputs, from what each turn gave."""
    columns = [[turn[index] for turn in turns][::step] for index, (_, step) in enumerate(ways)]
    if any(len({x.shape for x in column}) != 1 for column in columns):
        raise Unknown("there is no turn, or the turns give other shapes")
    return [np.stack(rows, axis_in(axis, rows[0].ndim + 1)) for rows, (axis, _) in zip(columns, ways, strict=True)]


def _ways(scan: Node, side: str, count: int) -> list[tuple[int, int]]:
    """The axis and the step of each scanned input or output."""
    axes, directions = (scan[f"scan_{side}_{what}"] or [0] * count for what in ("axes", "directions"))
    return [(axis, -1 if backward else 1) for axis, backward in zip(axes, directions, strict=True)]
