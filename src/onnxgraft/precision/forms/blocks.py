"""Weights in blocks, which the runtime decodes inside the product, and so keeps small in memory too."""

import math
from collections.abc import Hashable, Sequence

import numpy as np

from onnxgraft.ir import DType, Tensor, Value
from onnxgraft.ops.traits import Kind
from onnxgraft.precision.fit import Equalizer, Fit
from onnxgraft.precision.forms.weights import BLOCK, Int4Weights
from onnxgraft.precision.layers import Use
from onnxgraft.precision.scheme import Scheme
from onnxgraft.precision.site import Site
from onnxgraft.precision.stored import cast

_MOST_ROWS = 256


class Blocks(Int4Weights):
    equalizes = True

    def __init__(self, bits: int, block: int) -> None:
        self.bits, self.block = bits, block
        self.name = f"int{bits} in blocks" + f" of {block}" * (block != BLOCK)

    def declines(self, fit: Fit) -> str:
        if (
            self.bits == 8
            and self.block == BLOCK
            and fit.channels
            and fit.layer.shape[1] % (2 * BLOCK) == 0
            and fit.equalizer.mixed
        ):
            return "its channels are mixed, so smaller blocks would gain less than they cost in memory"
        if fit.setting.generates and all(use.kind in (Kind.MATRIX, Kind.LOOKUP) for use in fit.layer.uses):
            return super().declines(fit)
        if not any(self.rebuilds(fit, use) for use in fit.layer.uses):
            return "it is no product with a matrix"
        if fit.channels and fit.channels.rows_per_run > _MOST_ROWS:
            return "over so many rows, decoding on each run is slower than floats are"
        return super().declines(fit)

    def rebuilds(self, fit: Fit, use: Use) -> bool:
        return use.kind is Kind.MATRIX

    def equalizer(self, fit: Fit) -> Equalizer:
        return fit.closest

    def scheme(self, fit: Fit) -> Scheme:
        """Mixed weights lie evenly around 0, so zero points would gain little, and they slow the product down."""
        is_even = self.equalizer(fit).mixed and all(use.kind is Kind.MATRIX for use in fit.layer.uses)
        return super().scheme(fit)._replace(has_zero_point=False) if is_even else super().scheme(fit)

    def size(self, fit: Fit) -> float:
        apart = self.equalizer(fit).apart
        return super().size(fit) + (0 if apart is None else 2 * len(apart) * fit.layer.shape[0])

    def loaded_size(self, fit: Fit) -> float:
        """The runtime packs the weights of a product for itself, so rows are looked up in another copy."""
        count, kinds = fit.layer.tensor.size, {use.kind for use in fit.layer.uses}
        packed = count * (self.bits / 8 + fit.setting.target.costs.bytes_of_block / self.block)
        return packed * (Kind.MATRIX in kinds) + self.size(fit) * (Kind.LOOKUP in kinds)

    def time(self, fit: Fit, use: Use) -> float:
        """Each block's sum is scaled on its own."""
        costs = fit.setting.target.costs
        return fit.rows(use) * math.prod(fit.layer.shape) * (costs.integer_multiply_add + costs.block / self.block)

    def rebuilt(self, site: Site) -> Value:
        op, stored = site.op, self.stored(site)
        # ONNX Runtime fuses a DequantizeLinear with its product, but fails to load one whose codes lie further out.
        if op.graph is stored.op.graph:
            columns = op.DequantizeLinear(stored.codes, stored.scales, stored.zeros, axis=0, block_size=self.block)
        else:
            columns = site.shop.once((stored, "columns"), lambda: stored.op.Transpose(stored.matrix))
        return self._completed(site, op.MatMul(site.equalized(self.equalizer(site.fit)), columns))

    def _completed(self, site: Site, product: Value) -> Value:
        return site.completed(product, self.stored(site), is_shifted=self.equalizer(site.fit).shift is not None)

    def write(self, sites: Sequence[Site]) -> None:
        """For one row, a call and the rounding of its input cost as much as a small product, so siblings are joined."""
        groups: dict[Hashable, list[Site]] = {}
        for number, site in enumerate(sites):
            fit = site.fit
            key = site.use.x, site.op.graph, self.equalizer(fit).key, self.scheme(fit)
            groups.setdefault(key if fit.setting.generates and len(fit.layer.uses) == 1 else number, []).append(site)
        for group in groups.values():
            for site, result in zip(group, self._joined(group) if group[1:] else [self.rebuilt(group[0])], strict=True):
                site.replace(result)

    def _joined(self, sites: Sequence[Site]) -> list[Value]:
        first, stores = sites[0], list(map(self.stored, sites))
        op, encoded = first.op, [stored.encoded for stored in stores]

        def side_by_side(parts: Sequence[Tensor | None], word: str) -> Value:
            return stores[0].named(np.concatenate([part.numpy() for part in parts if part], 1), word)

        codes, scales = (
            side_by_side([x.codes for x in encoded], "codes"),
            side_by_side([x.scales for x in encoded], "scales"),
        )
        zeros = side_by_side([x.zeros for x in encoded], "zeros") if encoded[0].zeros else None
        scales = cast(op, scales, encoded[0].scheme.scale_type, DType.FLOAT)
        columns = op.DequantizeLinear(codes, scales, zeros, axis=0, block_size=self.block)
        product = op.MatMul(first.equalized(self.equalizer(first.fit)), columns)
        widths = np.array([site.fit.layer.shape[0] for site in sites])
        parts = op.node("Split", product, widths, outputs=len(sites), axis=-1).outputs
        return list(map(self._completed, sites, parts))
