"""Matrix products, in float or on 8-bit integers."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from onnxgraft.ir import Array, Value
from onnxgraft.kaldi.signals.blocks import shaped
from onnxgraft.kaldi.signals.kinds import Affine, Append, Columns, Features, IVector, Map, Round, Shift, Signal
from onnxgraft.ops import Builder
from onnxgraft.precision.forms.by_row import levels_by_row
from onnxgraft.precision.forms.dynamic import MOST_TERMS, integer_product, scheme_on
from onnxgraft.precision.scheme import Scheme
from onnxgraft.targets import Target


class Quantized(NamedTuple):
    scheme: Scheme
    never_negative: bool


def choose_quantized(signals: Iterable[Signal], target: Target) -> dict[Signal, Quantized]:
    """All products but those that read the inputs, whose columns differ too much in size. Operands come first."""
    raw: set[Signal] = set()
    never_negative: set[Signal] = set()
    chosen: dict[Signal, Quantized] = {}
    for signal in signals:
        if isinstance(signal, Affine):
            if signal.operands[0] not in raw and signal.matrix.shape[1] <= MOST_TERMS:
                chosen[signal] = Quantized(scheme_on(target), signal.operands[0] in never_negative)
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
    codes = quantized.scheme.rounded(weights, grid := quantized.scheme.grid(weights))
    bias = signal.bias + (weights - quantized.scheme.decoded(codes, grid)) @ signal.centre.astype(np.float32)
    levels = levels_by_row(op, x, never_negative=quantized.never_negative)
    return integer_product(op, levels, codes.T, grid.scales[:, 0]), bias
