"""Matrix products, in float or on 8-bit integers."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from onnxgraft.ir import Array, Value
from onnxgraft.kaldi.signals.blocks import shaped
from onnxgraft.kaldi.signals.kinds import Affine, Append, Columns, Features, IVector, Map, Round, Shift, Signal
from onnxgraft.ops import Builder
from onnxgraft.precision.products import integer_product, levels_by_row
from onnxgraft.precision.rounding import rounded_by_row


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
    rounded = rounded_by_row(weights, quantized.weight_bits)
    bias = signal.bias + (weights - rounded.decoded()) @ signal.centre.astype(np.float32)
    levels = levels_by_row(op, x, never_negative=quantized.never_negative)
    return integer_product(op, levels, rounded.codes.T, rounded.scales[:, 0]), bias
