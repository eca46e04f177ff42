"""Convolutions on integers with fixed scales, written as pairs of QuantizeLinear and DequantizeLinear.

A runtime fuses a node with the pairs around it. Between two convolutions the values then stay integers.
"""

import contextlib
from collections.abc import Collection, Iterable, Iterator, Mapping

import numpy as np

from onnxgraft.errors import GraftError
from onnxgraft.ir import Array, Graph, Node, Tensor, Unknown, Value
from onnxgraft.model import Model
from onnxgraft.ops import Builder
from onnxgraft.ops.declarations import inferring, needed
from onnxgraft.ops.patterns import scalar
from onnxgraft.opsets.down import resize_all_axes
from onnxgraft.precision.encoding import Encoded
from onnxgraft.precision.observing import Range
from onnxgraft.rewrite.inline import take_place

# These have integer kernels too, so they need not interrupt a run of convolutions.
_BETWEEN = ("Add", "Concat", "MaxPool", "AveragePool")
_LARGEST_BIAS = 2.0**30


def spell_out_resized_axes(model: Model) -> None:
    """ONNX Runtime moves the channels last around integer convolutions, and then cannot load a Resize with `axes`."""
    if resizes := [node for node in model.graph.walk() if node.op == "Resize" and not node.is_opaque and node["axes"]]:
        with inferring(model.graph, model.functions, needed) as inference:
            inference.run(model.graph)
            for node in resizes:
                if node.graph and node["keep_aspect_ratio_policy"] == "stretch":
                    with contextlib.suppress(Unknown, GraftError):
                        resize_all_axes(Builder(node.graph, inference), node)
        for graph in model.graphs():
            graph.sort()


def result_of(node: Node) -> Value:
    """Its result after any Relu or Clip whose work the limits of the integers can do."""
    if node.output.has_one_reader and (reader := node.output.readers[0]).graph is node.graph:
        limits = [scalar(limit) for limit in reader.inputs[1:] if not limit.omitted]
        if reader.op == "Relu" or (
            reader.op == "Clip" and len(limits) == 2 and limits[0] == 0 and (limits[1] or 0) > 0
        ):
            return reader.output
    return node.output


def with_nodes_between(convolutions: Collection[Node]) -> list[Node]:
    """The convolutions, and the nodes on the ways from one to another that can work on integers, in order."""
    found: list[Node] = []
    for graph in dict.fromkeys(node.graph for node in convolutions):
        assert graph
        reached, after = set[Value](), []
        for node in graph.sorted_nodes():
            passes = node.op in _BETWEEN and len(node.outputs) == 1 and not any(value.const for value in node.inputs)
            if node in convolutions or (passes and not reached.isdisjoint(node.inputs)):
                after.append(node)
                reached.add(result_of(node))
        leading: dict[Node, None] = {}
        for node in reversed(after):
            if node in convolutions or any(reader in leading for reader in result_of(node).readers):
                leading[node] = None
        found += reversed(leading)
    return found


def values_of(nodes: Iterable[Node]) -> Iterator[Value]:
    """Those whose ranges must be known."""
    for node in nodes:
        yield from (*_data(node), result_of(node))


def _data(node: Node) -> tuple[Value, ...]:
    return node.inputs[:1] if node.op == "Conv" else node.inputs


def _step_and_zero(limits: Range) -> tuple[np.float32, np.uint8]:
    step = np.float32((limits.high - limits.low) / 255 or 1)
    return step, np.uint8(round(-limits.low / step))


class Pairs:
    """Puts pairs around nodes, one for each value. Give it the nodes in order."""

    def __init__(self, ranges: Mapping[Value, Range]) -> None:
        self._ranges = dict(ranges)
        self._rounded: dict[tuple[Value, Graph | None], Value] = {}

    def follow(self, old: Value, new: Value) -> None:
        """A value has been replaced."""
        if old in self._ranges:
            self._ranges[new] = self._ranges[old]

    def _round(self, op: Builder, value: Value, limits: Range) -> Value:
        step, zero = (op.constant(np.array(number)) for number in _step_and_zero(limits))
        rounded = op.DequantizeLinear(op.QuantizeLinear(value, step, zero), step, zero)
        self._ranges[rounded], self._rounded[rounded, op.graph] = limits, rounded
        return rounded

    def _operand(self, op: Builder, value: Value) -> Value:
        if (value, op.graph) not in self._rounded:
            self._rounded[value, op.graph] = self._round(op, value, self._ranges[value])
        return self._rounded[value, op.graph]

    def computed(self, op: Builder, node: Node, encoded: Encoded | None) -> Value:
        """What stands for `result_of(node)`. A convolution comes with its weights."""
        inputs = [self._operand(op, value) for value in _data(node)]
        # The largest of some integers is one of them.
        limits = self._ranges[inputs[0] if node.op == "MaxPool" and result_of(node) is node.output else result_of(node)]
        if encoded:
            inputs += _parameters(op, node, encoded, _step_and_zero(self._ranges[inputs[0]])[0])
        return self._round(op, op.like(node, *inputs).output, limits)

    def replace(self, op: Builder, node: Node, encoded: Encoded | None) -> None:
        take_place(result_of(node).node, [self.computed(op, node, encoded)])


def _parameters(op: Builder, conv: Node, encoded: Encoded, input_step: np.float32) -> list[Value]:
    given = conv.input(2)
    bias: Array = (given.numpy() if given else 0) + encoded.exact_mean - encoded.rounded_mean
    scales, codes = encoded.scales[:, 0], encoded.codes
    # The bias is counted in steps of the products. Where they are so small that it would overflow, they must grow.
    if ((least := np.abs(bias) / (_LARGEST_BIAS * input_step)) > scales).any():
        grown = np.maximum(scales, least).astype(np.float32)
        shrunk = np.rint(codes.numpy().reshape(len(scales), -1) * (scales / grown)[:, None])
        scales, codes = grown, Tensor(shrunk.astype(np.int8).reshape(codes.shape))
    steps = np.maximum(scales * input_step, np.finfo(np.float32).tiny)
    weights = op.DequantizeLinear(codes, scales, np.zeros(len(scales), np.int8), axis=0)
    return [weights, op.DequantizeLinear(np.rint(bias / steps).astype(np.int32), steps, axis=0)]
