"""Convolutions on integers with fixed scales, written as pairs of QuantizeLinear and DequantizeLinear.

A runtime fuses a node with the pairs around it. Between two convolutions the values then stay integers.
"""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

import numpy as np

from onnxgraft.ir import Array, DType, Node, Tensor, Value
from onnxgraft.ops import Builder
from onnxgraft.ops.patterns import scalar
from onnxgraft.ops.traits import Kind
from onnxgraft.precision.fit import Equalizer, Fit, Setting
from onnxgraft.precision.forms.dynamic import MOST_TERMS, scheme_on
from onnxgraft.precision.forms.form import Form
from onnxgraft.precision.keeping import is_kept
from onnxgraft.precision.layers import Layer, Use
from onnxgraft.precision.scheme import ALL, Scheme
from onnxgraft.precision.site import Site, Workshop
from onnxgraft.precision.stored import Stored
from onnxgraft.targets import Target

_VALUES = Scheme(8, (ALL, ALL), has_zero_point=True)
# Half of 32 bits is for the bias, and half for the products.
_LARGEST_BIAS = 2.0**30


class Calibrated(Form):
    name, chains = "int8, calibrated", True

    def opset(self, layers: Sequence[Layer], *, has_feed: bool) -> int:
        return 13 if has_feed and _convolutions(layers) else 0

    def ranged(self, layers: Sequence[Layer], target: Target) -> Iterable[Value]:
        return (
            value for node in _with_nodes_between(_convolutions(layers), target.runs_on_codes) for value in _ends(node)
        )

    def rebuilds(self, fit: Fit, use: Use) -> bool:
        return use.kind is Kind.CONVOLUTION and use.dtype == DType.FLOAT and _has_ranges(use.node, fit.setting)

    def declines(self, fit: Fit) -> str:
        if not any(self.rebuilds(fit, use) for use in fit.layer.uses):
            return "it is no convolution, or the feed does not show what ranges its values can have"
        if fit.layer.shape[1] > MOST_TERMS // 2:
            return "its sums could overflow 32 bits"
        return self._declines_as_slow(fit)

    def scheme(self, fit: Fit) -> Scheme:
        """A depthwise convolution has a kernel of its own, which adds in 32 bits."""
        is_depthwise = fit.width == 1 and all(1 < use.groups == fit.layer.shape[0] for use in fit.layer.uses)
        return Scheme(8) if is_depthwise else scheme_on(fit.setting.target)

    def equalizer(self, fit: Fit) -> Equalizer:
        return Equalizer()

    def noise(self, fit: Fit) -> float:
        """It rounds its result too."""
        return super().noise(fit) + 2 * fit.input_noise(Equalizer(), by_row=False)

    def time(self, fit: Fit, use: Use) -> float:
        target, outputs = fit.setting.target, fit.layer.shape[0]
        passes = 0 if _is_between_convolutions(use, target) else 3 * (use.channels + outputs)
        each_row = (
            target.costs.integer_multiply_add * math.prod(fit.layer.shape) + target.costs.pass_over_element * passes
        )
        return fit.rows(use) * each_row + target.costs.extra_nodes

    def rebuilt(self, site: Site) -> Value:
        return _pairs(site).computed(site.use.node, self.stored(site))

    def write(self, sites: Sequence[Site]) -> None:
        stored, setting = {site.use.node: self.stored(site) for site in sites}, sites[0].fit.setting

        def passes(node: Node) -> bool:
            return setting.target.runs_on_codes(node) and _has_ranges(node, setting)

        twin, pairs = sites[0].shop.twin, _pairs(sites[0])
        for node in _with_nodes_between(stored, passes):
            twin.replace(twin.values[_result_of(node)].node, pairs.computed(node, stored.get(node), is_final=True))
        pairs.shield_float_layers(setting.target)


def _convolutions(layers: Iterable[Layer]) -> dict[Node, None]:
    return dict.fromkeys(use.node for layer in layers for use in layer.uses if use.kind is Kind.CONVOLUTION)


def _result_of(node: Node) -> Value:
    """Its result after any Relu or Clip whose work the limits of the integers can do."""
    if node.output.has_one_reader and (reader := node.output.readers[0]).graph is node.graph and not is_kept(reader):
        limits = [scalar(limit) for limit in reader.inputs[1:] if not limit.omitted]
        is_clip = reader.op == "Clip" and len(limits) == 2 and limits[0] == 0 and (limits[1] or 0) > 0
        if reader.op == "Relu" or is_clip:
            return reader.output
    return node.output


def _data(node: Node) -> tuple[Value, ...]:
    return node.inputs[:1] if node.op == "Conv" else node.inputs


def _ends(node: Node) -> tuple[Value, ...]:
    return *_data(node), _result_of(node)


def _has_ranges(node: Node, setting: Setting) -> bool:
    return all(value in setting.spans for value in _ends(node))


def _with_nodes_between(convolutions: Collection[Node], passes: Callable[[Node], bool]) -> Iterator[Node]:
    """The convolutions, and the nodes on the ways from one to another that can work on integers, in order."""
    for graph in dict.fromkeys(node.graph for node in convolutions):
        assert graph
        reached, after = set[Value](), []
        for node in graph.sorted_nodes():
            is_reached = not reached.isdisjoint(node.inputs) and not any(value.const for value in node.inputs)
            if node in convolutions or (is_reached and not is_kept(node) and passes(node)):
                after.append(node)
                reached.add(_result_of(node))
        leading: dict[Node, None] = {}
        for node in reversed(after):
            if node in convolutions or any(reader in leading for reader in _result_of(node).readers):
                leading[node] = None
        yield from reversed(leading)


def _is_between_convolutions(use: Use, target: Target) -> bool:
    """Then its input comes as integers, and its result is taken as such."""

    def is_on_codes(node: Node | None) -> bool:
        return node is not None and (
            node.op == "Conv" or (target.runs_on_codes(node) and not any(x.const for x in node.inputs))
        )

    source = use.x.operands[0] if use.x.op in ("Relu", "Clip") else use.x
    return is_on_codes(source.producer) and all(map(is_on_codes, _result_of(use.node).readers))


def _pairs(site: Site) -> "_Pairs":
    return site.shop.once(_Pairs, lambda: _Pairs(site.shop, site.fit.setting))


class _Pairs:
    """Puts pairs around the nodes of the typed model, one for each value. Give it the nodes in order."""

    def __init__(self, shop: Workshop, setting: Setting) -> None:
        self._shop, self._spans = shop, dict(setting.spans)
        # The values that come out of a pair: those of the typed model, and those of the copy.
        self._rounded, self._made = set[Value](), set[Value]()

    def _grid(self, value: Value) -> tuple[np.float32, np.uint8]:
        grid = _VALUES.grid(np.array([self._spans[value]]))
        return np.float32(grid.scales.item()), np.uint8(grid.zeros.item())

    def _round(self, op: Builder, x: Value, like: Value) -> Value:
        step, zero = (op.constant(np.array(number)) for number in self._grid(like))
        self._made.add(result := op.DequantizeLinear(op.QuantizeLinear(x, step, zero), step, zero))
        return result

    def _operand(self, op: Builder, value: Value) -> Value:
        x = self._shop.twin.values[value]
        if value in self._rounded and x.graph is op.graph:
            return x
        return self._shop.once((x, op.graph, _Pairs), lambda: self._round(op, x, value))

    def computed(self, node: Node, stored: Stored | None, *, is_final: bool = False) -> Value:
        """What stands for `_result_of(node)`; for good, if it `is_final`. A convolution comes with its weights."""
        op, result = self._shop.twin.builder(node), _result_of(node)
        inputs = [self._operand(op, value) for value in _data(node)]
        if node.op == "MaxPool" and result is node.output:  # the largest of some integers is one of them
            self._spans[result] = self._spans[node.inputs[0]]
        if stored:
            inputs += _parameters(op, node, stored, self._grid(node.inputs[0])[0])
        self._rounded.update([result] * is_final)
        return self._round(op, op.like(self._shop.twin.nodes[node], *inputs).output, result)

    def shield_float_layers(self, target: Target) -> None:
        """A Clip that changes nothing keeps the pairs away from those that the runtime would round itself."""
        for node in [node for node in self._shop.twin.model.graph.walk() if target.rounds_weights_of(node, self._made)]:
            assert node.graph
            node.inputs = (Builder(node.graph).Clip(node.inputs[0], np.finfo(np.float32).min), *node.inputs[1:])


def _parameters(op: Builder, conv: Node, stored: Stored, input_step: np.float32) -> list[Value]:
    given, encoded = conv.input(2), stored.encoded
    bias: Array = (given.numpy() if given else 0) + encoded.exact_mean - encoded.rounded_mean
    scales, codes = encoded.scales.numpy(), stored.codes
    # The bias is counted in steps of the products. Where they are so small that it would overflow, they must grow.
    if ((least := np.abs(bias) / (_LARGEST_BIAS * input_step)) > scales).any():
        grown = np.maximum(scales, least).astype(np.float32)
        shrunk = np.trunc(encoded.codes.numpy().reshape(len(scales), -1) * (scales / grown)[:, None])
        scales, codes = grown, op.constant(Tensor(shrunk.astype(np.int8).reshape(encoded.codes.shape)))
    steps = np.maximum(scales * input_step, np.finfo(np.float32).tiny)
    weights = op.DequantizeLinear(codes, scales, np.zeros(len(scales), np.int8), axis=0)
    return [weights, op.DequantizeLinear(np.rint(bias / steps).astype(np.int32), steps, axis=0)]
