"""Mel scales and triangular filters."""

import warnings

import numpy as np
import numpy.typing as npt

from onnxgraft.audio.limits import MAX_FILTERS, MAX_FRAME, require_count, require_positive
from onnxgraft.errors import GraftError, GraftWarning
from onnxgraft.ir import Array

# Slaney's scale is linear up to a knee at 1 kHz, and logarithmic above it.
_KNEE_HZ, _KNEE_MEL, _MELS_PER_LOG = 1000.0, 15.0, 27 / np.log(6.4)


def to_mel(hz: npt.ArrayLike, *, htk: bool) -> Array:
    hz = np.asarray(hz, float)
    if htk:
        return np.asarray(1127 * np.log1p(hz / 700))
    above = _KNEE_MEL + _MELS_PER_LOG * np.log(np.maximum(hz / _KNEE_HZ, 1))
    return np.asarray(np.where(hz < _KNEE_HZ, hz * _KNEE_MEL / _KNEE_HZ, above))


def to_hz(mel: Array, *, htk: bool) -> Array:
    if htk:
        return np.asarray(700 * np.expm1(mel / 1127))
    return np.where(mel < _KNEE_MEL, mel * _KNEE_HZ / _KNEE_MEL, _KNEE_HZ * np.exp((mel - _KNEE_MEL) / _MELS_PER_LOG))


def triangles(corners: Array, points: Array) -> Array:
    """Filter i rises from `corners[i]` to 1 at the next corner, and falls to 0 at the one after."""
    return np.stack([np.interp(points, corners[i : i + 3], [0, 1, 0]) for i in range(len(corners) - 2)])


def warn_of_empty(filters: Array) -> None:
    if empty := np.count_nonzero(~filters.any(axis=1)):
        advice = "use fewer filters, or a longer FFT"
        warnings.warn(f"{empty} of the {len(filters)} mel filters are empty: {advice}", GraftWarning, stacklevel=3)


def mel_filterbank(
    n_fft: int,
    n_mels: int = 80,
    sample_rate: float = 16000,
    *,
    fmin: float = 0.0,
    fmax: float | None = None,
    htk: bool = False,
    norm: str | float | None = "slaney",
    dtype: npt.DTypeLike = np.float32,
) -> Array:
    """Returns the mel filters of librosa and Whisper, `[n_mels, n_fft // 2 + 1]`.

    Args:
        n_fft: The length of the Fourier transform.
        n_mels: The number of filters.
        sample_rate: In Hz.
        fmin: Where the first filter begins, in Hz.
        fmax: Where the last one ends; by default at half the sample rate.
        htk: Space the filters on HTK's scale, not Slaney's.
        norm: "slaney" gives each filter an area of 1, a number p a p-norm of 1, and None a peak of 1.
        dtype: The type of the result.
    """
    require_count("n_fft", n_fft, MAX_FRAME)
    require_count("n_mels", n_mels, MAX_FILTERS)
    require_positive("sample_rate", sample_rate)
    fmax = sample_rate / 2 if fmax is None else fmax
    if not 0 <= fmin < fmax < np.inf:
        raise GraftError(f"the filters need 0 <= fmin < fmax, but fmin is {fmin} and fmax is {fmax}")
    if np.dtype(dtype).kind in "biu":
        raise GraftError(f"dtype must be a floating-point type, not {np.dtype(dtype)}")
    corners = to_hz(np.linspace(to_mel(fmin, htk=htk), to_mel(fmax, htk=htk), n_mels + 2), htk=htk)
    filters = triangles(corners, np.fft.rfftfreq(n_fft, 1 / sample_rate))
    warn_of_empty(filters)
    if norm == "slaney":
        filters *= 2 / (corners[2:] - corners[:-2])[:, None]
    elif isinstance(norm, int | float) and norm > 0:
        sizes = np.linalg.norm(filters, norm, axis=1, keepdims=True)
        filters /= np.where(sizes > 0, sizes, 1)
    elif norm is not None:
        raise GraftError(f"norm must be 'slaney', a number above 0 or None, not {norm!r}")
    return filters.astype(dtype)
