"""Features and i-vectors of sound that arrives in pieces of any length.

The state holds the latest samples and frames, and how many there have been. Each call works out
from these counts which frames have become ready, and computes them as for a whole utterance.
"""

import functools
from typing import NamedTuple

from onnxgraft.audio.framing import folded
from onnxgraft.audio.kaldi_features import frame_count, frame_features
from onnxgraft.audio.kaldi_options import FeatureOptions
from onnxgraft.audio.sizes import between, fitted, size_of
from onnxgraft.interface.streaming import JUDGED, SPEECH
from onnxgraft.ir import DType, Value
from onnxgraft.kaldi.state import State
from onnxgraft.kaldi.vosk import ivector
from onnxgraft.kaldi.vosk.cmvn import Frames, OnlineCmvn
from onnxgraft.kaldi.vosk.extractor import Extractor
from onnxgraft.kaldi.vosk.silence import audible
from onnxgraft.model_builder import ModelBuilder

_END = 2**62


class Hindsight(NamedTuple):
    """A decoder may change the weights of so many frames that the i-vector has seen. It judges one in `subsampling`."""

    frames: int
    subsampling: int


def features(op: ModelBuilder, state: State, piece: Value, options: FeatureOptions) -> Frames:
    """The frames that this piece completes."""
    framing = options.framing
    counter = state.read("samples", DType.INT64, [1])
    before = op.Squeeze(counter, axes=[0])
    heard = op.Add(before, size_of(op, piece))
    state.write(counter, op.Unsqueeze(heard, axes=[0]))
    sound = _with_history(op, state, "sound", piece, framing.length)

    start, stop = (framing.fitting(op, op.Add(samples, options.lead)) for samples in (before, heard))
    if not options.snip_edges:
        stop = op.Where(op.Squeeze(state.final, axes=[0]), frame_count(op, heard, options), stop)
    first = op.Sub(op.Mul(start, framing.hop), options.lead)
    origin = op.Sub(before, framing.length)
    if options.snip_edges:
        sound = between(op, sound, op.Sub(first, origin), _END)
    else:
        end = op.Add(op.Mul(stop, framing.hop), framing.length - framing.hop - options.lead)
        places = op.Sub(folded(op, op.Range(first, end, 1), heard, "symmetric"), origin)
        # Before any sound, the place of sample 0 is still empty.
        sound = op.Gather(op.Pad(sound, pads=[0, 0, 0, 1]), places, axis=1)
    fresh = framing.map(op, sound, op.Sub(stop, start), functools.partial(frame_features, options=options))
    return Frames(op.Transpose(fresh, perm=[0, 2, 1]), start, stop)


def remembered(op: ModelBuilder, state: State, fresh: Frames, count: int, dim: int) -> Frames:
    """The fresh frames after so many older ones."""
    return Frames(
        _with_history(op, state, "features", fresh.features, count, dim), op.Sub(fresh.start, count), fresh.stop
    )


def reach(cmvn: OnlineCmvn | None, extractor: Extractor | None, hindsight: Hindsight) -> int:
    """How many frames before the fresh ones are read."""
    spliced = extractor.cmvn.options.cmn_window + len(extractor.splice.offsets) + ivector.PERIOD if extractor else 0
    return max(spliced and spliced + hindsight.frames, cmvn.options.cmn_window if cmvn else 0)


def current_ivector(
    op: ModelBuilder,
    state: State,
    extractor: Extractor,
    frames: Frames,
    known: Value,
    front: FeatureOptions,
    hindsight: Hindsight,
) -> Value:
    """The latest i-vector, with the frames after the first `known` taken in."""
    shapes = ivector.estimate_shapes(extractor.dim)
    old = ivector.Estimate(*(state.read(name, DType.FLOAT, shape) for name, shape in shapes.items()))
    # A frame waits for its right context, unless no more is to come.
    waiting = extractor.splice.right_context
    ready = op.Where(op.Squeeze(state.final, axes=[0]), frames.stop, op.Sub(frames.stop, waiting))
    start, stop = (ivector.frames_used(op, count) for count in (op.Sub(known, waiting), ready))
    times = op.Range(op.Sub(start, hindsight.frames), stop, 1)
    heard = frames._replace(features=audible(op, frames.features, front))
    weights = op.Mul(_judged_weights(op, state, times, hindsight, waiting), heard.at(op, times))
    weights = op.Where(op.Less(times, 0), 0.0, weights)
    counted = state.read("counted", DType.FLOAT, ["batch", hindsight.frames])
    state.write(counted, op.Where(op.Greater(stop, start), between(op, weights, -hindsight.frames, _END), counted))
    changes = op.Sub(weights, fitted(op, counted, size_of(op, weights)))
    new = ivector.updated(op, extractor, old, frames, heard.features, changes, start, stop)
    for read, value in zip(old, new, strict=True):
        state.write(read, value)
    return new.ivector


def _judged_weights(op: ModelBuilder, state: State, times: Value, hindsight: Hindsight, waiting: int) -> Value:
    """The weights that a decoder has put into the state. Later frames are taken to be like the last that it judged."""
    rows = (hindsight.frames + ivector.PERIOD + waiting) // hindsight.subsampling + 2
    speech, judged = state.read(SPEECH, DType.FLOAT, ["batch", rows], 1), state.read(JUDGED, DType.INT64, [1])
    for value in (speech, judged):
        state.write(value, value)
    places = op.Sub(op.Div(times, hindsight.subsampling), op.Sub(judged, rows))
    return op.Gather(speech, op.Min(op.Max(places, 0), rows - 1), axis=1)


def _with_history(op: ModelBuilder, state: State, name: str, fresh: Value, count: int, *dims: int) -> Value:
    history = state.read(name, DType.FLOAT, ["batch", count, *dims])
    joined = op.Concat(history, fresh, axis=1)
    state.write(history, between(op, joined, -count, _END))
    return joined
