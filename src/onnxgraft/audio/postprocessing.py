"""What any features may go through: normalisation, Kaldi's deltas and FunASR's stacking of frames."""

import dataclasses
from pathlib import Path

import numpy as np

from onnxgraft.audio.cmvn import VARIANCE_FLOOR, Cmvn, read_cmvn
from onnxgraft.audio.limits import require_count
from onnxgraft.audio.sequences import Sequences
from onnxgraft.audio.sizes import between, size_of
from onnxgraft.errors import GraftError
from onnxgraft.ir import Array, DType, Value
from onnxgraft.ops import Builder

_MOST_ORDER, _MOST_FRAMES = 9, 100


@dataclasses.dataclass(frozen=True)
class Postprocessing:
    # "utterance", or a file of statistics.
    cmvn: Path | None = None
    norm_vars: bool = False
    delta_order: int = 0
    delta_window: int = 2
    lfr_m: int = 1
    lfr_n: int = 1

    def __post_init__(self) -> None:
        require_count("delta_order", self.delta_order, _MOST_ORDER, 0)
        for name in ("delta_window", "lfr_m", "lfr_n"):
            require_count(name, getattr(self, name), _MOST_FRAMES)
        if self.norm_vars and not self.cmvn:
            raise GraftError("norm_vars applies only with cmvn, which is 'utterance' or a file of statistics")

    def sizes(self, dim: int) -> list[int]:
        """The number of features at first, with the deltas, and when stacked."""
        return [dim, dim * (self.delta_order + 1), dim * (self.delta_order + 1) * self.lfr_m]

    def apply(self, op: Builder, features: Sequences, dim: int) -> Sequences:
        """Statistics apply at the first stage that has their size: Kaldi's before the deltas, FunASR's at the end."""
        sizes, cmvn = self.sizes(dim), None
        if str(self.cmvn).lower() == "utterance":
            features = normalized(op, features, norm_vars=self.norm_vars)
        elif self.cmvn:
            cmvn = read_cmvn(self.cmvn, norm_vars=self.norm_vars)
            if len(cmvn.shift) not in sizes:
                raise GraftError(
                    f"{self.cmvn}: the statistics are of {len(cmvn.shift)} features, but the front end has "
                    f"{' and then '.join(map(str, dict.fromkeys(sizes)))}; check the number of filters, and lfr_m"
                )
        stages = [cmvn if cmvn and i == sizes.index(len(cmvn.shift)) else None for i in range(len(sizes))]
        features = self._with_deltas(op, _rescaled(op, features, stages[0]))
        features = self._stacked(op, _rescaled(op, features, stages[1]), sizes[2])
        return _rescaled(op, features, stages[2])

    def _with_deltas(self, op: Builder, features: Sequences) -> Sequences:
        """`add-deltas`, which repeats the ends of the features, and not those of the lower order."""
        if not self.delta_order:
            return features
        reach, frames = self.delta_order * self.delta_window, size_of(op, features.data)
        # Where there is no frame, there is none to repeat.
        margin = op.Mul(op.Min(frames, 1), reach)
        wide = features.at(op, op.Range(op.Neg(margin), op.Add(frames, margin), 1))
        slope = np.arange(-self.delta_window, self.delta_window + 1)
        orders, taps = [features.data], np.ones(1)
        for _ in range(self.delta_order):
            taps = np.convolve(taps, slope / (slope @ slope))
            orders.append(_filtered(op, wide, np.pad(taps, reach - len(taps) // 2), frames))
        return features.holding(op.Concat(*orders, axis=2))

    def _stacked(self, op: Builder, features: Sequences, size: int) -> Sequences:
        if self.lfr_m == self.lfr_n == 1:
            return features
        centres = op.Unsqueeze(op.Range(0, size_of(op, features.data), self.lfr_n), axes=[1])
        times = op.Add(centres, np.arange(self.lfr_m, dtype=np.int64) - (self.lfr_m - 1) // 2)
        stacked = op.Reshape(features.at(op, op.Reshape(times, [-1])), [0, -1, size])
        return features.holding(stacked, lambda frames: op.Div(op.Add(frames, self.lfr_n - 1), self.lfr_n))


def normalized(op: Builder, features: Sequences, *, norm_means: bool = True, norm_vars: bool) -> Sequences:
    """By each utterance's own statistics, as `compute-cmvn-stats` and `apply-cmvn` do."""
    centred, variance = features.moments(op)
    data = centred if norm_means else features.data
    return features.holding(op.Div(data, op.Sqrt(op.Max(variance, VARIANCE_FLOOR))) if norm_vars else data)


def _rescaled(op: Builder, features: Sequences, cmvn: Cmvn | None) -> Sequences:
    if cmvn is None:
        return features
    shift, scale = (op.constant(part, DType.FLOAT) for part in cmvn)
    return features.holding(op.Mul(op.Add(features.data, shift), scale))


def _filtered(op: Builder, wide: Value, taps: Array, frames: Value) -> Value:
    terms = [op.Mul(between(op, wide, i, op.Add(frames, i)), tap) for i, tap in enumerate(taps.tolist()) if tap]
    return op.Sum(*terms)
