"""Integer products in which each row of the input gets its own scale, so that no row depends on another."""

import numpy as np

from onnxgraft.ir import DType, Value
from onnxgraft.ops import Builder
from onnxgraft.precision.fit import Equalizer, Fit
from onnxgraft.precision.forms.by_tensor import ByTensor
from onnxgraft.precision.forms.dynamic import Dynamic, Levels

_TINY = np.float32(1e-30)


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


class ByRow(Dynamic):
    name, passes = "int8, dynamic by row", (5, 2)

    def declines(self, fit: Fit) -> str:
        if fit.channels is None and not self.equalizer(fit).mixed:
            return "a few channels of its input may drown the others, and no feed tells which"
        return super().declines(fit)

    def equalizer(self, fit: Fit) -> Equalizer:
        """Where no rougher form suits the layer, this one is the fastest, and sets no channels apart."""
        return fit.equalizer if ByTensor().declines(fit) else fit.closest

    def noise(self, fit: Fit) -> float:
        return super().noise(fit) + fit.input_noise(self.equalizer(fit), by_row=True)

    def levels(self, op: Builder, x: Value) -> Levels:
        return levels_by_row(op, x)
