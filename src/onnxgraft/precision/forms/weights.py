"""Weights that are stored as codes, and are floats again once the model is loaded."""

from collections.abc import Sequence

from onnxgraft.ir import DType, Value
from onnxgraft.ops.traits import Kind
from onnxgraft.precision.fit import Fit
from onnxgraft.precision.forms.form import Form
from onnxgraft.precision.layers import Layer, Use
from onnxgraft.precision.scheme import Scheme
from onnxgraft.precision.site import Site

BLOCK = 32


class Int8Weights(Form):
    name = "int8 weights"

    def rebuilds(self, fit: Fit, use: Use) -> bool:
        """A MatMul has no bias that could take the mean error of rounding."""
        return use.kind is Kind.MATRIX and use.dtype == DType.FLOAT and fit.channels is not None

    def rebuilt(self, site: Site) -> Value:
        stored = self.stored(site)
        columns = site.shop.once((stored, "restored columns"), lambda: stored.op.Transpose(stored.restored))
        return site.completed(site.op.MatMul(site.x, columns), stored, is_shifted=False)


class Int4Weights(Int8Weights):
    name = "int4 weights"

    def opset(self, layers: Sequence[Layer], *, has_feed: bool) -> int:
        return 21 if any(layer.shape[1] % BLOCK == 0 for layer in layers) else 0

    def declines(self, fit: Fit) -> str:
        return f"its {fit.layer.shape[1]:,} columns make no blocks of {BLOCK}" if fit.layer.shape[1] % BLOCK else ""

    def scheme(self, fit: Fit) -> Scheme:
        return Scheme(4, (1, BLOCK), scale_type=DType.FLOAT16 if fit.layer.fits_half else DType.FLOAT)
