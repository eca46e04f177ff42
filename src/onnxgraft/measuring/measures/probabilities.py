"""The share of the probability that moves to other classes: the total variation distance, as a mean over rows."""

import math

import numpy as np

from onnxgraft.interface.outputs import class_axis, is_of_words, logit_axis, probability_axis
from onnxgraft.ir import Array
from onnxgraft.measuring.measures.measure import Measure, Output


def _has_classes(example: Array, axis: int | None) -> bool:
    return axis is not None and -example.ndim <= axis < example.ndim and example.shape[axis] > 1


class Probabilities(Measure):
    name, description = "probabilities", "share of the probability that moves"

    def __init__(self, output: Output) -> None:
        self.axis = class_axis(output.example) if (axis := self._axis_of(output)) is None else axis
        # A few rows that change wholly move little of all the probability.
        self.needs_a_guard = True

    @classmethod
    def _axis_of(cls, output: Output) -> int | None:
        return probability_axis(output.value)

    @classmethod
    def suits(cls, output: Output) -> bool:
        return _has_classes(output.example, cls._axis_of(output))

    def _probabilities(self, scores: Array) -> Array:
        return scores.astype(np.float32, copy=False)

    def sums(self, expected: Array, got: Array) -> tuple[float, float]:
        if not expected.size:
            return 0, 0
        with np.errstate(all="ignore"):
            a, b = (self._probabilities(np.atleast_1d(scores)) for scores in (expected, got))
            if not np.isfinite(a).all():  # a row that is masked out
                a, b = (np.where(np.isfinite(a), x, 0) for x in (a, b))
            moved = float(np.abs(a - b).sum(dtype=np.float64)) / 2
        return math.inf if math.isnan(moved) else moved, float(a.sum(dtype=np.float64))


class Logits(Probabilities):
    name = "logits"

    def __init__(self, output: Output) -> None:
        super().__init__(output)
        # Unless they are of words, each may be read through a sigmoid of its own.
        self.needs_a_guard = not is_of_words(*output)

    @classmethod
    def _axis_of(cls, output: Output) -> int | None:
        return logit_axis(*output)

    def _probabilities(self, scores: Array) -> Array:
        assert self.axis is not None
        if scores.shape[self.axis] == 1:  # the odds of one class against the rest
            scores = np.concatenate([scores, np.zeros_like(scores)], self.axis)
        powers = np.exp(np.subtract(scores, scores.max(self.axis, keepdims=True), dtype=np.float32))
        return np.asarray(powers / powers.sum(self.axis, keepdims=True))
