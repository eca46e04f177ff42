"""What a form is. As it stands here, it stores a layer's weights as codes, and decodes them for the same nodes."""

import math
from collections.abc import Iterable, Sequence
from typing import ClassVar

from onnxgraft.ir import DType, Value
from onnxgraft.ops.traits import Kind
from onnxgraft.precision.fit import Equalizer, Fit
from onnxgraft.precision.layers import Layer, Use
from onnxgraft.precision.scheme import Scheme
from onnxgraft.precision.site import Site
from onnxgraft.precision.stored import Stored, cast
from onnxgraft.targets import Target


def float_time(fit: Fit, use: Use) -> float:
    return 0 if use.kind is Kind.LOOKUP else fit.rows(use) * math.prod(fit.layer.shape)


class Form:
    # As the summary and the targets call it.
    name: str
    # Whether the nodes that it `rebuilds` take the equalised input, and not the input as it is.
    equalizes: ClassVar[bool] = False
    # Whether neighbours in this form hand each other integers.
    chains: ClassVar[bool] = False

    # Conditions

    def opset(self, layers: Sequence[Layer], *, has_feed: bool) -> int:
        """The oldest that has its nodes, if some of these layers may take it."""
        return 0

    def ranged(self, layers: Sequence[Layer], target: Target) -> Iterable[Value]:
        """The values whose ranges it must know."""
        return ()

    def declines(self, fit: Fit) -> str:
        """Why it does not suit a layer. Empty if it does."""
        return ""

    def _declines_as_slow(self, fit: Fit) -> str:
        uses = [use for use in fit.layer.uses if self.rebuilds(fit, use)]
        is_faster = sum(self.time(fit, use) for use in uses) < sum(float_time(fit, use) for use in uses)
        return "" if is_faster else "it is too small to be faster on integers"

    def rebuilds(self, fit: Fit, use: Use) -> bool:
        """Whether it has nodes of its own for a use. Any other keeps its node, and gets decoded weights."""
        return False

    # Numbers

    def scheme(self, fit: Fit) -> Scheme:
        return Scheme(8)

    def equalizer(self, fit: Fit) -> Equalizer:
        return fit.equalizer

    def noise(self, fit: Fit) -> float:
        return fit.weight_noise(self.scheme(fit), self.equalizer(fit))

    # Costs

    def size(self, fit: Fit) -> float:
        return self.scheme(fit).bytes_of(fit.layer.shape)

    def time(self, fit: Fit, use: Use) -> float:
        """For a use that it rebuilds."""
        return float_time(fit, use)

    # Nodes

    def stored(self, site: Site) -> Stored:
        return site.shop.stored(site.fit, self.scheme(site.fit), self.equalizer(site.fit))

    def rebuilt(self, site: Site) -> Value:
        """What stands for the result of a use that it rebuilds, with the site's bias."""
        raise NotImplementedError

    def looked_up(self, site: Site) -> Value:
        shape = site.use.node.output.shape
        rows = self.stored(site).looked_up(site.op, site.x, None if shape is None else len(shape))
        return cast(site.op, rows, DType.FLOAT, site.use.dtype)

    def inputs(self, site: Site) -> list[Value]:
        """For a use that keeps its node."""
        stored = self.stored(site)
        inputs = site.with_weights(stored.decoded, DType.FLOAT)
        if site.use.kind is Kind.CONVOLUTION and site.fit.channels:
            correction = stored.encoded.exact_mean - stored.encoded.rounded_mean
            inputs[2:] = [site.op.constant((site.bias.numpy() if site.bias else 0) + correction, site.use.dtype)]
        return inputs

    def write(self, sites: Sequence[Site]) -> None:
        """Puts its nodes in the place of all the uses that it rebuilds."""
        for site in sites:
            site.replace(self.rebuilt(site))
