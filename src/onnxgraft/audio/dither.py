"""The effect of dither, without its randomness: no band is quieter than the noise would leave it."""

from typing import NamedTuple

import numpy as np

from onnxgraft.audio.kaldi_options import FeatureOptions
from onnxgraft.ir import Array

# Kaldi takes the logarithm of nothing smaller.
TINIEST = float(np.finfo(np.float32).eps)
_TRIAL_SAMPLES = 2**20


class Floors(NamedTuple):
    """The output of each filter, `[filters, 1]`, and a frame's energy."""

    bands: Array
    energy: float


def dither_floors(options: FeatureOptions) -> Floors:
    """What dither makes of zeros."""
    length = options.framing.length
    frames = _noise(options.dither, length, options.n_fft)
    if options.remove_dc_offset:
        frames -= frames.mean(axis=1, keepdims=True)
    previous = frames[:, np.maximum(np.arange(length) - 1, 0)]
    windowed = (frames - options.preemphasis_coefficient * previous) * options.window()
    bands = np.abs(np.fft.rfft(windowed, options.n_fft)) ** options.power @ options.filters().T
    energies = np.square(frames if options.raw_energy else windowed).sum(axis=1)
    return Floors(_typical(bands, TINIEST)[:, None], float(_typical(energies, TINIEST)))


def power_floors(dither: float, window: Array, filters: Array, least: float) -> Array:
    """The same for the filtered power of frames that are only windowed, `[filters, 1]`."""
    powers = np.abs(np.fft.rfft(_noise(dither, len(window), len(window)) * window)) ** 2
    return _typical(powers @ filters.T, least)[:, None]


def _noise(size: float, length: int, n_fft: int) -> Array:
    """The numbers of `RandomState` never change between releases of numpy."""
    return np.random.RandomState(0).normal(0, size, (_TRIAL_SAMPLES // n_fft + 1, length))


def _typical(trials: Array, least: float) -> Array:
    """Geometric means, as features are logarithms. They have no closed form."""
    return np.asarray(np.exp(np.log(np.maximum(trials, least)).mean(axis=0)), np.float32)
