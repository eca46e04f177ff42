"""What the forms share that multiply 8-bit integers, and give their input its scale on each run."""

from collections.abc import Sequence
from typing import ClassVar, NamedTuple

from onnxgraft.ir import Array, DType, Value
from onnxgraft.ops import Builder
from onnxgraft.ops.traits import Kind
from onnxgraft.precision.fit import Fit
from onnxgraft.precision.forms.form import Form
from onnxgraft.precision.layers import Layer, Use
from onnxgraft.precision.scheme import Scheme
from onnxgraft.precision.site import Site
from onnxgraft.targets import Target

# So many products of 255 and 127 fit in 32 bits.
MOST_TERMS = 2**31 // (255 * 127)


class Levels(NamedTuple):
    """Floats as 8 bits: `(levels - zero) * step`, times `row_steps` if there are any."""

    levels: Value
    zero: Value | None
    step: Value
    row_steps: Value | None = None


def scheme_on(target: Target) -> Scheme:
    return Scheme(8, is_paired=target.saturates)


def integer_product(op: Builder, x: Levels, codes: Value | Array, scales: Value | Array) -> Value:
    """Spelled as ONNX Runtime fuses it. `codes` has a column for each output, and `scales` a number."""
    sums = op.Cast(op.MatMulInteger(x.levels, codes, x.zero), to=int(DType.FLOAT))
    product = op.Mul(sums, op.Mul(x.step, scales))
    return op.Mul(product, x.row_steps) if x.row_steps else product


class Dynamic(Form):
    equalizes = True
    # How often it goes over the input and over the result, besides the product itself.
    passes: ClassVar[tuple[int, int]]

    def levels(self, op: Builder, x: Value) -> Levels:
        raise NotImplementedError

    def opset(self, layers: Sequence[Layer], *, has_feed: bool) -> int:
        return (
            11 if any(use.kind is Kind.MATRIX or (use.is_matrix and has_feed) for x in layers for use in x.uses) else 0
        )

    def rebuilds(self, fit: Fit, use: Use) -> bool:
        """Whether moving a convolution's channels last and back pays depends on sizes that only a feed tells."""
        return use.kind is Kind.MATRIX or (use.is_matrix and fit.channels is not None)

    def declines(self, fit: Fit) -> str:
        if not any(self.rebuilds(fit, use) for use in fit.layer.uses):
            return "it is no product with a matrix"
        if fit.layer.shape[1] > MOST_TERMS:
            return "its sums could overflow 32 bits"
        return self._declines_as_slow(fit)

    def scheme(self, fit: Fit) -> Scheme:
        return scheme_on(fit.setting.target)

    def time(self, fit: Fit, use: Use) -> float:
        costs, (outputs, inputs), equalizer = fit.setting.target.costs, fit.layer.shape, self.equalizer(fit)
        moves = 2 * (use.kind is Kind.CONVOLUTION)  # its channels go last and back
        each_row = costs.pass_over_element * ((self.passes[0] + moves) * inputs + (self.passes[1] + moves) * outputs)
        if equalizer.apart is not None:
            each_row += outputs * (len(equalizer.apart) + costs.pass_over_element)
        each_row += inputs * (equalizer.mixed or 0)
        return fit.rows(use) * (costs.integer_multiply_add * outputs * inputs + each_row) + costs.extra_nodes

    def rebuilt(self, site: Site) -> Value:
        op, stored, equalizer = site.op, self.stored(site), self.equalizer(site.fit)
        x = site.equalized(equalizer)
        levels = site.shop.once((x, op.graph, type(self).levels), lambda: self.levels(op, x))
        product = integer_product(op, levels, stored.columns, stored.scales)
        return site.completed(product, stored, is_shifted=equalizer.shift is not None)
