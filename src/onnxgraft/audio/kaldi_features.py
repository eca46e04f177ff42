"""Kaldi's filterbank and MFCC features."""

import functools
import os

import numpy as np
from onnx import ModelProto

from onnxgraft.audio import conf
from onnxgraft.audio.framing import between, extended, size_of
from onnxgraft.audio.interface import front_end, waveform_input
from onnxgraft.audio.kaldi_options import FbankOptions, FeatureOptions, MfccOptions
from onnxgraft.audio.spectrum import filtered_spectrum
from onnxgraft.ir import DType, Value
from onnxgraft.model_builder import ModelBuilder
from onnxgraft.ops import Builder

# Kaldi computes on 16-bit sample values.
_FULL_SCALE = 32768.0
_FLOOR = float(np.finfo(np.float32).eps)


def fbank(config: str | os.PathLike[str] | None = None, **options: bool | float | str) -> ModelProto:
    """Returns the features of Kaldi's `compute-fbank-feats`, `[batch, frames, dim]`, without dither.

    Args:
        config: A Kaldi `.conf` file.
        options: Kaldi's options, such as `num_mel_bins=80`. They override the file.
    """
    return kaldi_front_end(FbankOptions.of([*(conf.read_conf(config) if config else ()), *conf.keywords(options)]))


def mfcc(config: str | os.PathLike[str] | None = None, **options: bool | float | str) -> ModelProto:
    """Returns the features of Kaldi's `compute-mfcc-feats`, `[batch, frames, dim]`, without dither.

    Args:
        config: A Kaldi `.conf` file.
        options: Kaldi's options, such as `num_ceps=40`. They override the file.
    """
    return kaldi_front_end(MfccOptions.of([*(conf.read_conf(config) if config else ()), *conf.keywords(options)]))


def kaldi_front_end(options: FeatureOptions) -> ModelProto:
    op = ModelBuilder("mfcc" if isinstance(options, MfccOptions) else "fbank")
    return front_end(op, utterance_features(op, waveform_input(op), options), ["frames", options.dim], options.sound)


def utterance_features(op: ModelBuilder, waveform: Value, options: FeatureOptions) -> Value:
    """From `[batch, samples]` to `[batch, frames, dim]`."""
    count = frame_count(op, size_of(op, waveform), options)
    if not options.snip_edges:
        waveform = extended(op, waveform, max(options.lead, 0), options.framing.length, "symmetric")
    if options.lead < 0:
        waveform = between(op, waveform, -options.lead, size_of(op, waveform))
    features = options.framing.map(op, waveform, count, functools.partial(frame_features, options=options))
    if options.subtract_mean:
        features = op.Sub(features, op.ReduceMean(features, axes=[2]))
    return op.Transpose(features, perm=[0, 2, 1])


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
    windowed = op.Mul(emphasised, op.constant(options.window()[:, None] * _FULL_SCALE, DType.FLOAT))

    power = 1 if isinstance(options, FbankOptions) and not options.use_power else 2
    features = filtered_spectrum(op, windowed, length, options.n_fft, options.filters(), power)
    if not isinstance(options, FbankOptions) or options.use_log_fbank:
        features = op.Log(op.Max(features, _FLOOR))
    if isinstance(options, MfccOptions):
        features = op.MatMul(op.constant(options.cepstra(), DType.FLOAT), features)
    if not options.use_energy:
        return features

    measured = op.Mul(frames, _FULL_SCALE) if options.raw_energy else windowed
    energy = op.ReduceSum(op.Mul(measured, measured), axes=[1])
    energy = op.Log(op.Max(energy, max(_FLOOR, options.energy_floor)))
    return op.Concat(*((features, energy) if options.htk_compat else (energy, features)), axis=1)
