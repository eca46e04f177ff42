"""Writing the pairs around each node, into a copy of the model."""

import math
from collections.abc import Container, Hashable, Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from onnxgraft.ir import Array, DType, Node, Value
from onnxgraft.ops import Builder, traits
from onnxgraft.ops.layout import fixed_shape
from onnxgraft.ops.traits import Trait
from onnxgraft.precision.npu.grid import Grid
from onnxgraft.precision.npu.layout import Layout, data_of, floats_of, has_fixed_sizes, is_mover
from onnxgraft.precision.npu.weights import Rounded, Weights, bias_of
from onnxgraft.precision.spans import EVERYTHING, Span, limits_of
from onnxgraft.precision.twin import Twin
from onnxgraft.targets import Npu

# A sum has 32 bits, of which the bias may take so much.
_LARGEST_BIAS = 2.0**30
_NO_LIMIT = 1e30
# Compress is older than the other types.
_COMPRESSED = {dtype for dtype in DType if dtype < DType.BFLOAT16}
_MEANS = "AveragePool", "GlobalAveragePool", "ReduceMean"


class Plan(NamedTuple):
    # Those of each node's activations. A node that is missing stays in float.
    bits: Mapping[Node, int]
    # The products whose second operand is given in two terms of 8 bits.
    doubled: Container[Node]
    on_cpu: Container[Node]


def rounded(op: Builder, x: Value, grid: Grid) -> Value:
    step, zero = map(op.constant, grid.operands)
    return op.DequantizeLinear(op.QuantizeLinear(x, step, zero), step, zero)


def constant(op: Builder, value: Value, grid: Grid) -> Value:
    codes = op.constant(grid.codes(value.numpy()))
    codes.name = f"{value.name}.codes"
    return op.DequantizeLinear(codes, *grid.operands)


class Writer:
    def __init__(self, twin: Twin, layout: Layout, weights: Iterable[Weights], plan: Plan) -> None:
        self._twin, self._layout, self._plan = twin, layout, plan
        self._weights = {node: one for one in weights for node in one.nodes}
        # What stands for each value of the typed model, and the grid on which it lies.
        self._now, self._grids = dict(twin.values), dict[Value, Grid]()
        self._made: dict[Hashable, Value] = {}
        self._terms: dict[Weights, list[Rounded]] = {}

    def write(self) -> None:
        for node in self._layout.nodes:
            op, bits = self._twin.builder(node), self._plan.bits.get(node)
            results = self._on_integers(op, node, bits) if bits else self._in_float(op, node)
            self._now.update(zip(node.outputs, results, strict=True))
        for value in (value for node in self._layout.nodes for value in node.outputs if value.is_output):
            self._twin.values[value].replace_with(self._apart(value))

    def _lost_floors(self, node: Node) -> Iterator[tuple[int, Span]]:
        """The places of the operands that an epsilon kept from a pole, if it is less than a step; and their bounds."""
        for place in traits.places(node, Trait.POLE):
            x, layout = node.inputs[place], self._layout
            if x in layout.group_of and (bounds := layout.ranges.lost_bounds(x, self._grid(x, 16).step)):
                yield place, bounds

    def _misread_parts(self, node: Node) -> Iterator[int]:
        """A Concat does not rescale a part that was only moved since it left the CPU, so an idle Max comes between."""
        for place, x in enumerate(node.inputs if node.op == "Concat" and data_of(node) else ()):
            if any(source.producer in self._plan.on_cpu for source in traits.reached([x], _copied_from)):
                yield place

    def _apart(self, output: Value) -> Value:
        value, grid = self._now[output], self._grids.get(output)
        # OpenVINO drops pairs of 16 bits, and cannot give the output's name to one of a node's several results.
        if grid and grid.bits == 16 and output.op in ("MaxPool", "Split", "TopK"):
            op = Builder(self._twin.model.graph)
            for shape in ([-1], fixed_shape(output)):
                value = rounded(op, op.Reshape(value, shape), grid)
        return Builder(self._twin.model.graph).like(value.node, *value.operands).output if value.is_output else value

    def _like(self, op: Builder, node: Node, operands: Mapping[int, Value], **changed: float) -> list[Value]:
        inputs = [None if x.omitted else self._now[x] for x in node.inputs] + [None] * (max(operands, default=0) + 1)
        inputs = [operands.get(place, x) for place, x in enumerate(inputs)]
        while inputs and inputs[-1] is None:
            inputs.pop()
        return list(op.like(node, *inputs, **changed).outputs)

    def _in_float(self, op: Builder, node: Node) -> list[Value]:
        """The runtime would put a node that stands between pairs on integers, so an idle Clip comes between."""
        if node in self._plan.on_cpu and has_fixed_sizes(node):
            return self._on_cpu(op, node)
        x = next((value for value in node.inputs if value in self._grids), None)
        if x is None or is_mover(node) or not floats_of(node.outputs):
            return self._like(op, node, {})
        below = np.float32(self._grids[x].span.low - self._grids[x].step)
        return self._like(op, node, {node.inputs.index(x): op.Clip(self._now[x], below)})

    def _on_cpu(self, op: Builder, node: Node) -> list[Value]:
        """The NPU also claims nodes that it gets wrong, but none with a size that is unknown, as Compress makes one."""

        def hidden(x: Value) -> Value:
            axis = int(np.argmin(sizes := fixed_shape(x) or (1,)))
            whole = self._now[x] if x.shape else op.Reshape(self._now[x], sizes)
            return op.Compress(whole, np.ones(sizes[axis], bool), axis=axis)

        operands = {at: op.Clip(hidden(node.inputs[at]), np.float32(low)) for at, (low, _) in self._lost_floors(node)}
        varying = [at for at, x in enumerate(node.inputs) if x.shape and not x.const]
        # Other nodes may need their scalars as they are.
        varying += [0] if traits.has(node, Trait.ELEMENTWISE) and not node.inputs[0].const else []
        varying = [at for at in varying if node.inputs[at].dtype in _COMPRESSED]
        operands = {at: hidden(node.inputs[at]) for at in varying[:1]} | operands
        # These three it claims even so, and then fails. It declines a GRU that clips.
        if operands and node.op in ("Reciprocal", "Tan"):
            x = operands[0]
            made = [op.Div(op.Sin(x), op.Cos(x)) if node.op == "Tan" else op.Div(1, x)]
        else:
            made = self._like(op, node, operands, **{"clip": node["clip"] or _NO_LIMIT} if node.op == "GRU" else {})
        results = zip(node.outputs, made, strict=True)
        return [op.Reshape(new, np.array(fixed_shape(old), np.int64)) if old.is_used else new for old, new in results]

    def _grid(self, value: Value, bits: int) -> Grid:
        span = self._layout.ranges.span(value, bits) if value.const else self._layout.group_of[value].spans[bits]
        return Grid.holding(span, bits)

    def _operand(self, op: Builder, value: Value, grid: Grid) -> Value:
        if self._grids.get(value) == grid:
            return self._now[value]
        if (value, grid) not in self._made:
            self._made[value, grid] = constant(op, value, grid) if value.const else rounded(op, self._now[value], grid)
        return self._made[value, grid]

    def _on_integers(self, op: Builder, node: Node, bits: int) -> list[Value]:
        forced = Grid(16, *Npu.own_grids[node.op]) if bits == 16 and node.op in Npu.own_grids else None
        grids = {value: forced or self._grid(value, bits) for value in floats_of(node.outputs)}
        self._grids |= grids
        own, data = next(iter(grids.values()), None), data_of(node)
        if own and (limits := limits_of(node)):
            return [_limited(op, self._operand(op, data[0], own), own, limits)]
        wanted = {x: own if own and x.const and is_mover(node) else self._grid(x, bits) for x in data}
        places = range(1) if node in self._weights or node.op == "MatMul" else range(len(node.inputs))
        operands = {at: self._operand(op, x, wanted[x]) for at in places if (x := node.inputs[at]) in wanted}
        for place, bounds in self._lost_floors(node):
            # The NPU drops a Min that a Max follows, so the upper limit must come again.
            grid = wanted[node.inputs[place]]
            operands[place] = _limited(op, operands[place], grid, Span(grid.step, bounds.high))
        for place in self._misread_parts(node) if bits == 16 else ():
            grid = wanted[node.inputs[place]]
            operands[place] = _limited(op, operands[place], grid, Span(grid.span.low, math.inf))
        if bits == 16 and Npu.fuses_wrongly(node):
            operands[0] = rounded(op, operands[0], wanted[data[0]]._replace(zero=wanted[data[0]].zero ^ 1))
        if own and (node in self._weights or node.op == "MatMul"):
            terms = self._weighted(op, node, wanted[data[0]]) if node in self._weights else self._factors(op, node)
            products = [self._like(op, node, operands | term) for term in terms]
            return [self._summed(op, [first for first, *_ in products], own), *products[0][1:]]
        results = zip(node.outputs, self._like(op, node, operands), strict=True)
        return [rounded(op, new, grids[old]) if old in grids else new for old, new in results]

    @staticmethod
    def _summed(op: Builder, products: list[Value], grid: Grid) -> Value:
        """The first of two has room beyond the ends of their sum, and the second lies about 0."""
        if len(products) == 1:
            return rounded(op, products[0], grid)
        first, rest = Grid(16, 2 * grid.step, 2**14 + grid.zero // 2), Grid(16, grid.step, 2**15)
        return rounded(op, op.Add(rounded(op, products[0], first), rounded(op, products[1], rest)), grid)

    def _factors(self, op: Builder, node: Node) -> list[dict[int, Value]]:
        """The second operand of a MatMul has 8 bits, whatever the first has."""
        value = node.inputs[1]
        if node not in self._plan.doubled:
            return [{1: self._operand(op, value, self._grid(value, 8))}]
        wide = self._grid(value, 16)
        exact, narrow = self._operand(op, value, wide), Grid.holding(self._layout.group_of[value].spans[16], 8)
        first, left = rounded(op, exact, narrow), Span(-narrow.step, narrow.step)
        rest = rounded(op, op.Sub(exact, rounded(op, first, wide)), Grid.holding(left, 16))
        return [{1: first}, {1: rounded(op, rest, Grid.holding(left, 8))}]

    def _weighted(self, op: Builder, node: Node, incoming: Grid) -> list[dict[int, Value]]:
        weights = self._weights[node]
        terms = self._terms.get(weights) or self._terms.setdefault(weights, self._terms_of(weights))
        for number, term in enumerate(terms):
            if (weights, number) not in self._made:
                codes = op.constant(term.codes)
                codes.name = f"{weights.value.name}.{'rest' if number else 'codes'}"
                self._made[weights, number] = op.DequantizeLinear(codes, term.scales, term.zeros, axis=term.axis)
        operands = [{1: self._made[weights, number]} for number in range(len(terms))]
        if (bias := weights.bias(node, None if terms[1:] else terms[0])) is not None:
            for operand, term, share in zip(operands, terms, (1, 0), strict=False):
                operand[2] = _bias(op, bias * share, term.scales * np.float32(incoming.step))
        return operands

    def _terms_of(self, weights: Weights) -> list[Rounded]:
        """A sum counts in steps of the products. They must not be so small that the bias or the factor is lost."""
        doubled = self._plan.doubled
        nodes = {node: self._plan.bits[node] for node in weights.nodes if node in self._plan.bits}

        def least(share_of_bias: int) -> Array:
            each = []
            for node, bits in nodes.items():
                bias = np.abs(given.numpy()).ravel() * share_of_bias if (given := bias_of(node)) else np.zeros(1)
                for_factor = Npu.least_factors[bits] * self._grid(node.output, bits).step * (1 + (node in doubled))
                each.append(np.maximum(bias / _LARGEST_BIAS, for_factor) / self._grid(node.inputs[0], bits).step)
            return np.asarray(np.max(np.broadcast_arrays(*each), 0))

        # Once OpenVINO has dropped the pairs of 16 bits, a product may get the 8 of an earlier node.
        sources = traits.reached([node.inputs[0] for node in nodes], _selected_from)
        is_narrow = 8 in (*nodes.values(), *(self._plan.bits.get(x.node) for x in sources if x.producer))
        first = weights.rounded(has_narrow_input=is_narrow).no_finer_than(least(1))
        return [first, weights.rest(first).no_finer_than(least(0))] if weights.nodes[0] in doubled else [first]


def _selected_from(value: Value) -> list[Value]:
    node = value.producer
    return data_of(node) if node and (is_mover(node) or node.op in _MEANS) else []


def _copied_from(value: Value) -> list[Value]:
    """A limit becomes a Max or a Min, which computes codes of its own."""
    return _selected_from(value) if value.producer and limits_of(value.producer) in (None, EVERYTHING) else []


def _limited(op: Builder, x: Value, grid: Grid, limits: Span) -> Value:
    """The NPU drops a Clip. A pair that reaches no further does its work, but OpenVINO drops pairs of 16 bits."""
    for limit, end, limiting in zip(limits, grid.span, (op.Max, op.Min), strict=True):
        is_idle = abs(np.clip(end, *limits) - end) < grid.step / 2 and grid.bits == 8
        if math.isfinite(limit) and not is_idle:
            x = rounded(op, limiting(x, op.DequantizeLinear(grid.codes(np.array(limit)), *grid.operands)), grid)
    return x


def _bias(op: Builder, bias: Array, steps: Array) -> Value:
    codes = np.rint(bias / steps).clip(-(2**31), 2**31 - 1).astype(np.int32)
    return op.DequantizeLinear(codes, steps, axis=0 if steps.ndim else None)
