"""A layer's narrow weights in a graph, and the nodes that decode them. Runtimes compute those when they load."""

import functools
from collections.abc import Callable

import numpy as np

from onnxgraft.ir import Array, DType, Graph, Tensor, Value
from onnxgraft.ops import Builder
from onnxgraft.precision.encoding import Encoded, Encoder
from onnxgraft.precision.fit import Fit

_FLOAT = int(DType.FLOAT)


def cast(op: Builder, x: Value, source: DType, target: DType) -> Value:
    return x if source == target else op.Cast(x, to=int(target))


def mixed(op: Builder, x: Value, rank: int | None, width: int, matrix: Value, size: int) -> Value:
    """Multiplies each run of `size` channels by a matrix."""

    def shape(*last: int) -> Value | list[int]:
        if rank is not None:
            return [*[0] * (rank - 1), *last]
        return op.Concat(op.Slice(op.Shape(x), [0], [-1]), np.array(last), axis=0)

    return op.Reshape(op.MatMul(op.Reshape(x, shape(width // size, size)), matrix), shape(width))


class Stored:
    """`rotation` gives the matrix that mixes so many channels, as a value of the main graph."""

    def __init__(
        self, graph: Graph, fit: Fit, encoder: Encoder, encoded: Encoded, rotation: Callable[[int], Value]
    ) -> None:
        self.encoded, self._fit, self._encoder, self._rotation = encoded, fit, encoder, rotation
        self.op = Builder(graph)
        self.op.scope = fit.layer.weights.name
        self._block = encoded.scheme.block[1]

    def named(self, data: Tensor | Array, word: str) -> Value:
        value = self.op.constant(data if isinstance(data, Tensor) else self._encoder.stored(data))
        value.name = f"{self.op.scope}.{word}"
        return value

    @functools.cached_property
    def codes(self) -> Value:
        return self.named(self.encoded.codes, "codes")

    @functools.cached_property
    def scales(self) -> Value:
        """One for each output; or for blocks, a matrix that lies as the codes do."""
        scales, dtype = self.encoded.scales, self.encoded.scheme.scale_type
        scales = scales[:, 0] if not self._block else scales.T if self.encoded.is_turned else scales
        return cast(self.op, self.named(scales.astype(dtype.numpy), "scales"), dtype, DType.FLOAT)

    @functools.cached_property
    def columns(self) -> Value:
        """The codes with a column for each output."""
        if self.encoded.is_turned:
            return self.codes
        return self.op.Transpose(_shaped(self.op, self.codes, self._fit.layer.shape))

    @functools.cached_property
    def apart(self) -> Value:
        """The weights of the channels that are set apart, in float, for a MatMul."""
        dtype = DType.FLOAT16 if self._fit.layer.fits_half else DType.FLOAT
        return cast(self.op, self.named(self.encoded.apart.T.astype(dtype.numpy), "apart"), dtype, DType.FLOAT)

    @functools.cached_property
    def _rows(self) -> tuple[Value, Value]:
        """The codes in 8 bits and their scales, with a row for each output. Blocks have an axis of their own."""
        op, (rows, columns), is_turned = self.op, self._fit.layer.shape, self.encoded.is_turned
        codes = op.Cast(self.codes, to=int(DType.INT8)) if self.encoded.scheme.bits < 8 else self.codes
        codes = op.Transpose(codes) if is_turned else codes
        if not self._block:
            return _shaped(op, codes, (rows, columns)), op.Reshape(self.scales, [-1, 1])
        scales = op.Transpose(self.scales) if is_turned else self.scales
        return op.Reshape(codes, [rows, -1, self._block]), op.Reshape(scales, [rows, -1, 1])

    def _restored(self, op: Builder, rows: Value, rank: int | None) -> Value:
        """Undoes the equaliser on some rows of the matrix."""
        _, scale, _, size = self.encoded.equalizer
        if size:
            rows = mixed(op, rows, rank, self._fit.layer.shape[1], op.Transpose(self._rotation(size)), size)
        return rows if scale is None else op.Mul(rows, 1 / self._fit.by_column(scale))

    def looked_up(self, op: Builder, indices: Value, rank: int | None) -> Value:
        """Only the rows that are asked for are decoded. `rank` is that of the result."""
        codes, scales = (op.Gather(table, indices) for table in self._rows)
        rows = op.Mul(op.Cast(codes, to=_FLOAT), scales)
        if self._block:
            rows = op.Reshape(rows, op.Concat(op.Shape(indices), np.array(self._fit.layer.shape[1:]), axis=0))
        return self._restored(op, rows, rank)

    @functools.cached_property
    def matrix(self) -> Value:
        """In float and still equalised, with a row for each output."""
        codes, scales = self._rows
        return _shaped(self.op, self.op.Mul(self.op.Cast(codes, to=_FLOAT), scales), self._fit.layer.shape)

    @functools.cached_property
    def restored(self) -> Value:
        return self._restored(self.op, self.matrix, 2)

    @functools.cached_property
    def decoded(self) -> Value:
        """In float, with the shape that the weights had."""
        op, layer, weights = self.op, self._fit.layer, self.restored
        if list(layer.order) != sorted(layer.order):
            weights = _shaped(op, weights, tuple(layer.layout.shape[axis] for axis in layer.order))
            weights = op.Transpose(weights, perm=np.argsort(layer.order).tolist())
        return _shaped(op, weights, layer.tensor.shape)


def _shaped(op: Builder, x: Value, shape: tuple[int, ...]) -> Value:
    return x if x.shape == shape else op.Reshape(x, shape)
