"""The effect of Kaldi's dither, without its randomness: no band is quieter than the noise would leave it."""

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
    """What dither makes of zeros: geometric means, as features are logarithms. They have no closed form."""
    length = options.framing.length
    # The numbers of `RandomState` never change between releases of numpy.
    frames = np.random.RandomState(0).normal(0, options.dither, (_TRIAL_SAMPLES // options.n_fft + 1, length))
    if options.remove_dc_offset:
        frames -= frames.mean(axis=1, keepdims=True)
    previous = frames[:, np.maximum(np.arange(length) - 1, 0)]
    windowed = (frames - options.preemphasis_coefficient * previous) * options.window()
    bands = np.abs(np.fft.rfft(windowed, options.n_fft)) ** options.power @ options.filters().T
    energies = np.square(frames if options.raw_energy else windowed).sum(axis=1)
    bands, energy = (np.exp(np.log(np.maximum(x, TINIEST)).mean(axis=0)) for x in (bands, energies))
    return Floors(bands[:, None].astype(np.float32), float(np.float32(energy)))
