"""A model's layers: the weights that a trait allows us to narrow, each with the nodes that read it."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from onnxgraft.io import views
from onnxgraft.ir import Array, DType, Node, Tensor, Value
from onnxgraft.model import Model
from onnxgraft.ops import traits
from onnxgraft.ops.patterns import HALF_MAX
from onnxgraft.ops.traits import Kind, Product, Trait
from onnxgraft.precision.exposure import SPECTRUM, delicate_lookup, delicate_use, meets_a_large_gain
from onnxgraft.precision.keeping import is_kept
from onnxgraft.targets.target import MICROSOFT

# Below these numbers of elements, scales and nodes take what narrower numbers would save.
LEAST_WEIGHTS, LEAST_OTHER = 512, 4096
# A table with shorter rows holds such things as boxes, and one with larger numbers masks.
_LEAST_ROW, _LARGEST_ENTRY = 16, 5000
_LEAST_FOR_HALF = 2.0**-14
_LEAST_WAVE, _BINS_OF_A_WAVE = 64, 6
_SLAB_ELEMENTS = 1 << 22


class Use(NamedTuple):
    node: Node
    product: Product
    # Whether the node gets the transpose of what is stored.
    is_transposed: bool

    @property
    def kind(self) -> Kind:
        return self.product.kind

    @property
    def x(self) -> Value:
        """What is multiplied by the weights; for a lookup, the indices."""
        return self.node.inputs[self.product.data]

    @property
    def dtype(self) -> DType:
        """That in which the node computes."""
        return self.node.inputs[self.product.weights].dtype or DType.FLOAT

    @property
    def groups(self) -> int:
        return int(self.node["group"] or 1)

    @property
    def channels(self) -> int:
        """Those of `x`, for a matrix or a convolution."""
        return self.product.shape[self.product.summed[0]] * self.groups

    @property
    def is_matrix(self) -> bool:
        """A convolution over single pixels is a product with a matrix too."""
        if self.kind is not Kind.CONVOLUTION:
            return self.kind is Kind.MATRIX
        steps = (*self.product.shape[2:], *(self.node["strides"] or ()))
        return self.groups == 1 and set(steps) == {1} and not any(self.node["pads"] or ())

    @property
    def layout(self) -> Product:
        """The product, with the axes of the weights as they are stored."""
        product = self.product
        if not self.is_transposed:
            return product
        return product._replace(shape=product.shape[::-1], outputs=tuple(1 - axis for axis in product.outputs))


class Sizes(NamedTuple):
    # The largest element of each row, and the root mean square of each column.
    rows: Array
    columns: Array


@dataclasses.dataclass(eq=False)
class Layer:
    """Its weights are seen as a matrix with one row for each output."""

    weights: Value
    uses: list[Use]
    layout: Product

    @property
    def tensor(self) -> Tensor:
        assert self.weights.const
        return self.weights.const

    @property
    def name(self) -> str:
        return self.uses[0].node.name or self.weights.name

    @property
    def shape(self) -> tuple[int, int]:
        return self.layout.matrix

    @property
    def multiplying(self) -> list[Use]:
        """The uses whose inputs can be observed channel by channel."""
        return [use for use in self.uses if use.kind in (Kind.MATRIX, Kind.CONVOLUTION)]

    @property
    def order(self) -> tuple[int, ...]:
        """The axes of the layout, as the matrix has them."""
        return self.layout.outputs + self.layout.summed

    def slabs(self) -> Iterator[Array]:
        """The matrix in float32, some rows at a time, so that memory does not grow with it."""
        tensor, columns = self.tensor, self.shape[1]
        if self.order == (1, 0):
            tensor = views.transposed(tensor)
        elif list(self.order) != sorted(self.order):
            tensor = Tensor(tensor.numpy().reshape(self.layout.shape).transpose(self.order))
        dtype = tensor.dtype.numpy
        for data in tensor.chunks(max(_SLAB_ELEMENTS // columns, 1) * columns * dtype.itemsize):
            yield np.frombuffer(data, dtype).reshape(-1, columns).astype(np.float32, copy=False)

    @functools.cached_property
    def sizes(self) -> Sizes:
        peaks, energies = [], np.zeros(self.shape[1])
        with np.errstate(all="ignore"):
            for slab in self.slabs():
                peaks.append(np.maximum(slab.max(1), -slab.min(1)))
                energies += np.einsum("ij,ij->j", slab, slab)
        return Sizes(np.concatenate(peaks), np.sqrt(energies / self.shape[0]))

    @property
    def fits_half(self) -> bool:
        """Whether float16 has digits enough for its rows, and for their scales.

        Trained models have rows that are as good as dead. They do not count, unless a gain brings them back.
        """
        peaks = self.sizes.rows[self.sizes.rows > 0]
        all_count = any(meets_a_large_gain(use.node) for use in self.uses)
        return not peaks.size or bool((peaks.min() if all_count else np.median(peaks)) >= _LEAST_FOR_HALF)


class Left(NamedTuple):
    """Large floats that stay as they are."""

    name: str
    size: int
    reason: str
    # What the user can do about it, if anything.
    way_out: str = ""


def find_layers(model: Model) -> tuple[list[Layer], dict[Value, Left]]:
    """For a model whose types are inferred. The layers are in the order in which they run."""
    layers, left = [], {}
    for value in dict.fromkeys(value for node in model.graph.walk() for value in node.inputs):
        data = value.const or value.default
        if isinstance(data, Tensor) and data.dtype.is_float and data.size >= LEAST_WEIGHTS:
            if isinstance(found := _layer(value), Layer):
                layers.append(found)
            elif data.size >= LEAST_OTHER:
                left[value] = Left(value.name, data.nbytes, *found)
    return layers, left


def _readers(value: Value, *, is_transposed: bool = False) -> Iterator[tuple[Node, Value, bool]]:
    """Each with what it reads: the weights, perhaps transposed or widened."""
    for node in value.readers:
        turns = node.op == "Transpose" and node["perm"] in (None, (1, 0)) and len(value.shape or ()) == 2
        widens = node.op == "Cast" and value.dtype == DType.FLOAT16 and node["to"] in (DType.FLOAT, DType.DOUBLE)
        if (turns or widens) and not node.output.is_output and not is_kept(node):
            yield from _readers(node.output, is_transposed=is_transposed != turns)
        else:
            yield node, value, is_transposed


def _layer(weights: Value) -> Layer | tuple[str, str]:
    """Or why it is none, and the way out."""
    if weights.const is None:
        return "it is an input, which a caller may override", "run `optimize --freeze-defaults` first"
    if weights.is_output:
        return "it is an output", ""
    uses = []
    for node, operand, is_transposed in _readers(weights):
        shape = weights.const.shape[:: -1 if is_transposed else 1]
        for place in (place for place, value in enumerate(node.inputs) if value is operand):
            if is_kept(node) or (product := traits.product_at(node, place, shape)) is None:
                return _why_not_weights(node)
            if reason := (delicate_lookup if product.kind is Kind.LOOKUP else delicate_use)(node):
                return reason, ""
            bias = node.input(product.bias) if product.kind is Kind.CONVOLUTION and product.bias else None
            uses.append(
                Use(node, product._replace(kind=Kind.OTHER) if bias and not bias.const else product, is_transposed)
            )
    layout = min(uses, key=lambda use: use.kind is not Kind.MATRIX).layout
    # A node that sums along other axes gets the weights decoded.
    uses = [
        use
        if (use.layout.shape, use.layout.outputs) == (layout.shape, layout.outputs)
        else use._replace(product=use.product._replace(kind=Kind.OTHER))
        for use in uses
    ]
    layer = Layer(weights, uses, layout)
    is_table = all(use.kind is Kind.LOOKUP for use in uses)
    if is_table and layer.shape[1] < _LEAST_ROW:
        return "it is a table of a few numbers a row, and no embedding", ""
    if not is_table and _is_sinusoidal(layer.tensor):
        return SPECTRUM, ""
    if not layer.sizes.rows.max() <= (_LARGEST_ENTRY if is_table else HALF_MAX):
        return "it holds huge numbers, as a mask does", ""
    return layer


def _is_sinusoidal(tensor: Tensor) -> bool:
    """Whether it holds waves of several frequencies, along its last axis or a matrix's first."""
    data = np.frombuffer(next(tensor.chunks(_SLAB_ELEMENTS * 4)), tensor.dtype.numpy)
    length = next(size for size in reversed(tensor.shape) if size > 1)
    rows = data[: len(data) // length * length].reshape(-1, length)
    for lines in (lines for lines in (rows, rows.T) if lines.shape[1] >= _LEAST_WAVE and len(lines)):
        with np.errstate(all="ignore"):
            powers = np.abs(np.fft.rfft(lines[:: -(-len(lines) // 16)].astype(float))) ** 2
            is_wave = np.sort(powers)[:, -_BINS_OF_A_WAVE:].sum(1) > 0.95 * powers.sum(1)
        if is_wave.mean() > 3 / 4 and len(set(powers.argmax(1).tolist())) > 3:
            return True
    return False


def _why_not_weights(node: Node) -> tuple[str, str]:
    if is_kept(node):
        return "it is to be kept", ""
    if traits.has(node, Trait.QUANTIZED):
        return "it belongs to what is already quantised", ""
    if node.domain == MICROSOFT:
        return f"{node.op} is a private operator", f"run `optimize --avoid {MICROSOFT}` first"
    if node.is_opaque:
        return f"we do not know what {node.op} does with it", "replace that operator with a rule of your own"
    return f"{node.op} reads it, and not as weights", ""
