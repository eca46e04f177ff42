"""The feature extractors of transformers, from their `preprocessor_config.json`.

Each is a function whose keywords are the extractor's settings, with their defaults.
"""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from onnx import ModelProto

from onnxgraft.audio import conf
from onnxgraft.audio.framing import Framing
from onnxgraft.audio.interface import front_end, waveform_input
from onnxgraft.audio.kaldi_features import FULL_SCALE, utterance_features
from onnxgraft.audio.kaldi_options import FbankOptions
from onnxgraft.audio.limits import MAX_FILTERS, MAX_FRAME, require_count, require_positive
from onnxgraft.audio.mel import mel_filterbank
from onnxgraft.audio.postprocessing import normalized
from onnxgraft.audio.sequences import Sequences
from onnxgraft.audio.sizes import between, fitted, size_of
from onnxgraft.audio.spectrograms import centred_window, emphasised, log_mel_power, spectrogram, whisper_front_end
from onnxgraft.errors import GraftError, about
from onnxgraft.interface.sound import MAX_SAMPLE_RATE, Sound
from onnxgraft.io.settings import read_settings
from onnxgraft.ir import Value
from onnxgraft.model_builder import ModelBuilder

CONFIG_NAME = "preprocessor_config.json"
_TYPE = "feature_extractor_type"
_EPSILON = 1e-7
# Settings that transformers derives from the others, or does not use for the features.
_WITHOUT_EFFECT = (
    "language_code mel_filters n_samples nb_max_frames processor_class return_attention_mask src_lang tgt_lang "
    "transformers_version"
).split()
# Unless an extractor takes them, these must be so. Without torchaudio, transformers frames all sound as if at 16 kHz.
_FIXED = {"padding_side": "right", "sampling_rate": 16000}
_LARGEST = {
    "chunk_length": 600,
    "feature_size": MAX_FILTERS,
    "hop_length": MAX_FRAME,
    "max_length": 10**6,
    "num_mel_bins": MAX_FILTERS,
    "sampling_rate": MAX_SAMPLE_RATE,
    "stride": 100,
    "win_length": MAX_FRAME,
}


def preprocessor(path: str | os.PathLike[str], *, lengths: bool = False) -> ModelProto:
    """Returns what a feature extractor of transformers computes.

    Args:
        path: The `preprocessor_config.json` of Whisper, Wav2Vec2, Speech2Text, SeamlessM4T, Parakeet or AST,
            or the folder that holds it.
        lengths: Take a padded batch with its `lengths`, and also give `feature_lengths`.
    """
    file = config_file(Path(path))
    settings = read_settings(file)
    with about(file):
        build = _extractor(settings.pop(_TYPE, None), settings)
        for name, fixed in _FIXED.items():
            if name not in build.__annotations__ and (given := settings.pop(name, fixed)) != fixed:
                raise GraftError(f"the setting {name} is {given!r:.60}, and we build this only with {fixed!r}")
        ignored = _idle_settings().difference(build.__annotations__)
        arguments = conf.arguments_for(build, conf.keywords(settings), sorted(ignored)) | {"lengths": lengths}
        for name in arguments.keys() & _LARGEST:
            require_count(name, arguments[name], _LARGEST[name])
        return build(**arguments)


def _idle_settings() -> set[str]:
    """An extractor saves all that it is given, and so also the settings of the others, which it never reads."""
    return {*_WITHOUT_EFFECT, *(name for build in _EXTRACTORS.values() for name in build.__annotations__)} - {"return"}


def config_file(path: Path) -> Path:
    return path / CONFIG_NAME if path.is_dir() else path


def _extractor(kind: object, settings: dict[str, Any]) -> Callable[..., ModelProto]:
    # Files from the time when there were only two extractors do not name theirs.
    if kind is None and "do_ceptral_normalize" in settings:
        return _speech2text
    if kind is None and {"do_normalize", "sampling_rate"} <= settings.keys():
        return _wav2vec2
    if not (build := _EXTRACTORS.get(str(kind).removesuffix("FeatureExtractor"))):
        found = f"its {_TYPE} is {kind!r:.60}" if kind else f"it has no {_TYPE}"
        hint = ". To give only a rate, leave out all else" * (not kind and "sampling_rate" in settings)
        raise GraftError(f"{found}; we build the {CONFIG_NAME} of {', '.join(_EXTRACTORS)}{hint}")
    return build


def _whisper(
    lengths: bool,
    feature_size: int = 80,
    sampling_rate: int = 16000,
    hop_length: int = 160,
    chunk_length: int = 30,
    n_fft: int = 400,
    padding_value: float = 0.0,
    dither: float = 0.0,
) -> ModelProto:
    require_count("n_fft", n_fft, MAX_FRAME, 2)
    samples = chunk_length * sampling_rate
    require_count("the samples of chunk_length", samples, 2**28, max(n_fft, hop_length + 1))
    if not 0 <= dither <= 1:
        raise GraftError(f"dither must be from 0 to 1, not {dither!r}")
    framing = Framing(n_fft, hop_length)
    return whisper_front_end(feature_size, sampling_rate, framing, samples, lengths, padding_value, dither)


def _wav2vec2(
    lengths: bool, sampling_rate: int = 16000, padding_value: float = 0.0, do_normalize: bool = True
) -> ModelProto:
    op = ModelBuilder("wav2vec2")
    sound = waveform_input(op, lengths)
    sound = _standardized(op, sound, ddof=0) if do_normalize else sound
    return front_end(op, sound.holding(sound.filled(op, padding_value)), ["samples"], Sound(sampling_rate, 1))


def _speech2text(
    lengths: bool,
    num_mel_bins: int = 80,
    padding_value: float = 0.0,
    do_ceptral_normalize: bool = True,
    normalize_means: bool = True,
    normalize_vars: bool = True,
    dither: float = 0.0,
) -> ModelProto:
    op, options = ModelBuilder("speech2text"), FbankOptions(num_mel_bins=num_mel_bins, dither=dither)
    features = utterance_features(op, waveform_input(op, lengths), options)
    if do_ceptral_normalize:
        features = normalized(op, features, norm_means=normalize_means, norm_vars=normalize_vars)
    return front_end(op, features.holding(features.filled(op, padding_value)), ["frames", num_mel_bins], options.sound)


def _seamless(lengths: bool, num_mel_bins: int = 80, padding_value: float = 0.0, stride: int = 2) -> ModelProto:
    op, options = ModelBuilder("seamless_m4t"), FbankOptions(num_mel_bins=num_mel_bins)
    features = _standardized(op, utterance_features(op, waveform_input(op, lengths), options), ddof=1)

    def rows(frames: Value) -> Value:
        """The frames are padded to an even number, whatever the stride."""
        return op.Div(op.Add(frames, op.Mod(frames, 2)), stride)

    whole_rows = op.Mul(rows(size_of(op, features.data)), stride)
    padded = fitted(op, features.filled(op, padding_value), whole_rows, padding_value)
    stacked = op.Reshape(padded, [0, -1, num_mel_bins * stride])
    # The attention mask counts a row by its second frame.
    features = features.holding(stacked, rows if stride > 2 else lambda frames: op.Div(frames, stride))
    sound = options.sound._replace(min_samples=options.framing.span(stride))
    return front_end(op, features, ["frames", num_mel_bins * stride], sound)


def _parakeet(
    lengths: bool,
    feature_size: int = 80,
    sampling_rate: int = 16000,
    hop_length: int = 160,
    n_fft: int = 512,
    win_length: int = 400,
    preemphasis: float | None = 0.97,
) -> ModelProto:
    filters = mel_filterbank(n_fft, feature_size, sampling_rate)
    per_frame = log_mel_power(centred_window(np.hanning(win_length), win_length, n_fft), filters, offset=2**-24)
    op = ModelBuilder("parakeet")
    sound = emphasised(op, waveform_input(op, lengths), preemphasis or 0)
    logs = spectrogram(op, sound, Framing(n_fft, hop_length), per_frame, "constant")
    # The last frame does not count, and is zero.
    counted = logs.holding(between(op, logs.data, 0, -1), lambda frames: op.Max(op.Sub(frames, 1), 0))
    centred, variance = counted.moments(op, ddof=1)
    scaled = counted.holding(op.Div(centred, op.Add(op.Sqrt(variance), 1e-5)))
    features = scaled.holding(op.Pad(scaled.filled(op), pads=[0, 0, 0, 0, 1, 0]))
    return front_end(op, features, ["frames", feature_size], Sound(sampling_rate, hop_length + n_fft % 2))


def _ast(
    lengths: bool,
    num_mel_bins: int = 128,
    max_length: int = 1024,
    do_normalize: bool = True,
    mean: float = -4.2677393,
    std: float = 4.5689974,
) -> ModelProto:
    op, options = ModelBuilder("ast"), FbankOptions(num_mel_bins=num_mel_bins, window_type="hanning")
    sound, heard = waveform_input(op, lengths), options.framing.span(max_length)
    # Unlike Kaldi, it does not scale the samples to the 16-bit range.
    unscaled = sound.holding(op.Mul(between(op, sound.data, 0, heard), 1 / FULL_SCALE))
    logs = fitted(op, utterance_features(op, unscaled, options).filled(op), max_length)
    if do_normalize:
        require_positive("std", std)
        logs = op.Div(op.Sub(logs, mean), 2 * std)
    features = sound.with_all_rows(op, logs, max_length)
    return front_end(op, features, [max_length, num_mel_bins], options.sound._replace(max_samples=heard))


def _standardized(op: ModelBuilder, items: Sequences, ddof: int) -> Sequences:
    centred, variance = items.moments(op, ddof)
    return items.holding(op.Div(centred, op.Sqrt(op.Add(variance, _EPSILON))))


_EXTRACTORS: dict[str, Callable[..., ModelProto]] = {
    "Whisper": _whisper,
    "Wav2Vec2": _wav2vec2,
    "Speech2Text": _speech2text,
    "SeamlessM4T": _seamless,
    "Parakeet": _parakeet,
    "AST": _ast,
}
