"""As by tensor, but the few channels that stand out get a small float product of their own."""

from onnxgraft.precision.fit import Equalizer, Fit
from onnxgraft.precision.forms.by_tensor import ByTensor


class Outliers(ByTensor):
    name, passes = "int8, outliers in float", (3, 1)

    def declines(self, fit: Fit) -> str:
        return super().declines(fit) if fit.splitting else "no channel of its input stands out"

    def equalizer(self, fit: Fit) -> Equalizer:
        return fit.closest
