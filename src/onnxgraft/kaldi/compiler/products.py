"""Matrix products, in float or on 8-bit integers."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from onnxgraft.ir import Array, DType, Value
from onnxgraft.kaldi.signals.blocks import shaped
from onnxgraft.kaldi.signals.kinds import Affine, Append, Columns, Features, IVector, Map, Round, Shift, Signal
from onnxgraft.ops import Builder

_TINY = 1e-30


class Quantized(NamedTuple):
    weight_bits: int
    never_negative: bool


def choose_quantized(signals: Iterable[Signal], weight_bits: int) -> dict[Signal, Quantized]:
    """All products but those that read the inputs, whose columns differ too much in size. Operands come first."""
    raw: set[Signal] = set()
    never_negative: set[Signal] = set()
    chosen: dict[Signal, Quantized] = {}
    for signal in signals:
        if isinstance(signal, Affine):
            if signal.operands[0] not in raw:
                chosen[signal] = Quantized(weight_bits, signal.operands[0] in never_negative)
        elif isinstance(signal, Features | IVector) or raw.intersection(signal.operands):
            raw.add(signal)
        operator = signal.operator if isinstance(signal, Map) else ""
        keeps_sign = operator == "Add" or isinstance(signal, Append | Columns | Shift | Round)
        if operator in ("Relu", "Sigmoid") or (keeps_sign and never_negative.issuperset(signal.operands)):
            never_negative.add(signal)
    return chosen


def product(op: Builder, x: Value, signal: Affine, quantized: Quantized | None) -> Value:
    if signal.blocks > 1:
        x = shaped(op, x, signal.blocks, signal.matrix.shape[1])
    if quantized:
        y, bias = _integer_product(op, x, signal, quantized)
    else:
        y, bias = op.MatMul(x, signal.weights().T), signal.bias
    if bias.any():
        y = op.Add(y, bias.astype(np.float32))
    return shaped(op, y, signal.dim) if signal.blocks > 1 else y


def _integer_product(op: Builder, x: Value, signal: Affine, quantized: Quantized) -> tuple[Value, Array]:
    """Each output has a scale for its weights, and each frame one for its values. Also returns the bias to add."""
    weights = signal.weights()
    scales = abs(weights).max(axis=1, keepdims=True).clip(_TINY) / np.float32(2 ** (quantized.weight_bits - 1) - 1)
    codes = (weights / scales).round()
    bias = signal.bias + (weights - codes * scales) @ signal.centre.astype(np.float32)
    if quantized.never_negative:
        # All 8 bits are used, and these wide rows are read only twice.
        zero, step = None, op.Mul(op.Max(op.ReduceMax(x, axes=[-1]), _TINY), 1 / 255)
        rows = op.QuantizeLinear(op.Reshape(x, [-1, weights.shape[1]]), op.Reshape(step, [-1]), axis=0)
        levels = op.Reshape(rows, op.Shape(x))
    else:
        zero, step = np.uint8(128), op.Mul(op.Max(op.ReduceMax(op.Abs(x), axes=[-1]), _TINY), 1 / 127)
        levels = op.QuantizeLinear(op.Div(x, step), np.float32(1), zero)
    sums = op.Cast(op.MatMulInteger(levels, codes.astype(np.int8).T, zero), to=DType.FLOAT)
    # ONNX Runtime scales inside the product if the scale is a vector times a number that is not constant, so `one`
    # is computed. The frames' steps must not take its place: the runtime would then scale the bias too.
    one = op.Cast(op.Min(op.Size(step), 1), to=DType.FLOAT)
    return op.Mul(op.Mul(sums, op.Mul(one, scales[:, 0])), step), bias
