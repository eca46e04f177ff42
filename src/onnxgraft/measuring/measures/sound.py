"""The distance of two sounds' mel spectra, along their best alignment in time. The ear does not hear the phase."""

import math

import numpy as np

from onnxgraft.audio.mel import mel_filterbank
from onnxgraft.interface.outputs import is_sound
from onnxgraft.interface.sound import Sound
from onnxgraft.ir import Array
from onnxgraft.measuring.measures.measure import Measure, Output

# So that the default budget of 0.05 allows 1.3 dB.
DECIBELS = 26
_FRAME, _HOP, _BANDS, _USUAL_RATE = 1024, 256, 80, 22050
# What lies further below the loudest band is not heard.
_RANGE_DB = 60
# The most frames by which one sound may run ahead.
_REACH = 40
_FREE_FRAMES, _FREE_SHARE = 2, 0.05


class Spectra(Measure):
    name, description = "sound", f"distance of the spectra, as a share of {DECIBELS} dB"

    def __init__(self, output: Output) -> None:
        rate = (Sound.of(output.model) or Sound(_USUAL_RATE)).sample_rate
        self._filters = mel_filterbank(_FRAME, _BANDS, int(np.clip(rate, 8000, 48000))).T

    @classmethod
    def suits(cls, output: Output) -> bool:
        return is_sound(*output)

    def sums(self, expected: Array, got: Array) -> tuple[float, float]:
        if not (expected.size and got.size and np.isfinite(got).all()):
            return math.inf if expected.size or got.size else 0, 0
        rows = (np.atleast_1d(x).reshape(-1, np.atleast_1d(x).shape[-1]) for x in (expected, got))
        pairs = [(self._decibels(a), self._decibels(b)) for a, b in zip(*rows, strict=True)]
        # Stretching a steady sound costs nothing along a path, so frames that are missing count as wholly wrong.
        missing = sum(max(abs(len(a) - len(b)) - _FREE_FRAMES - _FREE_SHARE * len(a), 0) for a, b in pairs)
        harm = sum(_aligned(a, b) for a, b in pairs) + DECIBELS * missing
        return harm, DECIBELS * sum(max(len(a), len(b)) for a, b in pairs)

    def sums_of_resized(self, expected: Array, got: Array) -> tuple[float, float]:
        return (self.sums if expected.shape[:-1] == got.shape[:-1] else super().sums_of_resized)(expected, got)

    def _decibels(self, samples: Array) -> Array:
        frames = np.lib.stride_tricks.sliding_window_view(np.pad(samples, _FRAME // 2), _FRAME)[::_HOP]
        power = np.abs(np.fft.rfft(frames * np.hanning(_FRAME))) ** 2 @ self._filters
        return np.asarray(10 * np.log10(power.clip(max(power.max() / 10 ** (_RANGE_DB / 10), 1e-10))))


def _aligned(a: Array, b: Array) -> float:
    """The least sum of the frames' mean distances over any path through both: dynamic time warping."""
    reach, totals = _REACH + abs(len(a) - len(b)), np.full(len(b) + 1, np.inf)
    totals[0] = 0
    for time, frame in enumerate(a):
        first, end = max(time - reach, 0), min(time + reach + 1, len(b))
        costs = np.abs(b[first:end] - frame).mean(1)
        # A path enters this row from the one before, and then may go along it.
        entered, along = np.minimum(totals[first:end], totals[first + 1 : end + 1]) + costs, costs.cumsum()
        totals[first], totals[first + 1 : end + 1] = np.inf, along + np.minimum.accumulate(entered - along)
    return max(float(totals[-1]), 0)
