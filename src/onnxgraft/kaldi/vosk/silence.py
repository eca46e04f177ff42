"""Telling silence from speech without a decoder."""

import numpy as np

from onnxgraft.audio.kaldi_features import FULL_SCALE, frame_features, map_frames
from onnxgraft.audio.kaldi_options import FeatureOptions
from onnxgraft.audio.sequences import Sequences
from onnxgraft.audio.sizes import between, size_of, vector
from onnxgraft.ir import DType, Value
from onnxgraft.model_builder import ModelBuilder
from onnxgraft.ops import Builder

# Features that differ by less differ by rounding.
_SAME = 1e-2
# A recording's level is the power that so many frames reach, which no click does and no silence changes.
_LOUD_FRAMES = 50
# A pause stays 25 dB below that level for so many frames.
_PAUSE_POWER, _PAUSE_FRAMES = 10**-2.5, 31
# A syllable, however faint, stands 10 dB above what is on both sides of it. Hiss and hum do not.
_SYLLABLE_POWER = 10.0
# In squared 16-bit steps: below what rounding to them leaves.
_MUTED_POWER = 1 / 12


def audible(op: Builder, features: Value, front: FeatureOptions) -> Value:
    """`[batch, frames]`: 0 where all of a frame is drowned by the dither, and else 1."""
    if not front.dither:
        return op.ConstantOfShape(op.Shape(features, end=2), value=np.ones(1, np.float32))
    muted = frame_features(op, op.constant(np.zeros((1, front.framing.length, 1), np.float32)), front)
    distances = op.ReduceMax(op.Abs(op.Sub(features, op.Reshape(muted, [-1]))), axes=[2], keepdims=0)
    return op.Cast(op.Greater(distances, _SAME), to=DType.FLOAT)


def without_pauses(op: ModelBuilder, features: Sequences, sound: Sequences, front: FeatureOptions) -> Sequences:
    """The features of `sound`, closed up over muted frames and pauses. An item that is all silence stays whole."""
    times = op.Range(0, size_of(op, features.data), 1)
    inside = op.Less(times, features.counts(op))
    powers = op.Squeeze(map_frames(op, sound, front, _power).filled(op), axes=[2])
    loudest = op.node("TopK", op.Pad(powers, pads=[0, 0, 0, _LOUD_FRAMES]), [_LOUD_FRAMES], outputs=2).outputs[0]
    is_loud = op.Greater(powers, op.Mul(between(op, loudest, _LOUD_FRAMES - 1, _LOUD_FRAMES), _PAUSE_POWER))
    is_syllable = op.Greater(powers, op.Mul(_without_peaks(op, powers, inside), _SYLLABLE_POWER))
    is_pause = _near(op, op.And(op.Not(_near(op, op.Or(is_loud, is_syllable))), inside))
    kept = op.Cast(op.And(op.Not(is_pause), op.Greater(powers, _MUTED_POWER)), to=DType.INT64)
    lengths = op.ReduceSum(kept, axes=[1])
    ranks = op.Sub(op.Mul(kept, size_of(op, kept)), times)
    order = op.node("TopK", ranks, vector(op, size_of(op, kept)), outputs=2).outputs[1]
    closed = Sequences(features.data, op.Where(op.Equal(lengths, 0), features.counts(op), lengths))
    return closed.holding(closed.picked(op, between(op, order, 0, op.ReduceMax(closed.counts(op), keepdims=0))))


def _power(op: Builder, frames: Value) -> Value:
    centred = op.Mul(op.Sub(frames, op.ReduceMean(frames, axes=[1])), FULL_SCALE)
    return op.ReduceMean(op.Mul(centred, centred), axes=[1])


def _without_peaks(op: Builder, powers: Value, inside: Value) -> Value:
    """Cuts off what rises and falls again sooner than a pause ends."""
    lowest = op.Neg(_highest_near(op, op.Where(inside, op.Neg(powers), np.finfo(np.float32).min)))
    return _highest_near(op, op.Where(inside, lowest, 0.0))


def _near(op: Builder, marked: Value) -> Value:
    """The frames within half a pause of a marked one."""
    return op.Greater(_highest_near(op, op.Cast(marked, to=DType.FLOAT)), 0.0)


def _highest_near(op: Builder, numbers: Value) -> Value:
    highest = op.MaxPool(op.Unsqueeze(numbers, axes=[1]), kernel_shape=[_PAUSE_FRAMES], pads=[_PAUSE_FRAMES // 2] * 2)
    return op.Squeeze(highest, axes=[1])
