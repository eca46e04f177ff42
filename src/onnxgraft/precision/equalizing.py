"""Making a layer's input channels alike, so that one scale suits them all.

A few channels are often far larger than the rest. Each channel's mean goes into the bias, and part of its size into
the weights, as in SmoothQuant. How large a part is chosen by the noise that rounding would then add to the result.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from onnxgraft.ir import Array, Node, Value
from onnxgraft.precision.forms import ON_INTEGERS, Form
from onnxgraft.precision.layers import Layer, Role
from onnxgraft.precision.observing import Channels
from onnxgraft.precision.rounding import BLOCK

_SAMPLED_ROWS = _MANY_ROWS = 256
_EXPONENTS = (0.3, 0.5, 0.7)
# Each step is a pass over the input, so it must lower the noise to this share.
_WORTH_A_STEP, _WORTH_A_PRODUCT = 0.85, 0.7
_MOST_APART, _SHARE_APART, _LEAST_TO_SPLIT = 32, 24, 192
# The noise of each form, relative to that of 8-bit weights, where the inputs are not known.
_USUAL_NOISE = {**dict.fromkeys(ON_INTEGERS, 4), Form.BY_ROW: 3, Form.INT4_WEIGHTS: 150, Form.INT8_WEIGHTS: 1}
_HALF_NOISE = 1 / 1000


class Equalizer(NamedTuple):
    """The layer gets `(x - shift) / scale`, and its weights are multiplied by `scale`. None is no such step."""

    shift: Array | None = None
    scale: Array | None = None
    # The channels that stand out so far that they get a small float product of their own. It comes with a scale.
    apart: Array | None = None

    def factors(self, count: int) -> tuple[Array, Array]:
        """For the input and for the weights, by channel."""
        scale, stays = np.ones(count, np.float32) if self.scale is None else self.scale, np.ones(count, np.float32)
        stays[[] if self.apart is None else self.apart] = 0
        return stays / scale, stays * scale


class Fit:
    """A layer with what is known of its input, column by column of its matrix."""

    def __init__(self, layer: Layer, channels: Channels | None) -> None:
        self.layer, self.channels, self.equalizer = layer, channels, Equalizer()
        # One that sets channels apart, if that is worth it.
        self.splitting: Equalizer | None = None
        self._sample = np.zeros((0, 0), np.float32)
        if channels:
            step = -(-layer.shape[0] // _SAMPLED_ROWS)
            self._sample = np.abs(np.concatenate([slab[::step] for slab in layer.slabs()]))

    def is_decoded_early(self, form: Form) -> bool:
        """Over many rows, decoding blocks on each run is slower than floats are. They are then decoded at loading."""
        return form is Form.INT4_WEIGHTS and self.channels is not None and self.channels.rows_per_run > _MANY_ROWS

    def equalizer_for(self, form: Form) -> Equalizer:
        if self.is_decoded_early(form):
            return self.equalizer
        if form is Form.CALIBRATED:
            return Equalizer()
        return (form in (Form.SPLIT, Form.BY_ROW, Form.INT4_WEIGHTS) and self.splitting) or self.equalizer

    def by_column(self, by_channel: Array) -> Array:
        """A convolution's matrix has a column for each place in its window."""
        return np.repeat(by_channel, self.layer.shape[1] // len(by_channel))

    @property
    def weight_sizes(self) -> Array:
        """By channel."""
        assert self.channels
        return np.asarray(self._sample.max(0).reshape(len(self.channels.mean), -1).max(1))

    def noise(self, form: Form, equalizer: Equalizer | None = None) -> float:
        """The energy that rounding adds to a result, up to a factor that is the same for all forms of the layer."""
        if form not in _USUAL_NOISE:
            return self.noise(Form.INT8_WEIGHTS) * _HALF_NOISE if form is Form.HALF_WEIGHTS else 0
        if (channels := self.channels) is None:
            return _USUAL_NOISE[form]
        equalizer = self.equalizer_for(form) if equalizer is None else equalizer
        shift, (gain, scale) = 0 if equalizer.shift is None else equalizer.shift, equalizer.factors(len(channels.mean))
        weights = self._sample * self.by_column(scale)
        energy = self.by_column((channels.mean_square - 2 * shift * channels.mean + shift**2) * gain**2)
        if form is Form.INT4_WEIGHTS:
            steps = weights.reshape(len(weights), -1, BLOCK).max(2) / 8
            return float((steps**2).sum(0) @ energy.reshape(-1, BLOCK).sum(1))
        of_weights = float(((weights.max(1) / 127) ** 2).sum() * energy.sum())
        if form is Form.INT8_WEIGHTS:
            return of_weights
        if form is Form.BY_ROW:
            step = np.sqrt(np.mean(np.abs((channels.sample - shift) * gain).max(1) ** 2)) / 127
        else:
            step = (
                ((channels.high - shift) * gain).max(initial=0) - ((channels.low - shift) * gain).min(initial=0)
            ) / 255
        of_input = float(step**2 * np.einsum("ij,ij", weights, weights))
        # A calibrated layer rounds its result too.
        return of_weights + of_input * (2 if form is Form.CALIBRATED else 1)


def fit_layers(layers: Sequence[Layer], observed: Mapping[Node, Channels], form: Form) -> dict[Layer, Fit]:
    """Layers that read the same value get the same equaliser, so that it is quantised once. `form` is the aim."""
    fits: dict[Layer, Fit] = {}
    for group in _sharing_inputs(layers):
        nodes = [use.node for layer in group for use in layer.multiplying]
        parts = list({id(found): found for node in nodes if (found := observed.get(node))}.values())
        is_plain = len({len(part.mean) for part in parts}) == 1 and all(node["group"] in (None, 1) for node in nodes)
        members = [Fit(layer, Channels.pooled(parts) if is_plain else None) for layer in group]
        if is_plain:
            fits_blocks = form is not Form.INT4_WEIGHTS or all(layer.shape[1] % BLOCK == 0 for layer in group)
            as_products = all(use.is_product for layer in group for use in layer.multiplying)
            aim = Form.INT8_WEIGHTS if not fits_blocks or (form is Form.BY_TENSOR and not as_products) else form
            only_products = all(use.role is Role.PRODUCT for layer in group for use in layer.uses)
            chosen = _best(
                members, aim, may_shift=as_products, may_split=only_products and aim is not Form.INT8_WEIGHTS
            )
            for fit in members:
                fit.equalizer, fit.splitting = chosen
        fits.update(zip(group, members, strict=True))
    return {layer: fits[layer] for layer in layers}


def _sharing_inputs(layers: Iterable[Layer]) -> Iterator[list[Layer]]:
    groups: dict[Layer | tuple[Value, Role, int], list[Layer]] = {}
    for layer in layers:
        keys = [(use.x, use.role, layer.shape[1]) for use in layer.multiplying]
        joined = [*dict.fromkeys(other for key in keys for other in groups.get(key, ())), layer]
        for member in joined:
            groups[member] = joined
            groups.update({(use.x, use.role, member.shape[1]): joined for use in member.multiplying})
    return iter({id(group): group for group in groups.values()}.values())


def _best(fits: Sequence[Fit], form: Form, *, may_shift: bool, may_split: bool) -> tuple[Equalizer, Equalizer | None]:
    """The best that sets no channels apart, and one that does if it is better."""
    plain = [fit.noise(form, Equalizer()) or 1 for fit in fits]

    def cost(equalizer: Equalizer) -> float:
        noise = sum(fit.noise(form, equalizer) / unit for fit, unit in zip(fits, plain, strict=True))
        steps = sum(step is not None for step in equalizer[:2])
        return noise / _WORTH_A_STEP**steps / (1 if equalizer.apart is None else _WORTH_A_PRODUCT)

    ranked = sorted(_candidates(fits, may_shift, may_split), key=cost)
    return next(one for one in ranked if one.apart is None), None if ranked[0].apart is None else ranked[0]


def _candidates(fits: Sequence[Fit], may_shift: bool, may_split: bool) -> Iterator[Equalizer]:
    channels, weights = fits[0].channels, _raised(np.max([fit.weight_sizes for fit in fits], 0))
    assert channels
    for shift in (None, channels.mean.astype(np.float32))[: 1 + may_shift]:
        yield Equalizer(shift)
        centre = 0 if shift is None else shift
        peaks = _raised(np.maximum(channels.high - centre, centre - channels.low))
        spreads = _raised(np.sqrt(np.maximum(channels.mean_square - 2 * centre * channels.mean + centre**2, 0)))
        for sizes in (peaks, spreads):
            for exponent in _EXPONENTS:
                scale = sizes**exponent / weights ** (1 - exponent)
                yield (equalizer := Equalizer(shift, (scale / np.median(scale)).astype(np.float32)))
                if may_split and len(sizes) >= _LEAST_TO_SPLIT:
                    yield equalizer._replace(
                        apart=np.sort(np.argsort(sizes * weights)[-min(_MOST_APART, len(sizes) // _SHARE_APART) :])
                    )


def _raised(sizes: Array) -> Array:
    """To their median at least: a channel that was quiet on the feed may not be so on other inputs."""
    typical = np.median(sizes[sizes > 0]) if (sizes > 0).any() else 1
    return np.asarray(np.maximum(sizes, typical))
