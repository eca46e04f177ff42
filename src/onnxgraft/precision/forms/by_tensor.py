"""Integer products whose whole input gets one scale on each run."""

from onnxgraft.ir import Value
from onnxgraft.ops import Builder
from onnxgraft.precision.fit import Fit
from onnxgraft.precision.forms.dynamic import Dynamic, Levels

# With fewer, there may be outliers that the feed has not shown, and one scale would be too rough for them.
_LEAST_ROWS = 128
# Peaks come and go if they differ by so many times between samples.
_ERRATIC = 4


class ByTensor(Dynamic):
    name, passes = "int8, dynamic by tensor", (2, 1)

    def declines(self, fit: Fit) -> str:
        if fit.channels is None or fit.channels.rows < _LEAST_ROWS:
            return "too little of its input was seen to trust one scale"
        if fit.channels.runs == 1:
            return "one run does not show whether the peaks of its input come and go"
        if fit.channels.has_non_finite:
            return "NaN or infinity in one row would spoil all"
        if (fit.channels.are_massive & (fit.channels.peaks > _ERRATIC * fit.channels.least_peaks)).any():
            return "some samples make a channel huge, and others may do so with one that the feed has not shown"
        if any(use.x in fit.setting.uneven for use in fit.layer.multiplying):
            return "a loud item would drown the others of its batch"
        return super().declines(fit)

    def noise(self, fit: Fit) -> float:
        return super().noise(fit) + fit.input_noise(self.equalizer(fit), by_row=False)

    def levels(self, op: Builder, x: Value) -> Levels:
        levels, step, zero = op.node("DynamicQuantizeLinear", x, outputs=3).outputs
        return Levels(levels, zero, step)
