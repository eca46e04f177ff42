"""Weights that are stored as codes, and are floats again once the model is loaded."""

from collections.abc import Sequence

import numpy as np

from onnxgraft.ir import DType, Value
from onnxgraft.ops.traits import Kind
from onnxgraft.precision.fit import Fit
from onnxgraft.precision.forms.form import Form
from onnxgraft.precision.layers import Layer, Use
from onnxgraft.precision.scheme import Scheme
from onnxgraft.precision.site import Site

BLOCK = 32
_LEAST_FOR_8_BITS = 2.0**-9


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
    bits = 4

    def __init__(self, block: int) -> None:
        self.block, self.name = block, "int4 weights" + f" in blocks of {block}" * (block != BLOCK)

    def opset(self, layers: Sequence[Layer], *, has_feed: bool) -> int:
        return 21 if any(layer.shape[1] % self.block == 0 for layer in layers) else 0

    def declines(self, fit: Fit) -> str:
        columns, seen = fit.layer.shape[1], fit.setting.observed
        if self.block > BLOCK and not (seen.runs and all(use.node in seen.channels for use in fit.layer.multiplying)):
            return "no feed shows that it bears larger blocks"
        return f"its {columns:,} columns make no blocks of {self.block}" if columns % self.block else ""

    def scheme(self, fit: Fit) -> Scheme:
        """The steps of 8 bits are so small that float16 would hold them less well."""
        fits_half = fit.layer.fits_half and (self.bits < 8 or np.median(fit.layer.sizes.rows) > _LEAST_FOR_8_BITS)
        return Scheme(self.bits, (1, self.block), self.bits < 8, DType.FLOAT16 if fits_half else DType.FLOAT)
