"""Matrix products, in float or on 8-bit integers."""

import numpy as np

from onnxgraft.ir import Array, DType, Value
from onnxgraft.kaldi.signals.blocks import shaped
from onnxgraft.kaldi.signals.kinds import Affine
from onnxgraft.ops import Builder

_TINY = 1e-30


def product(op: Builder, x: Value, signal: Affine, weight_bits: int | None) -> Value:
    if signal.blocks > 1:
        x = shaped(op, x, signal.blocks, signal.weights.shape[1])
    y = _integer_product(op, x, signal.weights, weight_bits) if weight_bits else op.MatMul(x, signal.weights.T)
    if signal.bias.any():
        y = op.Add(y, signal.bias.astype(np.float32))
    return shaped(op, y, signal.dim) if signal.blocks > 1 else y


def _integer_product(op: Builder, x: Value, weights: Array, bits: int) -> Value:
    top = 2 ** (bits - 1) - 1
    scales = abs(weights).max(axis=1).clip(_TINY) / np.float32(top)
    codes = (weights / scales[:, None]).round().astype(np.int8).T
    size = op.Max(op.ReduceMax(op.Abs(x), axes=[-1]), _TINY)
    zero = np.uint8(128)
    levels = op.QuantizeLinear(op.Div(x, size), np.float32(1 / 127), zero)
    sums = op.Cast(op.MatMulInteger(levels, codes, zero), to=DType.FLOAT)
    return op.Mul(op.Mul(sums, scales / np.float32(127)), size)
