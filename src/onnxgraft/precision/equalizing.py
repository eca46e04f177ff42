"""Making a layer's input channels alike, so that one scale suits them all.

A few channels are often far larger than the rest. Each channel's mean goes into the bias, and part of its size into
the weights, as in SmoothQuant. How large a part is chosen by the noise that rounding would then add to the result.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from onnxgraft.ir import Array, Value
from onnxgraft.ops.traits import Kind
from onnxgraft.precision.fit import Equalizer, Fit, Setting
from onnxgraft.precision.layers import Layer
from onnxgraft.precision.observing import Channels
from onnxgraft.precision.scheme import Scheme

_EXPONENTS = (0.3, 0.5, 0.7)
# Each step is a pass over the input, so it must lower the noise to this share.
_WORTH_A_STEP, _WORTH_A_PRODUCT = 0.85, 0.7
_MOST_APART, _SHARE_APART, _LEAST_TO_SPLIT = 32, 24, 192
_MOST_MASSIVE = 16
_MIXED, _LEAST_TO_MIX = 64, 750_000
# Without a feed, columns are raised if some are so many times smaller than most, and by at most this factor.
_UNEVEN, _MOST_RAISED = 8, 1e6


def fit_layers(layers: Sequence[Layer], setting: Setting, aim: Scheme) -> list[Fit]:
    """Layers that read the same value get the same equaliser, so that it is quantised once."""
    fits: dict[Layer, Fit] = {}
    for group in _sharing_inputs(layers):
        uses = [use for layer in group for use in layer.multiplying]
        parts = list({id(found): found for use in uses if (found := setting.observed.channels.get(use.node))}.values())
        is_plain = len({use.channels for use in uses}) == 1 and all(use.groups == 1 for use in uses)
        members = [Fit(layer, setting, Channels.pooled(parts) if is_plain and parts else None) for layer in group]
        if is_plain:
            chosen = _best(members, aim) if parts else (_by_weights_alone(members), None)
            for fit in members:
                fit.equalizer, fit.splitting = chosen
        fits.update(zip(group, members, strict=True))
    return [fits[layer] for layer in layers]


def _by_weights_alone(fits: Sequence[Fit]) -> Equalizer:
    """A column of tiny weights is mostly one whose input is huge. Raising it does no harm if it is not."""
    sizes = np.max([fit.layer.sizes.columns.reshape(fit.width, -1).max(1) for fit in fits], 0)
    usual = np.quantile(sizes, 0.9)
    level = sizes.max() if sizes.max() > _UNEVEN * usual else usual
    factors = np.where(sizes > 0, level / np.where(sizes > 0, sizes, 1), 1).clip(1, _MOST_RAISED)
    return Equalizer(scale=factors.astype(np.float32) if factors.max() > _UNEVEN else None)


def _sharing_inputs(layers: Iterable[Layer]) -> Iterator[list[Layer]]:
    groups: dict[Layer | tuple[Value, Kind, int], list[Layer]] = {}
    for layer in layers:
        keys = [(use.x, use.kind, layer.shape[1]) for use in layer.multiplying]
        joined = [*dict.fromkeys(other for key in keys for other in groups.get(key, ())), layer]
        for member in joined:
            groups[member] = joined
            groups.update({(use.x, use.kind, member.shape[1]): joined for use in member.multiplying})
    return iter({id(group): group for group in groups.values()}.values())


def _best(fits: Sequence[Fit], aim: Scheme) -> tuple[Equalizer, Equalizer | None]:
    """The best that sets no channels apart, and one that does if it is better."""
    uses = [use for fit in fits for use in fit.layer.uses]
    may_shift = all(use.is_matrix for fit in fits for use in fit.layer.multiplying)
    in_blocks = bool(aim.block[1]) and all(fit.layer.shape[1] % aim.block[1] == 0 for fit in fits)
    on_integers = may_shift and not aim.block[1]
    may_split = all(use.kind is Kind.MATRIX for use in uses) and (in_blocks or on_integers)

    def noise_of(fit: Fit, equalizer: Equalizer) -> float:
        of_input = fit.input_noise(equalizer, by_row=False) if on_integers else 0
        return fit.weight_noise(aim if in_blocks else Scheme(8), equalizer) + of_input

    plain = [noise_of(fit, Equalizer()) or 1 for fit in fits]

    def cost(equalizer: Equalizer) -> float:
        noise = sum(noise_of(fit, equalizer) / unit for fit, unit in zip(fits, plain, strict=True))
        steps = sum(step is not None for step in equalizer[:2])
        return noise / _WORTH_A_STEP**steps / (1 if equalizer.apart is None else _WORTH_A_PRODUCT)

    if fits[0].setting.generates:
        return min(_cheap_candidates(fits, may_split), key=cost), None
    ranked = sorted(_candidates(fits, may_shift, may_split), key=cost)
    return next(one for one in ranked if one.apart is None), None if ranked[0].apart is None else ranked[0]


def _cheap_candidates(fits: Sequence[Fit], may_split: bool) -> Iterator[Equalizer]:
    """For one token, each node counts. Only the few channels that are huge in a text's first token are set apart."""
    channels = fits[0].channels
    assert channels
    largest = np.argsort(-channels.peaks, kind="stable")[:_MOST_MASSIVE]
    massive = np.sort(largest[channels.are_massive[largest]])
    # Mixing leaves no weight that stands out in its block, for three small nodes.
    is_large = sum(fit.layer.tensor.size for fit in fits) >= _LEAST_TO_MIX
    is_matrix = all(use.kind is Kind.MATRIX for fit in fits for use in fit.layer.multiplying)
    mixed = _MIXED if is_large and is_matrix and len(channels.peaks) % _MIXED == 0 else None
    for plain in _candidates(fits, may_shift=False, may_split=False):
        equalizer = plain._replace(mixed=mixed)
        if not (may_split and massive.size):
            yield equalizer
        elif equalizer.scale is not None:
            yield equalizer._replace(apart=massive)


def _candidates(fits: Sequence[Fit], may_shift: bool, may_split: bool) -> Iterator[Equalizer]:
    channels = fits[0].channels
    weights = raised(np.max([np.abs(fit.sample).max(0).reshape(fit.width, -1).max(1) for fit in fits], 0))
    assert channels
    for shift in (None, channels.mean.astype(np.float32))[: 1 + may_shift]:
        yield Equalizer(shift)
        centre = 0 if shift is None else shift
        peaks = raised(np.maximum(channels.high - centre, centre - channels.low))
        spreads = raised(np.sqrt(np.maximum(channels.mean_square - 2 * centre * channels.mean + centre**2, 0)))
        for sizes in (peaks, spreads):
            for exponent in _EXPONENTS:
                scale = sizes**exponent / weights ** (1 - exponent)
                yield (equalizer := Equalizer(shift, (scale / np.median(scale)).astype(np.float32)))
                if may_split and len(sizes) >= _LEAST_TO_SPLIT:
                    yield equalizer._replace(
                        apart=np.sort(np.argsort(sizes * weights)[-min(_MOST_APART, len(sizes) // _SHARE_APART) :])
                    )


def raised(sizes: Array) -> Array:
    """To their median at least: a channel that was quiet on the feed may not be so on other inputs."""
    typical = np.median(sizes[sizes > 0]) if (sizes > 0).any() else 1
    return np.asarray(np.maximum(sizes, typical))
