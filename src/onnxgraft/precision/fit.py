"""A layer with all that is known of it: its input, its equaliser, and the noise that rounding would add."""

import functools
import math
from collections.abc import Container, Mapping
from typing import NamedTuple

import numpy as np

from onnxgraft.ir import Array, Value
from onnxgraft.precision.layers import Layer, Use
from onnxgraft.precision.observing import Channels, Observations
from onnxgraft.precision.scheme import Scheme
from onnxgraft.precision.spans import Span
from onnxgraft.targets import Target

_SAMPLED_ROWS, _USUAL_ROWS = 256, 64


class Setting(NamedTuple):
    """What holds for all layers of a model."""

    target: Target
    observed: Observations
    # The values in which one item of a batch may be far larger than another.
    uneven: Container[Value]
    # Of the values that may get a fixed scale, since the feed shows what they can be.
    spans: Mapping[Value, Span]
    # Whether it is a language model that is to be small in memory, and fast for one token at a time.
    generates: bool = False


@functools.cache
def rotation(size: int) -> Array:
    """A Hadamard matrix with some rows negated, so that what all channels have in common is spread too."""
    signs = np.array([[(-1) ** (row & column).bit_count() for column in range(size)] for row in range(size)])
    # The squares modulo a prime are as good as random, and the same everywhere.
    flips = [1 if pow(row + 1, 65, 131) == 1 else -1 for row in range(size)]
    return np.asarray(signs * np.array(flips)[:, None], np.float32)


def rotated(rows: Array, matrix: Array) -> Array:
    """Each run of neighbouring columns on its own."""
    return np.asarray(rows.reshape(-1, len(matrix)) @ matrix).reshape(rows.shape)


class Equalizer(NamedTuple):
    """The layer gets `(x - shift) / scale`, and its weights are multiplied by `scale`. None is no such step."""

    shift: Array | None = None
    scale: Array | None = None
    # The channels that stand out so far that they get a small float product of their own. It comes with a scale.
    apart: Array | None = None
    # Then so many neighbouring channels are mixed by a `rotation`, and the weights by its inverse.
    mixed: int | None = None

    def factors(self, count: int) -> tuple[Array, Array]:
        """For the input and for the weights, by channel."""
        scale, stays = np.ones(count, np.float32) if self.scale is None else self.scale, np.ones(count, np.float32)
        stays[[] if self.apart is None else self.apart] = 0
        return stays / scale, stays * scale

    def applied(self, rows: Array) -> Array:
        """What the layer gets for these rows."""
        rows = (rows - (0 if self.shift is None else self.shift)) * self.factors(rows.shape[1])[0]
        return rotated(rows, rotation(self.mixed)) if self.mixed else rows

    def mix_weights(self, matrix: Array) -> Array:
        return rotated(matrix, rotation(self.mixed) / self.mixed) if self.mixed else matrix

    @property
    def key(self) -> tuple[int, ...]:
        """Equal for the layers that can share their input."""
        return *map(id, self[:3]), self.mixed or 0


class Fit:
    """Noise is the energy that rounding adds to the layer's result, up to a factor that is the same for all forms."""

    def __init__(self, layer: Layer, setting: Setting, channels: Channels | None) -> None:
        self.layer, self.setting, self.channels = layer, setting, channels
        self.equalizer = Equalizer()
        # One that sets channels apart, if that is worth it.
        self.splitting: Equalizer | None = None

    @property
    def name(self) -> str:
        return self.layer.name

    @property
    def closest(self) -> Equalizer:
        return self.splitting or self.equalizer

    @property
    def width(self) -> int:
        """The channels of its input. A convolution's matrix has a column for each of them at each place."""
        uses = self.layer.multiplying
        return uses[0].channels // uses[0].groups if uses else self.layer.shape[1]

    def by_column(self, by_channel: Array) -> Array:
        return np.repeat(by_channel, self.layer.shape[1] // len(by_channel))

    def rows(self, use: Use) -> float:
        """Those that a use multiplies in one run."""
        observed = self.setting.observed
        if (channels := observed.channels.get(use.node)) is None:
            return _USUAL_ROWS
        return float(channels.rows / observed.runs / math.prod(use.node["strides"] or ()))

    @functools.cached_property
    def sample(self) -> Array:
        """Some rows of the matrix."""
        step = -(-self.layer.shape[0] // _SAMPLED_ROWS)
        return np.concatenate([slab[::step] for slab in self.layer.slabs()])

    def _weights(self, equalizer: Equalizer) -> Array:
        return equalizer.mix_weights(self.sample * self.by_column(equalizer.factors(self.width)[1]))

    def _shift_and_gain(self, equalizer: Equalizer) -> tuple[Array | int, Array]:
        return 0 if equalizer.shift is None else equalizer.shift, equalizer.factors(self.width)[0]

    def weight_noise(self, scheme: Scheme, equalizer: Equalizer) -> float:
        """Where the input is not known, its channels are taken to be of size 1."""
        (shift, gain), channels = self._shift_and_gain(equalizer), self.channels
        energies = channels.mean_square - 2 * shift * channels.mean + shift**2 if channels else 1
        steps = scheme._replace(scale_type=Scheme(8).scale_type).grid(self._weights(equalizer)).scales.astype(float)
        by_block = self.by_column(energies * gain**2).reshape(steps.shape[1], -1).sum(1)
        return float((steps**2).sum(0) @ by_block) * (equalizer.mixed or 1)

    def input_noise(self, equalizer: Equalizer, *, by_row: bool) -> float:
        """Of 8 bits, with one scale or one for each row."""
        (shift, gain), channels = self._shift_and_gain(equalizer), self.channels
        if channels is None:
            return 3 * self.weight_noise(Scheme(8), equalizer)
        if by_row:
            rows = equalizer.applied(channels.sample)
            step = np.sqrt(np.mean(np.abs(rows).max(1).astype(float) ** 2)) / 127
        else:
            high, low = ((end - shift) * gain for end in (channels.high, channels.low))
            step = (high.max(initial=0) - low.min(initial=0)) / 255
        weights = self._weights(equalizer)
        return float(step) ** 2 * float(np.einsum("ij,ij", weights, weights, dtype=float))
