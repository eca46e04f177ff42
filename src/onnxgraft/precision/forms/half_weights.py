"""Weights that are stored as float16, and are computed with as they were."""

from onnxgraft.ir import DType, Value
from onnxgraft.precision.fit import Fit
from onnxgraft.precision.forms.form import Form
from onnxgraft.precision.layers import Layer
from onnxgraft.precision.site import Site
from onnxgraft.precision.stored import cast

# Of that of 8 bits.
_NOISE = 1 / 1000


def declines_half(layer: Layer) -> str:
    return "" if layer.fits_half else "its weights are too small for float16"


class HalfWeights(Form):
    name = "float16 weights"

    def declines(self, fit: Fit) -> str:
        return declines_half(fit.layer)

    def noise(self, fit: Fit) -> float:
        return super().noise(fit) * _NOISE

    def size(self, fit: Fit) -> float:
        return 2 * fit.layer.tensor.size

    def _halves(self, site: Site) -> Value:
        shop, layer = site.shop, site.fit.layer
        data, name = shop.encoder.halved(layer.tensor), f"{layer.weights.name}.half"
        return shop.once((layer, "halves"), lambda: shop.home(site.fit).add_constant(data, name))

    def looked_up(self, site: Site) -> Value:
        op, halves = site.op, self._halves(site)
        rows = op.Gather(op.Transpose(halves) if site.use.is_transposed else halves, site.x)
        return cast(op, rows, DType.FLOAT16, site.use.dtype)

    def inputs(self, site: Site) -> list[Value]:
        return site.with_weights(self._halves(site), DType.FLOAT16)
