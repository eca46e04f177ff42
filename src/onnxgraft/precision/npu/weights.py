"""Weights of 8 bits. Where that is too rough, a second product with what rounding has left over is added."""

import functools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from onnxgraft.ir import Array, DType, Node, Tensor, Value
from onnxgraft.ops import traits
from onnxgraft.precision.encoding import Encoder
from onnxgraft.precision.fit import Equalizer, Fit, Setting
from onnxgraft.precision.layers import Layer, Use
from onnxgraft.precision.npu.grid import Grid
from onnxgraft.precision.observing import Channels
from onnxgraft.precision.scheme import Scheme
from onnxgraft.precision.spans import Span
from onnxgraft.targets import Npu

# Their results are linear in their second operand, and the third is a bias.
_NORMS = "GroupNormalization", "InstanceNormalization", "LayerNormalization", "RMSNormalization"
_WEIGHTED = "Conv", "ConvTranspose", "Gemm", "MatMul", *_NORMS


def has_weights(node: Node) -> bool:
    if node.op not in _WEIGHTED or node.is_opaque or node.inputs[1].dtype != DType.FLOAT:
        return False
    return all(value.const or value.omitted for value in node.inputs[1:])


def use_of(node: Node) -> Use | None:
    """If its weights can have a scale for each output."""
    if not has_weights(node) or node.op == "MatMul" or (node.op == "ConvTranspose" and node["group"] > 1):
        return None
    product = traits.product_at(node, 1, node.inputs[1].numpy().shape)
    return Use(node, product, False) if product and (node.op != "Gemm" or node["transB"]) else None


class Rounded(NamedTuple):
    """Codes in the shape of the weights. `axis` is that of the outputs; without it, there is one scale."""

    codes: Tensor
    scales: Array
    zeros: Array
    axis: int | None

    def along(self, vector: Array) -> Array:
        return vector.reshape([-1 if axis == self.axis else 1 for axis in range(len(self.codes.shape))])

    def decoded(self) -> Array:
        return np.asarray((self.codes.numpy().astype(np.float32) - self.along(self.zeros)) * self.along(self.scales))

    def no_finer_than(self, least: Array) -> "Rounded":
        """Scales grow by powers of two, so that they keep their digits."""
        least = least.reshape(-1) if self.axis is not None else least.max()
        if (least <= self.scales).all():
            return self
        growth = np.exp2(np.ceil(np.log2(np.maximum(least / self.scales, 1)))).astype(np.float32)
        codes, zeros = self.codes.numpy(), self.along(self.zeros)
        shrunk = np.rint((codes.astype(np.float32) - zeros) / self.along(growth)) + zeros
        return self._replace(codes=Tensor(shrunk.astype(codes.dtype)), scales=self.scales * growth)


class Weights:
    """One constant, and the nodes that take it in the same way."""

    def __init__(self, nodes: Sequence[Node], setting: Setting, encoder: Encoder) -> None:
        self.nodes, self.value, self._setting, self._encoder = nodes, nodes[0].inputs[1], setting, encoder
        self._uses = list(filter(None, map(use_of, nodes)))
        self._rounded = functools.cache(self._round)

    @classmethod
    def all_of(cls, nodes: Iterable[Node], setting: Setting) -> list["Weights"]:
        alike, encoder = dict[object, list[Node]](), Encoder()
        for node in filter(has_weights, nodes):
            alike.setdefault((node.inputs[1], node.op, node["transB"], node["group"]), []).append(node)
        return [cls(same, setting, encoder) for same in alike.values()]

    @property
    def name(self) -> str:
        return self.nodes[0].name or self.value.name

    def rounded(self, *, has_narrow_input: bool) -> Rounded:
        """A CPU runs the result too, and there it is only products of 8 bits by 8 that may saturate."""
        return self._rounded(has_narrow_input and self._setting.target.saturates)

    def _round(self, is_paired: bool) -> Rounded:
        if not self._uses:
            return self._plainly(self.value.numpy(), None)
        use, observed = self._uses[0], self._setting.observed.channels
        layer, seen = Layer(self.value, self._uses, use.product), [observed.get(one.node) for one in self._uses]
        channels = Channels.pooled(list(filter(None, seen))) if all(seen) and use.groups == 1 else None
        # A whole row as one block is rounded with feedback from the feed.
        block = layer.shape[1] if channels and all(one.is_matrix for one in self._uses) and not is_paired else 0
        # With an odd number of channels, such as a picture's, runtimes pair other weights. Any two of 7 bits are safe.
        is_odd = is_paired and use.node.op == "Conv" and (count := use.product.shape[1]) > 1 and count % 2 == 1
        scheme = Scheme(8 - is_odd, (1, block), is_paired=is_paired and not is_odd, digits=Npu.digits_of_factors)
        encoded = self._encoder.encoded(Fit(layer, self._setting, channels), scheme, Equalizer())
        codes = encoded.codes.numpy().T if encoded.is_turned else encoded.codes.numpy()
        codes = codes.reshape([use.product.shape[axis] for axis in layer.order]).transpose(np.argsort(layer.order))
        scales, axis = encoded.scales.numpy().ravel(), min(use.product.outputs[-1], 1)
        stored = self._encoder.stored(np.ascontiguousarray(codes).reshape(layer.tensor.shape))
        return Rounded(stored, scales, np.zeros(len(scales), np.int8), axis)

    def rest(self, first: Rounded) -> Rounded:
        return self._plainly(self.value.numpy() - first.decoded(), first.axis)

    def _plainly(self, weights: Array, axis: int | None) -> Rounded:
        if axis is None:
            whole = Grid.holding(Span(float(weights.min()), float(weights.max())), 8)
            return Rounded(Tensor(whole.codes(weights)), *whole.operands, None)
        rows, scheme = np.moveaxis(weights, axis, 0), Scheme(8, digits=Npu.digits_of_factors)
        grid = scheme.grid(matrix := rows.reshape(len(rows), -1))
        codes = np.moveaxis(scheme.rounded(matrix, grid).reshape(rows.shape), 0, axis)
        return Rounded(Tensor(np.ascontiguousarray(codes)), grid.scales.ravel(), np.zeros(len(rows), np.int8), axis)

    def bias(self, node: Node, rounded: Rounded | None) -> Array | None:
        """With what the node's result would lack on average, if these were all its weights."""
        use, channels = use_of(node), self._setting.observed.channels.get(node)
        bias = given.numpy() if (given := bias_of(node)) else None
        if rounded is None or use is None or channels is None:
            return bias
        errors = np.moveaxis(self.value.numpy() - rounded.decoded(), rounded.axis or 0, 0)
        by_channel = errors.reshape(use.groups, len(errors) // use.groups, use.channels // use.groups, -1).sum(3)
        lacking = np.einsum("goc,gc->go", by_channel, channels.mean.reshape(use.groups, -1)).ravel()
        return np.asarray(lacking + (0 if bias is None else bias), np.float32)


def bias_of(node: Node) -> Value | None:
    return None if node.op in ("MatMul", "RMSNormalization") else node.input(2)
