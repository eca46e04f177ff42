"""Log-mel spectrograms as librosa and Whisper compute them."""

import math
from collections.abc import Callable
from pathlib import Path

import numpy as np
import numpy.typing as npt
from onnx import ModelProto

from onnxgraft.audio.dither import power_floors
from onnxgraft.audio.framing import Framing, PerFrame, extended
from onnxgraft.audio.interface import front_end, waveform_input
from onnxgraft.audio.limits import MAX_FRAME, require_count, require_positive
from onnxgraft.audio.mel import mel_filterbank
from onnxgraft.audio.postprocessing import Postprocessing
from onnxgraft.audio.sequences import Sequences
from onnxgraft.audio.sizes import between, fitted, size_of
from onnxgraft.audio.spectrum import filtered_spectrum
from onnxgraft.errors import GraftError
from onnxgraft.interface.sound import MAX_SAMPLE_RATE, Sound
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
_FLOOR = 1e-10
_PAD_MODES = ("constant", "reflect", "symmetric", "edge")


def whisper(n_mels: int = 80, *, lengths: bool = False) -> ModelProto:
    """Returns Whisper's front end: 16 kHz sound, padded or cut to 30 s, gives `[batch, n_mels, 3000]`.

    Args:
        n_mels: 80, or 128 for large-v3 and turbo.
        lengths: Take a padded batch with its `lengths`, and also give `feature_lengths`, which are all 3000.
    """
    return whisper_front_end(n_mels, 16000, Framing(400, 160), 30 * 16000, lengths)


def whisper_front_end(
    n_mels: int,
    sample_rate: int,
    framing: Framing,
    samples: int,
    lengths: bool,
    padding: float = 0.0,
    dither: float = 0,
) -> ModelProto:
    # transformers spreads the bins evenly up to half the rate, as if the rate and the FFT's length were even.
    filters = mel_filterbank(framing.length // 2 * 2, n_mels, sample_rate // 2 * 2, fmax=8000)
    margin, frames = framing.length // 2, (samples - framing.length % 2) // framing.hop
    op = ModelBuilder("whisper")
    sound = waveform_input(op, lengths)
    chunk = fitted(op, sound.filled(op, padding), samples, padding or None)
    chunk = between(op, op.Pad(chunk, pads=[0, margin, 0, margin], mode="reflect"), 0, framing.span(frames))
    window = _window("hann", framing.length)
    log_power = log_mel_power(
        window, filters, floor=power_floors(dither, window, filters, _FLOOR) if dither else _FLOOR
    )
    logs = framing.map_fixed(op, chunk, frames, log_power)
    # Eight decades below the peak are kept, and scaled to about -1..1.
    logs = op.Max(logs, op.Sub(op.ReduceMax(logs, axes=[1, 2]), 8 * math.log(10)))
    features = sound.with_all_rows(op, op.Add(op.Mul(logs, 0.25 / math.log(10)), 1.0), frames)
    return front_end(op, features, [int(n_mels), frames], Sound(sample_rate, max_samples=samples))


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
    top_db: float | None = None,
    preemphasis: float = 0.0,
    log_offset: float | None = None,
    cmvn: Path | str | None = None,
    norm_vars: bool = False,
    delta_order: int = 0,
    delta_window: int = 2,
    lfr_m: int = 1,
    lfr_n: int = 1,
    lengths: bool = False,
) -> ModelProto:
    """Returns librosa's `power_to_db(melspectrogram(...))`, `[batch, n_mels, frames]`.

    The options up to `top_db` are librosa's. `window` is hann, hamming, blackman, bartlett, boxcar or an array of
    `win_length` weights; `pad_mode` is constant, reflect, symmetric or edge. Those from `cmvn` on are as for `fbank`.

    Args:
        preemphasis: Subtract this share of each sample from the next.
        log_offset: Give the natural logarithm of `mel + log_offset`, and not decibels.
    """
    steps = Postprocessing(Path(cmvn) if cmvn else None, norm_vars, delta_order, delta_window, lfr_m, lfr_n)
    filters = mel_filterbank(n_fft, n_mels, sample_rate, fmin=fmin, fmax=fmax, htk=htk, norm=norm)
    require_count("sample_rate", sample_rate, MAX_SAMPLE_RATE)
    require_count("hop_length", hop_length, MAX_FRAME)
    for name, value in {"power": power, "ref": ref, "amin": amin, "top_db": top_db, "log_offset": log_offset}.items():
        if value is not None:
            require_positive(name, value)
    if log_offset and (top_db or ref != 1):
        raise GraftError("log_offset gives natural logarithms, and top_db and ref apply only to decibels")
    if pad_mode not in _PAD_MODES:
        raise GraftError(f"pad_mode must be one of {', '.join(_PAD_MODES)}, not {pad_mode!r}")

    op, framing = ModelBuilder("log_mel"), Framing(int(n_fft), int(hop_length))
    sound = emphasised(op, waveform_input(op, lengths), preemphasis)
    per_frame = log_mel_power(centred_window(window, win_length, n_fft), filters, power, amin, log_offset)
    features = spectrogram(op, sound, framing, per_frame, pad_mode if center else None)
    if not log_offset:
        features = _in_decibels(op, features, max(amin, ref), top_db)
    features = steps.apply(op, features, int(n_mels))
    features = features.holding(op.Transpose(features.filled(op), perm=[0, 2, 1]))
    shape: list[int | str] = [steps.sizes(int(n_mels))[-1], "frames"]
    return front_end(op, features, shape, Sound(sample_rate, n_fft % 2 if center else n_fft))


def emphasised(op: Builder, sound: Sequences, share: float) -> Sequences:
    """The first sample stays as it is."""
    if not 0 <= share <= 1:
        raise GraftError(f"preemphasis must be from 0 to 1, not {share!r}")
    if not share:
        return sound
    previous = between(op, op.Pad(sound.data, pads=[0, 1, 0, 0]), 0, -1)
    return sound.holding(op.Sub(sound.data, op.Mul(previous, float(share))))


def spectrogram(
    op: ModelBuilder, sound: Sequences, framing: Framing, per_frame: PerFrame, pad_mode: str | None
) -> Sequences:
    """`[batch, frames, dim]`. With a `pad_mode`, frames are centred on their times."""
    margin = framing.length // 2 if pad_mode else 0

    def count(samples: Value) -> Value:
        return framing.fitting(op, op.Add(samples, 2 * margin))

    waveform = extended(op, sound, margin, margin, pad_mode) if pad_mode and margin else sound.data
    columns = framing.map(op, waveform, count(size_of(op, sound.data)), per_frame)
    return sound.holding(op.Transpose(columns, perm=[0, 2, 1]), count)


def _in_decibels(op: Builder, logs: Sequences, ref: float, top_db: float | None) -> Sequences:
    decibels = op.Mul(logs.data, 10 / math.log(10))
    if ref != 1:
        decibels = op.Sub(decibels, 10 * math.log10(ref))
    if top_db:
        peak = op.ReduceMax(logs.holding(decibels).filled(op, -math.inf), axes=[1, 2])
        decibels = op.Max(decibels, op.Sub(peak, float(top_db)))
    return logs.holding(decibels)


def log_mel_power(
    window: Array, filters: Array, power: float = 2, floor: float | Array = _FLOOR, offset: float | None = None
) -> PerFrame:
    """An `offset` takes the place of the `floor`."""

    def per_frame(op: Builder, frames: Value) -> Value:
        windowed = op.Mul(frames, op.constant(window[:, None], DType.FLOAT))
        energies = filtered_spectrum(op, windowed, len(window), len(window), filters, power)
        return op.Log(op.Add(energies, float(offset)) if offset else op.Max(energies, op.constant(floor, DType.FLOAT)))

    return per_frame


def centred_window(window: str | npt.ArrayLike, length: int | None, n_fft: int) -> Array:
    length = n_fft if length is None else length
    require_count("win_length", length, n_fft)
    spare = n_fft - length
    return np.pad(_window(window, length), (spare // 2, spare - spare // 2))


def _window(window: str | npt.ArrayLike, length: int) -> Array:
    if isinstance(window, str) and window in _WINDOWS:
        # Periodic, as for spectral analysis.
        return _WINDOWS[window](length + 1)[:-1] if length > 1 else np.ones(1)
    weights = np.asarray(window)
    if weights.dtype.kind not in "fiu" or weights.shape != (length,):
        given = repr(window) if isinstance(window, str) else f"{weights.dtype}{list(weights.shape)}"
        raise GraftError(f"window must be one of {', '.join(_WINDOWS)}, or {length} weights, not {given}")
    return weights
