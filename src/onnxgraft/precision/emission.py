"""Writing layers in their forms."""

from collections.abc import Hashable, Mapping

import numpy as np

from onnxgraft.ir import DType, Graph, Node, Value
from onnxgraft.ir.names import settle_names
from onnxgraft.model import Model
from onnxgraft.ops import Builder
from onnxgraft.ops.patterns import either_way
from onnxgraft.precision import calibrated, products
from onnxgraft.precision.encoding import Encoded, Encoder
from onnxgraft.precision.equalizing import Equalizer, Fit
from onnxgraft.precision.forms import DYNAMIC, Form
from onnxgraft.precision.layers import Role, Use
from onnxgraft.precision.observing import Range, Twin
from onnxgraft.precision.stored import Stored, cast
from onnxgraft.rewrite.dead import prune_model
from onnxgraft.rewrite.inline import take_place


def quantized(base: Model, forms: Mapping[Fit, Form], ranges: Mapping[Value, Range], encoder: Encoder) -> Model:
    emitter = Emitter(base, ranges, encoder)
    emitter.write(forms)
    return emitter.finished()


class Emitter:
    """Changes a copy of a model. Its arguments are layers, nodes and values of the original."""

    def __init__(self, base: Model, ranges: Mapping[Value, Range], encoder: Encoder) -> None:
        self.twin, self._encoder, self._ranges = Twin(base), encoder, ranges
        self._pairs = calibrated.Pairs({self.twin.values[value]: limits for value, limits in ranges.items()})
        self._stored: dict[tuple[Fit, Form], Stored] = {}
        # What has been made of an input, in a graph. Layers that share the input share this.
        self._prepared: dict[Hashable, Value] = {}
        self._levels: dict[tuple[Value, Graph, Form], products.Levels] = {}

    def write(self, forms: Mapping[Fit, Form]) -> None:
        uses = [(fit, form, use) for fit, form in forms.items() if form is not Form.AS_IT_WAS for use in fit.layer.uses]
        convolutions = {
            use.node: self._encoder.encoded(fit, form) for fit, form, use in uses if self._is_calibrated(use, form)
        }
        self._absorb_equalizers(
            [item for item in uses if _takes_equalized(item[2], item[1]) and not item[0].is_decoded_early(item[1])]
        )
        for fit, form, use in uses:
            # A bias may have gone into the product before it.
            if use.node not in convolutions and self.twin.nodes[use.node].graph:
                self._write_use(fit, form, use)
        for node in calibrated.with_nodes_between(convolutions):
            if all(value in self._ranges for value in calibrated.values_of([node])):
                self._pairs.replace(self.builder(node), self.twin.nodes[node], convolutions.get(node))

    def finished(self) -> Model:
        model = self.twin.model
        for old, new in self.twin.graphs.items():
            for declared, value in zip(old.outputs, new.outputs, strict=False):
                value.declare_like(declared)
        prune_model(model)
        settle_names(model.graph)
        return model.copy()

    def builder(self, node: Node, graph: Graph | None = None) -> Builder:
        assert node.graph
        op = Builder(graph or self.twin.graphs[node.graph])
        op.scope = node.name or node.output.name
        return op

    def _is_calibrated(self, use: Use, form: Form) -> bool:
        known = (value in self._ranges for value in calibrated.values_of([use.node]))
        return form is Form.CALIBRATED and use.role is Role.CONV and all(known)

    def _write_use(self, fit: Fit, form: Form, use: Use) -> None:
        node, op = self.twin.nodes[use.node], self.builder(use.node)
        if not _is_rebuilt(use, form):
            self.rewire(op, fit, form, use, node)
            return
        # A bias that follows takes the correction, which then needs no node of its own.
        reader = node.output.readers[0] if node.output.has_one_reader and node.op == "MatMul" else node
        biases = [b for a, b in either_way(reader.output, "Add") if b.const and b.const.shape == fit.layer.shape[:1]]
        if biases and reader.graph is node.graph:
            self._replace(reader, self.computed(op, fit, form, use, biases[0]))
        else:
            self._replace(node, self.computed(op, fit, form, use))

    def _replace(self, node: Node, result: Value) -> None:
        self._pairs.follow(node.output, result)
        take_place(node, [result])

    def rewire(self, op: Builder, fit: Fit, form: Form, use: Use, node: Node) -> None:
        """Gives a copy of the use's node the decoded weights."""
        stored, weights = self._storage(fit, form), fit.layer.weights
        inputs = list(node.inputs)
        for index, operand in enumerate(use.node.inputs):
            if operand is weights:
                inputs[index] = stored.decoded
            elif operand.op == "Transpose" and operand.operands[0] is weights:
                inputs[index] = op.Transpose(stored.decoded, perm=operand.node["perm"])
        if use.role is Role.CONV and form is not Form.HALF_WEIGHTS and fit.channels:
            correction = stored.encoded.exact_mean - stored.encoded.rounded_mean
            bias = (inputs[2].numpy() if use.node.input(2) else 0) + correction
            inputs[2:] = [op.constant(bias, fit.layer.tensor.dtype)]
        node.inputs = inputs

    def computed(self, op: Builder, fit: Fit, form: Form, use: Use, bias: Value | None = None) -> Value:
        """What stands for the use's result plus `bias`. For a calibrated convolution, for its `result_of`."""
        node, stored, dtype = self.twin.nodes[use.node], self._storage(fit, form), fit.layer.tensor.dtype
        if self._is_calibrated(use, form):
            return self._pairs.computed(op, node, stored.encoded)
        if not _is_rebuilt(use, form):
            self.rewire(op, fit, form, use, copy := op.like(node, *node.inputs))
            return copy.output
        if use.role is Role.LOOKUP:
            return cast(op, stored.looked_up(op, node.inputs[1]), DType.FLOAT, dtype)
        if fit.is_decoded_early(form):
            y = op.MatMul(cast(op, node.inputs[0], dtype, DType.FLOAT), stored.restored_columns)
            return _biased(op, y, bias or node.input(2), stored.encoded, dtype, is_shifted=False)
        x = self._equalized(op, use, stored.encoded.equalizer, dtype)
        if form is Form.INT4_WEIGHTS:
            y = op.MatMul(x, stored.blocks(op))
        else:
            if (x, op.graph, form) not in self._levels:
                rounding = products.levels_by_row if form is Form.BY_ROW else products.levels_by_tensor
                self._levels[x, op.graph, form] = rounding(op, x)
            y = products.integer_product(op, self._levels[x, op.graph, form], stored.columns, stored.scales)
        y = _biased(
            op, y, bias or node.input(2), stored.encoded, dtype, is_shifted=stored.encoded.equalizer.shift is not None
        )
        if (apart := stored.encoded.equalizer.apart) is not None:
            y = op.Add(y, op.MatMul(op.Gather(node.inputs[0], apart, axis=-1), stored.apart))
        if use.role is Role.CONV:
            last = fit.layer.weights.rank - 1
            y = op.Transpose(y, perm=[0, last, *range(1, last)])
        return y

    def _storage(self, fit: Fit, form: Form) -> Stored:
        if (fit, form) not in self._stored:
            graphs = {use.node.graph for use in fit.layer.uses}
            home = graphs.pop() if len(graphs) == 1 else fit.layer.weights.graph
            assert home
            self._stored[fit, form] = Stored(self.twin.graphs[home], fit, form, self._encoder)
        return self._stored[fit, form]

    def _equalized(self, op: Builder, use: Use, equalizer: Equalizer, dtype: DType) -> Value:
        """The use's input in float32, with its channels last."""
        key = use.x, use.role, id(equalizer)
        if absorbed := self._prepared.get(key):
            return absorbed
        if (key, op.graph) not in self._prepared:
            x = cast(op, self.twin.nodes[use.node].inputs[0], dtype, DType.FLOAT)
            if use.role is Role.CONV:
                x = op.Transpose(x, perm=[0, *range(2, use.node.inputs[1].rank), 1])
            x = x if equalizer.shift is None else op.Sub(x, equalizer.shift)
            self._prepared[key, op.graph] = (
                x if equalizer.scale is None else op.Mul(x, equalizer.factors(len(equalizer.scale))[0])
            )
        return self._prepared[key, op.graph]

    def _absorb_equalizers(self, uses: list[tuple[Fit, Form, Use]]) -> None:
        """Where nothing else reads what a normalisation gives, its scale and bias do the equalising."""
        readers: dict[tuple[Value, int], set[Node]] = {}
        for fit, form, use in uses:
            if use.role is Role.PRODUCT and fit.layer.tensor.dtype == DType.FLOAT:
                readers.setdefault((use.x, id(fit.equalizer_for(form))), set()).add(use.node)
        for fit, form, use in uses:
            nodes = readers.pop((use.x, id(fit.equalizer_for(form))), None)
            if (
                nodes
                and use.x.is_read_only_by(nodes)
                and _absorb(x := self.twin.values[use.x], fit.equalizer_for(form), fit.layer.shape[1])
            ):
                self._prepared[use.x, Role.PRODUCT, id(fit.equalizer_for(form))] = x


def _takes_equalized(use: Use, form: Form) -> bool:
    return (form in DYNAMIC and use.is_product) or (form is Form.INT4_WEIGHTS and use.role is Role.PRODUCT)


def _is_rebuilt(use: Use, form: Form) -> bool:
    """Any other use keeps its node, and gets weights that are decoded when the model loads."""
    looks_up = use.role is Role.LOOKUP and form not in (Form.INT4_WEIGHTS, Form.HALF_WEIGHTS)
    return looks_up or _takes_equalized(use, form)


def _biased(op: Builder, y: Value, bias: Value | None, encoded: Encoded, dtype: DType, *, is_shifted: bool) -> Value:
    """A shift must be made up for. So is the mean error of rounding, where there is a bias or the mean is large."""
    is_constant = bias is not None and bias.const is not None
    if is_constant or encoded.equalizer.shift is not None:
        extra = encoded.exact_mean - (0 if is_shifted else encoded.rounded_mean)
        y = op.Add(y, (extra + (bias.numpy() if bias and is_constant else 0)).astype(np.float32))
    y = cast(op, y, DType.FLOAT, dtype)
    return op.Add(y, bias) if bias and not is_constant else y


def _absorb(x: Value, equalizer: Equalizer, width: int) -> bool:
    """Changes the constants with which `x` is computed, so that it comes out equalised."""
    shift, scale, apart = equalizer

    def place(node: Node) -> int | None:
        return next((i for i, value in enumerate(node.inputs) if value.const and value.const.shape == (width,)), None)

    gain: tuple[Node, int | None] | None = None
    offset: tuple[Node, int | None] | None = None
    if x.op in ("LayerNormalization", "RMSNormalization") and place(x.node) == 1:
        gain, offset = (x.node, 1), (x.node, 2) if x.node.input(2) else None
    elif x.op == "Mul":
        gain = x.node, place(x.node)
    elif x.op == "Add" and (index := place(x.node)) is not None and (inner := x.operands[1 - index]).op == "Mul":
        gain, offset = (inner.node, place(inner.node) if inner.has_one_reader else None), (x.node, index)
    if apart is not None or gain is None or gain[1] is None or (offset is None and shift is not None):
        return False
    changes = [(gain[0], gain[1], None)] + ([(offset[0], offset[1] or 0, shift)] if offset else [])
    if not all(node.inputs[index].const for node, index, _ in changes):
        return False
    for node, index, less in changes:
        assert node.graph
        old = node.inputs[index]
        data = (old.numpy() - (0 if less is None else less)) / (1 if scale is None else scale)
        new = node.graph.add_constant(data.astype(np.float32), old.name)
        node.inputs = (*node.inputs[:index], new, *node.inputs[index + 1 :])
    return True
