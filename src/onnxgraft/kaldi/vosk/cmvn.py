"""Normalising features by the mean of a sliding window."""

import dataclasses
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from onnxgraft.audio.limits import require_count
from onnxgraft.audio.sequences import Sequences
from onnxgraft.audio.sizes import size_of
from onnxgraft.errors import GraftError
from onnxgraft.ir import Array, DType, Value
from onnxgraft.kaldi.vosk.files import checked, reading
from onnxgraft.ops import Builder

_MAX_WINDOW = 100_000


class Frames(NamedTuple):
    """The latest features `[batch, n, dim]` of an utterance: its frames from `start` to `stop`."""

    features: Value
    start: Value
    stop: Value

    @classmethod
    def whole(cls, op: Builder, features: Value) -> "Frames":
        return cls(features, op.constant(0, DType.INT64), size_of(op, features))

    def at(self, op: Builder, times: Value) -> Value:
        return op.Gather(self.features, op.Sub(times, self.start), axis=1)

    def sums(self, op: Builder, starts: Value, stops: Value, *, squared: bool = False) -> Value:
        """For each window, the sum of its frames."""
        running = self._replace(features=_running_sums(op, self.features, squared=squared))
        return op.Sub(running.at(op, stops), running.at(op, starts))


def _running_sums(op: Builder, features: Value, *, squared: bool = False) -> Value:
    """Of the frames before each time. Their differences need double precision."""
    terms = op.Cast(op.Pad(features, pads=[0, 1, 0, 0, 0, 0]), to=DType.DOUBLE)
    return op.CumSum(op.Mul(terms, terms) if squared else terms, 1)


def centred_cmn(op: Builder, features: Sequences, window: int) -> Sequences:
    """`apply-cmvn-sliding --center`: near an end, the window stops moving."""
    frames, running = features.counts(op), features.holding(_running_sums(op, features.data))
    starts = op.Sub(op.Range(0, size_of(op, features.data), 1), window // 2)
    starts, size = op.Max(op.Min(starts, op.Sub(frames, window)), 0), op.Min(frames, window)
    sums = op.Sub(running.picked(op, op.Add(starts, size)), running.picked(op, starts))
    means = op.Div(sums, op.Cast(op.Reshape(size, [-1, 1, 1]), to=DType.DOUBLE))
    return features.holding(op.Sub(features.data, op.Cast(means, to=DType.FLOAT)))


@dataclasses.dataclass(frozen=True)
class CmvnOptions:
    cmn_window: int = 600
    global_frames: int = 200
    norm_means: bool = True
    norm_vars: bool = False
    skip_dims: str = ""

    def __post_init__(self) -> None:
        require_count("--cmn-window", self.cmn_window, _MAX_WINDOW)
        require_count("--global-frames", self.global_frames, _MAX_WINDOW, 0)
        if self.norm_vars and not self.norm_means:
            raise GraftError("--norm-vars needs --norm-means")
        if not re.fullmatch(r"(\d{1,9}(:\d{1,9})*)?", self.skip_dims):
            raise GraftError(f"--skip-dims must be like 0:1:2, not {self.skip_dims[:60]!r}")


@dataclasses.dataclass(frozen=True)
class OnlineCmvn:
    """`apply-cmvn-online`: the window ends at each frame, and the training set fills it up at the start."""

    options: CmvnOptions
    # The means of the training set's features, and of their squares.
    moments: Array
    skipped: Array

    @classmethod
    def read(cls, path: Path, dim: int, options: CmvnOptions) -> "OnlineCmvn":
        skipped = [int(word) for word in options.skip_dims.split(":") if word]
        with reading(path) as reader:
            stats = checked(reader.matrix(), "the matrix", 2, dim + 1)
            if stats[0, dim] < 1:
                raise GraftError("the statistics count no frame")
            if max(skipped, default=0) >= dim:
                raise GraftError(f"--skip-dims names the feature {max(skipped)}, but there are {dim}")
        return cls(options, stats[:, :dim] / stats[0, dim], np.isin(np.arange(dim), skipped))

    def at(self, op: Builder, frames: Frames, times: Value, weights: Value | None = None) -> Value:
        """The normalised frames. `frames` must reach back a window before `times`. Those of weight 0 are in no mean."""
        options, raw = self.options, frames.at(op, times)
        if not options.norm_means:
            return raw
        stops = op.Add(times, 1)
        own = op.Min(stops, options.cmn_window)
        starts = op.Sub(stops, own)
        own = op.Unsqueeze(op.Cast(own, to=DType.DOUBLE), axes=[1])
        if weights:
            weights = op.Unsqueeze(weights, axes=[2])
            # At least 1, since a whole window may be muted.
            own = op.Max(frames._replace(features=weights).sums(op, starts, stops), 1)
            frames = frames._replace(features=op.Mul(frames.features, weights))
        borrowed = op.Min(op.Sub(options.cmn_window, own), options.global_frames)

        def moment(*, squared: bool) -> Value:
            sums = frames.sums(op, starts, stops, squared=squared)
            return op.Div(op.Add(sums, op.Mul(borrowed, self.moments[int(squared)])), op.Add(own, borrowed))

        mean = moment(squared=False)
        normalised = op.Sub(raw, op.Cast(mean, to=DType.FLOAT))
        if options.norm_vars:
            variance = op.Max(op.Sub(moment(squared=True), op.Mul(mean, mean)), 1e-20)
            normalised = op.Div(normalised, op.Cast(op.Sqrt(variance), to=DType.FLOAT))
        return op.Where(self.skipped, raw, normalised) if self.skipped.any() else normalised
