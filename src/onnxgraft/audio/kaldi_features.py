"""Kaldi's filterbank and MFCC features."""

import dataclasses
import functools
import os
from collections.abc import Mapping

import numpy as np
from onnx import ModelProto

from onnxgraft.audio import conf
from onnxgraft.audio.dither import TINIEST, dither_floors
from onnxgraft.audio.framing import PerFrame, extended
from onnxgraft.audio.interface import front_end, waveform_input
from onnxgraft.audio.kaldi_options import WITHOUT_EFFECT, FbankOptions, FeatureOptions, MfccOptions
from onnxgraft.audio.mel import warn_of_empty
from onnxgraft.audio.postprocessing import Postprocessing, normalized
from onnxgraft.audio.sequences import Sequences
from onnxgraft.audio.sizes import between, size_of
from onnxgraft.audio.spectrum import filtered_spectrum
from onnxgraft.ir import DType, Value
from onnxgraft.model_builder import ModelBuilder
from onnxgraft.ops import Builder

# Kaldi computes on 16-bit sample values.
FULL_SCALE = 32768.0

_Option = bool | float | str | os.PathLike[str]


def fbank(config: str | os.PathLike[str] | None = None, *, lengths: bool = False, **options: _Option) -> ModelProto:
    """Returns the features of Kaldi's `compute-fbank-feats`, `[batch, frames, dim]`. `dither` is 0 by default.

    Args:
        config: A Kaldi `.conf` file.
        lengths: Take a padded batch with its `lengths`, and also give `feature_lengths`.
        options: Kaldi's options, such as `num_mel_bins=80`, and `cmvn`, `norm_vars`, `delta_order`, `delta_window`,
            `lfr_m` and `lfr_n`. They override the file.
    """
    return kaldi_front_end(FbankOptions, _settings(config, options), lengths)


def mfcc(config: str | os.PathLike[str] | None = None, *, lengths: bool = False, **options: _Option) -> ModelProto:
    """Returns the features of Kaldi's `compute-mfcc-feats`, `[batch, frames, dim]`. `dither` is 0 by default.

    Args:
        config: A Kaldi `.conf` file.
        lengths: Take a padded batch with its `lengths`, and also give `feature_lengths`.
        options: Kaldi's options, such as `num_ceps=40`, and those that `fbank` adds. They override the file.
    """
    return kaldi_front_end(MfccOptions, _settings(config, options), lengths)


def _settings(config: str | os.PathLike[str] | None, options: Mapping[str, object]) -> list[conf.Setting]:
    return [*(conf.read_conf(config) if config else ()), *conf.keywords(options)]


def kaldi_front_end(kind: type[FeatureOptions], settings: list[conf.Setting], lengths: bool) -> ModelProto:
    own, later = ([field.name for field in dataclasses.fields(x)] for x in (kind, Postprocessing))
    options = kind(**conf.arguments_for(kind, settings, [*WITHOUT_EFFECT, *later]))
    steps = Postprocessing(**conf.arguments_for(Postprocessing, settings, [*WITHOUT_EFFECT, *own]))
    warn_of_empty(options.filters())
    op = ModelBuilder("mfcc" if kind is MfccOptions else "fbank")
    features = steps.apply(op, utterance_features(op, waveform_input(op, lengths), options), options.dim)
    shape: list[int | str] = ["frames", steps.sizes(options.dim)[-1]]
    sound = options.sound._replace(frame_shift=options.sound.frame_shift * steps.lfr_n)
    return front_end(op, features.holding(features.filled(op)), shape, sound)


def utterance_features(op: ModelBuilder, sound: Sequences, options: FeatureOptions) -> Sequences:
    """From `[batch, samples]` to `[batch, frames, dim]`."""
    features = map_frames(op, sound, options, functools.partial(frame_features, options=options))
    return normalized(op, features, norm_vars=False) if options.subtract_mean else features


def map_frames(op: ModelBuilder, sound: Sequences, options: FeatureOptions, per_frame: PerFrame) -> Sequences:
    """A row for each of Kaldi's frames."""
    waveform, count = sound.data, functools.partial(frame_count, op, options=options)
    if not options.snip_edges:
        waveform = extended(op, sound, max(options.lead, 0), options.framing.length, "symmetric")
    if options.lead < 0:
        waveform = between(op, waveform, -options.lead, size_of(op, waveform))
    columns = options.framing.map(op, waveform, count(size_of(op, sound.data)), per_frame)
    return sound.holding(op.Transpose(columns, perm=[0, 2, 1]), count)


def frame_count(op: Builder, samples: Value, options: FeatureOptions) -> Value:
    hop = options.framing.hop
    return options.framing.fitting(op, samples) if options.snip_edges else op.Div(op.Add(samples, hop // 2), hop)


def frame_features(op: Builder, frames: Value, options: FeatureOptions) -> Value:
    """From `[batch, length, time]` to `[batch, dim, time]`."""
    length = options.framing.length
    if options.remove_dc_offset:
        frames = op.Sub(frames, op.ReduceMean(frames, axes=[1]))
    emphasised = frames
    if options.preemphasis_coefficient:
        previous = op.Gather(frames, np.maximum(np.arange(length, dtype=np.int64) - 1, 0), axis=1)
        emphasised = op.Sub(frames, op.Mul(previous, options.preemphasis_coefficient))
    windowed = op.Mul(emphasised, op.constant(options.window()[:, None] * FULL_SCALE, DType.FLOAT))

    features = filtered_spectrum(op, windowed, length, options.n_fft, options.filters(), options.power)
    floors = dither_floors(options) if options.dither else None
    if floors:
        features = op.Max(features, floors.bands)
    if not isinstance(options, FbankOptions) or options.use_log_fbank:
        features = op.Log(features if floors else op.Max(features, TINIEST))
    if isinstance(options, MfccOptions):
        features = op.MatMul(op.constant(options.cepstra(), DType.FLOAT), features)
    if not options.use_energy:
        return features

    measured = op.Mul(frames, FULL_SCALE) if options.raw_energy else windowed
    energy = op.ReduceSum(op.Mul(measured, measured), axes=[1])
    energy = op.Log(op.Max(energy, max(floors.energy if floors else TINIEST, options.energy_floor)))
    return op.Concat(*((features, energy) if options.htk_compat else (energy, features)), axis=1)
