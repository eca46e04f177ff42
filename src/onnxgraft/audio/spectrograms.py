"""Log-mel spectrograms as librosa and Whisper compute them."""

import math
from collections.abc import Callable

import numpy as np
import numpy.typing as npt
from onnx import ModelProto

from onnxgraft.audio.framing import Framing, PerFrame, between, extended, fitted, size_of
from onnxgraft.audio.interface import Sound, front_end, waveform_input
from onnxgraft.audio.limits import MAX_FRAME, MAX_SAMPLE_RATE, require_count, require_positive
from onnxgraft.audio.mel import mel_filterbank
from onnxgraft.audio.spectrum import filtered_spectrum
from onnxgraft.errors import GraftError
from onnxgraft.ir import Array, DType, Value
from onnxgraft.model_builder import ModelBuilder
from onnxgraft.ops import Builder

_WINDOWS: dict[str, Callable[[int], Array]] = {
    "hann": np.hanning,
    "hamming": np.hamming,
    "blackman": np.blackman,
    "bartlett": np.bartlett,
    "boxcar": np.ones,
}
_PAD_MODES = ("constant", "reflect", "symmetric", "edge")


def whisper(n_mels: int = 80) -> ModelProto:
    """Returns Whisper's front end: 16 kHz sound, padded or cut to 30 s, gives `[batch, n_mels, 3000]`.

    Args:
        n_mels: 80, or 128 for large-v3 and turbo.
    """
    sample_rate, framing, frames = 16000, Framing(400, 160), 3000
    filters = mel_filterbank(framing.length, n_mels, sample_rate)
    op = ModelBuilder("whisper")
    margin = framing.length // 2
    sound = op.Pad(fitted(op, waveform_input(op), frames * framing.hop), pads=[0, margin, 0, margin], mode="reflect")
    log_power = _log_mel_power(_window("hann", framing.length), filters, power=2, floor=1e-10)
    logs = framing.map_fixed(op, between(op, sound, 0, framing.span(frames)), frames, log_power)
    # Eight decades below the peak are kept, and scaled to about -1..1.
    logs = op.Max(logs, op.Sub(op.ReduceMax(logs, axes=[1, 2]), 8 * math.log(10)))
    return front_end(op, op.Add(op.Mul(logs, 0.25 / math.log(10)), 1.0), [int(n_mels), frames], Sound(sample_rate))


def log_mel(
    sample_rate: int = 16000,
    n_fft: int = 400,
    hop_length: int = 160,
    n_mels: int = 80,
    *,
    win_length: int | None = None,
    window: str | npt.ArrayLike = "hann",
    center: bool = True,
    pad_mode: str = "constant",
    power: float = 2.0,
    fmin: float = 0.0,
    fmax: float | None = None,
    htk: bool = False,
    norm: float | str | None = "slaney",
    ref: float = 1.0,
    amin: float = 1e-10,
) -> ModelProto:
    """Returns librosa's `power_to_db(melspectrogram(...), top_db=None)`, `[batch, n_mels, frames]`.

    The options are librosa's. `window` is hann, hamming, blackman, bartlett, boxcar or an array of
    `win_length` weights; `pad_mode` is constant, reflect, symmetric or edge.
    """
    filters = mel_filterbank(n_fft, n_mels, sample_rate, fmin=fmin, fmax=fmax, htk=htk, norm=norm)
    win_length = n_fft if win_length is None else win_length
    require_count("sample_rate", sample_rate, MAX_SAMPLE_RATE)
    require_count("hop_length", hop_length, MAX_FRAME)
    require_count("win_length", win_length, n_fft)
    for name, value in {"power": power, "ref": ref, "amin": amin}.items():
        require_positive(name, value)
    if pad_mode not in _PAD_MODES:
        raise GraftError(f"pad_mode must be one of {', '.join(_PAD_MODES)}, not {pad_mode!r}")

    framing, margin = Framing(int(n_fft), int(hop_length)), int(n_fft) // 2 if center else 0
    spare = n_fft - win_length
    weights = np.pad(_window(window, win_length), (spare // 2, spare - spare // 2))
    op = ModelBuilder("log_mel")
    sound = waveform_input(op)
    if margin:
        sound = extended(op, sound, margin, margin, pad_mode)
    logs = framing.map(
        op, sound, framing.fitting(op, size_of(op, sound)), _log_mel_power(weights, filters, power, amin)
    )
    decibels = op.Mul(logs, 10 / math.log(10))
    if offset := 10 * math.log10(max(amin, ref)):
        decibels = op.Sub(decibels, offset)
    return front_end(op, decibels, [int(n_mels), "frames"], Sound(sample_rate, n_fft - 2 * margin))


def _log_mel_power(window: Array, filters: Array, power: float, floor: float) -> PerFrame:
    def per_frame(op: Builder, frames: Value) -> Value:
        windowed = op.Mul(frames, op.constant(window[:, None], DType.FLOAT))
        energies = filtered_spectrum(op, windowed, len(window), len(window), filters, power)
        return op.Log(op.Max(energies, float(floor)))

    return per_frame


def _window(window: str | npt.ArrayLike, length: int) -> Array:
    if isinstance(window, str) and window in _WINDOWS:
        # Periodic, as for spectral analysis.
        return _WINDOWS[window](length + 1)[:-1] if length > 1 else np.ones(1)
    weights = np.asarray(window)
    if weights.dtype.kind not in "fiu" or weights.shape != (length,):
        given = repr(window) if isinstance(window, str) else f"{weights.dtype}{list(weights.shape)}"
        raise GraftError(f"window must be one of {', '.join(_WINDOWS)}, or {length} weights, not {given}")
    return weights
