"""Kaldi's resampler. Its filter is short, so a better one gives a Kaldi model other features than Kaldi does."""

import math

import numpy as np

from onnxgraft.ir import Array

# Sound that claims a rate outside these is damaged, and resampling it would take for ever.
RATES = range(1000, 1_000_001)
_ZERO_CROSSINGS, _BANDWIDTH = 6, 0.99


class KaldiResampler:
    """A sinc under a Hann window, for sound that comes in blocks. Used like `soxr.ResampleStream`."""

    def __init__(self, source_rate: int, target_rate: int) -> None:
        common = math.gcd(source_rate, target_rate)
        # Output j lies at input `j * down / up`, so there are `up` different filters.
        self._up, self._down = target_rate // common, source_rate // common
        cutoff = _BANDWIDTH * min(source_rate, target_rate) / source_rate
        self._reach = math.ceil(_ZERO_CROSSINGS / cutoff)
        crossings = cutoff * (np.arange(-self._reach, self._reach + 1) - np.arange(self._up)[:, None] / self._up)
        window = np.cos(np.pi / 2 * (crossings / _ZERO_CROSSINGS).clip(-1, 1)) ** 2
        self._filters = (cutoff * np.sinc(crossings) * window).astype(np.float32)
        self._held: Array = np.zeros(self._reach, np.float32)
        self._taken = self._given = 0

    def resample_chunk(self, block: Array, last: bool) -> Array:
        first = self._taken - len(self._held)
        self._taken += len(block)
        # Silence follows, which only the last call's outputs reach.
        known = np.concatenate([self._held, block, np.zeros(2 * self._reach + 1, np.float32)])
        complete = self._taken if last else max(self._taken - self._reach, 0)
        centres, phases = np.divmod(
            np.arange(self._given, -(-complete * self._up // self._down)) * self._down, self._up
        )
        spans = np.lib.stride_tricks.sliding_window_view(known, 2 * self._reach + 1)[centres - self._reach - first]
        self._given += len(centres)
        self._held = known[complete - self._reach - first : self._taken - first]
        return np.asarray(np.einsum("ij,ij->i", spans, self._filters[phases]))
