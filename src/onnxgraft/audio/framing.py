"""Cutting a waveform `[batch, samples]` into frames, and extending it at its ends."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from onnxgraft.audio.sequences import Sequences
from onnxgraft.audio.sizes import between, fitted, vector
from onnxgraft.ir import DType, Value
from onnxgraft.model_builder import ModelBuilder
from onnxgraft.ops import Builder

# The spectra of this many samples' worth of frames stay in a processor's cache.
_BLOCK_SAMPLES = 2**16

# From frames `[batch, length, time]` to features `[batch, dim, time]`.
PerFrame = Callable[[Builder, Value], Value]


def folded(op: Builder, positions: Value, size: Value, mode: str) -> Value:
    """Where in a signal of `size` samples these positions lie, if it is extended as by `numpy.pad`."""
    last = op.Max(op.Sub(size, 1), 0)
    if mode == "edge":
        return op.Min(op.Max(positions, 0), last)
    repeats_edge = int(mode == "symmetric")
    period = op.Max(op.Mul(op.Add(last, repeats_edge), 2), 1)
    phase = op.Mod(positions, period)
    return op.Min(phase, op.Sub(op.Sub(period, repeats_edge), phase))


def extended(op: Builder, sound: Sequences, before: int, after: int, mode: str) -> Value:
    """`numpy.pad` of each item. ONNX's Pad has no symmetric mode, and cannot reflect more than there is."""
    if mode == "constant":
        return op.Pad(sound.filled(op), pads=[0, before, 0, after])
    size, never_empty = sound.counts(op), sound.holding(op.Pad(sound.data, pads=[0, 0, 0, 1]))
    ends = op.constant(np.arange(-before, 0), DType.INT64), op.Add(size, np.arange(after, dtype=np.int64))
    head, tail = (never_empty.picked(op, folded(op, end, size, mode)) for end in ends)
    joined = op.Concat(head, sound.data, tail, axis=1)
    return op.ScatterElements(joined, op.Add(ends[1], before), tail, axis=1) if sound.lengths else joined


def loop_body(op: ModelBuilder, name: str) -> tuple[ModelBuilder, Value, Value]:
    """The body of a `Loop`, with its turn and its condition."""
    body = op.subgraph(name)
    return body, body.input(name, DType.INT64, []), body.input(f"{name}_goes_on", DType.BOOL, [])


class Framing(NamedTuple):
    """Frame t is the `length` samples from `t * hop` on."""

    length: int
    hop: int

    def span(self, frames: int) -> int:
        """The samples that so many frames cover."""
        return (frames - 1) * self.hop + self.length

    def fitting(self, op: Builder, samples: Value) -> Value:
        """How many frames fit."""
        return op.Div(op.Max(op.Add(samples, self.hop - self.length), 0), self.hop)

    def map_fixed(self, op: Builder, waveform: Value, count: int, per_frame: PerFrame) -> Value:
        """The features `[batch, dim, count]` of a waveform of exactly `span(count)` samples."""
        return per_frame(op, self._frames(op, self._grains(op, waveform), op.constant(np.arange(count), DType.INT64)))

    def map(self, op: ModelBuilder, waveform: Value, count: Value, per_frame: PerFrame) -> Value:
        """The features `[batch, dim, count]` of the first frames.

        They are computed a block at a time, which is twice as fast as all at once, and needs little memory.
        """
        last = op.Max(op.Sub(count, 1), 0)
        blocks = op.Add(op.Div(last, math.ceil(_BLOCK_SAMPLES / self.length)), 1)
        each = op.Add(op.Div(last, blocks), 1)
        times = op.Reshape(op.Min(op.Range(0, op.Mul(blocks, each), 1), last), vector(op, blocks, each))
        grains = self._grains(op, fitted(op, waveform, op.Add(op.Mul(last, self.hop), self.length)))

        # OpenVINO refuses a Scan that has no state.
        body, block, going = loop_body(op, "block")
        body.output(going, "next_block_goes_on", [])
        body.output(per_frame(body, self._frames(body, grains, body.Gather(times, block))), "block_features")
        features = op.Transpose(op.Loop(blocks, np.True_, body=body.graph), perm=[1, 2, 0, 3])
        return between(op, op.Reshape(features, [0, 0, -1]), 0, count, axis=2)

    @property
    def _grain(self) -> int:
        """Frames are made of runs of this many samples, and copying runs is far faster than picking samples."""
        return math.gcd(self.length, self.hop)

    def _grains(self, op: Builder, waveform: Value) -> Value:
        return op.Reshape(waveform, [0, -1, self._grain])

    def _frames(self, op: Builder, grains: Value, times: Value) -> Value:
        starts = op.Unsqueeze(op.Mul(times, self.hop // self._grain), axes=[1])
        picked = op.Gather(grains, op.Add(starts, np.arange(self.length // self._grain, dtype=np.int64)), axis=1)
        return op.Transpose(op.Reshape(picked, [0, 0, self.length]), perm=[0, 2, 1])
