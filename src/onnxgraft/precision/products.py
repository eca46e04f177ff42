"""Products on 8-bit integers, spelled as ONNX Runtime fuses them."""

from typing import NamedTuple

import numpy as np

from onnxgraft.ir import Array, DType, Value
from onnxgraft.ops import Builder

_TINY = np.float32(1e-30)


class Levels(NamedTuple):
    """Floats as 8 bits: `(levels - zero) * step`, times `row_steps` if there are any."""

    levels: Value
    zero: Value | None
    step: Value
    row_steps: Value | None = None


def levels_by_tensor(op: Builder, x: Value) -> Levels:
    levels, step, zero = op.node("DynamicQuantizeLinear", x, outputs=3).outputs
    return Levels(levels, zero, step)


def levels_by_row(op: Builder, x: Value, *, never_negative: bool = False) -> Levels:
    """QuantizeLinear could divide each row itself, but OpenVINO gives nothing where their number is not fixed."""
    sizes, most, zero = (x, 255, None) if never_negative else (op.Abs(x), 127, op.constant(np.uint8(128)))
    steps = op.Mul(op.Max(op.ReduceMax(sizes, axes=[-1]), _TINY), np.float32(1 / most))
    levels = op.QuantizeLinear(op.Mul(x, op.Reciprocal(steps)), np.float32(1), zero)
    return Levels(levels, zero, _computed_one(op, steps), steps)


def _computed_one(op: Builder, steps: Value) -> Value:
    """ONNX Runtime scales inside the product if the scale is a vector times a number that is not constant.

    The rows' steps must not take that number's place: the runtime would then scale the bias too.
    """
    return op.Min(op.Cast(op.Size(steps), to=int(DType.FLOAT)), np.float32(1))


def integer_product(op: Builder, x: Levels, codes: Value | Array, scales: Value | Array) -> Value:
    """`codes` has a column for each output, and `scales` a number."""
    sums = op.Cast(op.MatMulInteger(x.levels, codes, x.zero), to=int(DType.FLOAT))
    product = op.Mul(sums, op.Mul(x.step, scales))
    return op.Mul(product, x.row_steps) if x.row_steps else product
