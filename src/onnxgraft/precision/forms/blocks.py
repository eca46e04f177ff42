"""4-bit weights in blocks, which the runtime decodes inside the product, and so keeps small in memory too."""

from onnxgraft.ir import Value
from onnxgraft.ops.traits import Kind
from onnxgraft.precision.fit import Equalizer, Fit
from onnxgraft.precision.forms.weights import BLOCK, Int4Weights
from onnxgraft.precision.layers import Use
from onnxgraft.precision.site import Site

_MOST_ROWS = 256


class Blocks(Int4Weights):
    name, equalizes = "int4 in blocks", True

    def declines(self, fit: Fit) -> str:
        if not any(self.rebuilds(fit, use) for use in fit.layer.uses):
            return "it is no product with a matrix"
        if fit.channels and fit.channels.rows_per_run > _MOST_ROWS:
            return "over so many rows, decoding on each run is slower than floats are"
        return super().declines(fit)

    def rebuilds(self, fit: Fit, use: Use) -> bool:
        return use.kind is Kind.MATRIX

    def equalizer(self, fit: Fit) -> Equalizer:
        return fit.closest

    def rebuilt(self, site: Site) -> Value:
        op, stored, equalizer = site.op, self.stored(site), self.equalizer(site.fit)
        # ONNX Runtime fuses a DequantizeLinear with its product, but fails to load one whose codes lie further out.
        if op.graph is stored.op.graph:
            columns = op.DequantizeLinear(stored.codes, stored.scales, axis=0, block_size=BLOCK)
        else:
            columns = site.shop.once((stored, "columns"), lambda: stored.op.Transpose(stored.matrix))
        product = op.MatMul(site.equalized(equalizer), columns)
        return site.completed(product, stored, is_shifted=equalizer.shift is not None)
