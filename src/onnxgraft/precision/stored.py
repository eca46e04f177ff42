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
    """`rotation_back` gives the matrix that undoes the mixing of so many channels, as a value of the main graph."""

    def __init__(
        self, graph: Graph, fit: Fit, encoder: Encoder, encoded: Encoded, rotation_back: Callable[[int], Value]
    ) -> None:
        self.encoded, self._fit, self._encoder, self._rotation_back = encoded, fit, encoder, rotation_back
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
        return cast(self.op, self.named(self.encoded.scales, "scales"), self.encoded.scheme.scale_type, DType.FLOAT)

    @functools.cached_property
    def zeros(self) -> Value | None:
        return self.named(self.encoded.zeros, "zeros") if self.encoded.zeros else None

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
    def _rows(self) -> list[Value]:
        """The codes in 8 bits, their scales and any zeros, with a row for each output and an axis for blocks."""
        op, (rows, columns) = self.op, self._fit.layer.shape
        if not self._block:
            codes = op.Transpose(self.codes) if self.encoded.is_turned else self.codes
            return [_shaped(op, codes, (rows, columns)), op.Reshape(self.scales, [-1, 1])]
        stored, wide = self.encoded.scheme.code_type, DType.UINT8 if self.zeros else DType.INT8
        codes, *zeros = (cast(op, x, stored, wide) for x in filter(None, (self.codes, self.zeros)))
        parts = (op.Transpose(x) if self.encoded.is_turned else x for x in (codes, self.scales, *zeros))
        return [op.Reshape(x, [rows, columns // self._block, -1]) for x in parts]

    @functools.cached_property
    def _packed(self) -> Value:
        """Two codes of 4 bits in a byte, since no Gather takes them alone: a block's first half, and its second."""
        low, high = self.op.node("Split", self._rows[0], outputs=2, axis=2, num_outputs=2).outputs
        return self.op.Add(low, self.op.BitShift(high, np.uint8(4), direction="LEFT"))

    def _restored(self, op: Builder, rows: Value, rank: int | None) -> Value:
        """Undoes the equaliser on some rows of the matrix."""
        _, scale, _, size = self.encoded.equalizer
        if size:
            rows = mixed(op, rows, rank, self._fit.layer.shape[1], self._rotation_back(size), size)
        return rows if scale is None else op.Mul(rows, 1 / self._fit.by_column(scale))

    def looked_up(self, op: Builder, indices: Value, rank: int | None) -> Value:
        """Only the rows that are asked for are decoded. `rank` is that of the result."""
        is_packed = self.encoded.scheme.bits == 4
        codes, *grid = (op.Gather(x, indices) for x in (self._packed if is_packed else self._rows[0], *self._rows[1:]))
        levels = op.Cast(codes, to=_FLOAT)
        if is_packed:
            high = op.Floor(op.Mul(levels, np.float32(1 / 16)))
            levels = op.Concat(op.Sub(levels, op.Mul(high, np.float32(16))), high, axis=-1)
        rows = _scaled(op, levels, *grid)
        if self._block:
            rows = op.Reshape(rows, op.Concat(op.Shape(indices), np.array(self._fit.layer.shape[1:]), axis=0))
        return self._restored(op, rows, rank)

    @functools.cached_property
    def matrix(self) -> Value:
        """In float and still equalised, with a row for each output."""
        codes, *grid = self._rows
        return _shaped(self.op, _scaled(self.op, self.op.Cast(codes, to=_FLOAT), *grid), self._fit.layer.shape)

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


def _scaled(op: Builder, levels: Value, scales: Value, zeros: Value | None = None) -> Value:
    return op.Mul(op.Sub(levels, op.Cast(zeros, to=_FLOAT)) if zeros else levels, scales)


def _shaped(op: Builder, x: Value, shape: tuple[int, ...]) -> Value:
    return x if x.shape == shape else op.Reshape(x, shape)
