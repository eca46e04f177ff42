"""A layer's narrow weights in a graph, and the nodes that decode them. Runtimes compute those when they load."""

import functools

import numpy as np

from onnxgraft.ir import Array, DType, Graph, Tensor, Value
from onnxgraft.ops import Builder
from onnxgraft.precision.encoding import Encoded, Encoder
from onnxgraft.precision.equalizing import Fit
from onnxgraft.precision.forms import Form
from onnxgraft.precision.rounding import BLOCK

_FLOAT = int(DType.FLOAT)


def cast(op: Builder, x: Value, source: DType, target: DType) -> Value:
    return x if source == target else op.Cast(x, to=int(target))


class Stored:
    def __init__(self, graph: Graph, fit: Fit, form: Form, encoder: Encoder) -> None:
        self._fit, self._form, self._encoder = fit, form, encoder
        self._op = Builder(graph)
        self._op.scope = fit.layer.weights.name

    @functools.cached_property
    def encoded(self) -> Encoded:
        return self._encoder.encoded(self._fit, self._form)

    def _named(self, data: Tensor | Array, word: str) -> Value:
        value = self._op.constant(data if isinstance(data, Tensor) else self._encoder.stored(data))
        value.name = f"{self._op.scope}.{word}"
        return value

    @functools.cached_property
    def _codes(self) -> Value:
        return self._named(self.encoded.codes, "codes")

    @functools.cached_property
    def scales(self) -> Value:
        """One for each output; or for blocks, a matrix that lies as the codes do."""
        scales = self.encoded.scales
        if self._form is not Form.INT4_WEIGHTS:
            return self._named(scales[:, 0], "scales")
        return self._op.Cast(
            self._named((scales.T if self.encoded.is_turned else scales).astype(np.float16), "scales"), to=_FLOAT
        )

    @functools.cached_property
    def columns(self) -> Value:
        """The codes with a column for each output."""
        if self.encoded.is_turned:
            return self._codes
        return self._op.Transpose(self._op.Reshape(self._codes, self._fit.layer.shape))

    def blocks(self, op: Builder) -> Value:
        """The equalised weights for a MatMul.

        ONNX Runtime fuses their DequantizeLinear with it, but fails to load a model in which the codes lie further out.
        """
        if op.graph is self._op.graph:
            return op.DequantizeLinear(self._codes, self.scales, axis=0, block_size=BLOCK)
        return self._op.Transpose(self._matrix)

    @functools.cached_property
    def apart(self) -> Value:
        """The weights of the channels that are set apart, for a MatMul."""
        narrow = self._named(self.encoded.apart.T.astype(np.float16), "apart")
        return cast(self._op, narrow, DType.FLOAT16, self._fit.layer.tensor.dtype)

    def _restored(self, op: Builder, rows: Value) -> Value:
        """Undoes the equaliser on some rows of the matrix."""
        scale = self.encoded.equalizer.scale
        return rows if scale is None else op.Mul(rows, 1 / self._fit.by_column(scale))

    @functools.cached_property
    def _table(self) -> tuple[Value, Value]:
        codes = self._op.Transpose(self._codes) if self.encoded.is_turned else self._codes
        return codes, self._op.Reshape(self.scales, [-1, 1])

    def looked_up(self, op: Builder, indices: Value) -> Value:
        codes, scales = (op.Gather(table, indices) for table in self._table)
        return self._restored(op, op.Mul(op.Cast(codes, to=_FLOAT), scales))

    @functools.cached_property
    def _matrix(self) -> Value:
        """Still equalised, with a row for each output."""
        op, (rows, columns) = self._op, self._fit.layer.shape
        matrix, scales = op.Cast(self._codes, to=_FLOAT), self.scales
        if self.encoded.is_turned:
            matrix, scales = op.Transpose(matrix), op.Transpose(scales) if self._form is Form.INT4_WEIGHTS else scales
        if self._form is not Form.INT4_WEIGHTS:
            return op.Mul(_shaped(op, matrix, (rows, columns)), op.Reshape(scales, [-1, 1]))
        blocks = op.Mul(op.Reshape(matrix, [rows, -1, BLOCK]), op.Reshape(scales, [rows, -1, 1]))
        return op.Reshape(blocks, [rows, columns])

    @functools.cached_property
    def restored_columns(self) -> Value:
        """In float32, for a MatMul whose input is not equalised."""
        return self._op.Transpose(self._restored(self._op, self._matrix))

    @functools.cached_property
    def decoded(self) -> Value:
        """With the type and the shape that the weights had."""
        op, layer = self._op, self._fit.layer
        if self._form is Form.HALF_WEIGHTS:
            return op.Cast(self._named(self._encoder.halved(layer.tensor), "half"), to=int(layer.tensor.dtype))
        matrix = self._restored(op, self._matrix)
        matrix = op.Transpose(matrix) if layer.is_turned else _shaped(op, matrix, layer.tensor.shape)
        return cast(op, matrix, DType.FLOAT, layer.tensor.dtype)


def _shaped(op: Builder, x: Value, shape: tuple[int, ...]) -> Value:
    return x if x.shape == shape else op.Reshape(x, shape)
