"""The share of choices that change."""

import numpy as np

from onnxgraft.interface.outputs import computed_by, is_rounded_number
from onnxgraft.ir import Array
from onnxgraft.measuring.measures.measure import Measure, Output


class Choices(Measure):
    """What TopK, NonMaxSuppression and NonZero give is a set: two that nearly tie may change places."""

    name, description = "choices", "share of the choices that change"

    def __init__(self, output: Output) -> None:
        node = computed_by(output.value)
        self._op = node.op if node else ""
        self._axis: int | None = node["axis"] if node else None

    @classmethod
    def suits(cls, output: Output) -> bool:
        return output.example.dtype.kind != "f" and not is_rounded_number(output.value)

    def sums(self, expected: Array, got: Array) -> tuple[float, float]:
        if self._op in ("TopK", "NonMaxSuppression", "NonZero"):
            return self.sums_of_resized(expected, got)
        return int((expected != got).sum()), expected.size

    def sums_of_resized(self, expected: Array, got: Array) -> tuple[float, float]:
        a, b = self._members(expected), self._members(got)
        if not (a or b):
            return (0, 0) if expected.shape == got.shape else (1, 1)
        return max(len(a - b), len(b - a)), max(len(a), len(b))

    def _members(self, chosen: Array) -> set[tuple[object, ...]]:
        if self._op in ("NonMaxSuppression", "NonZero"):
            return set(map(tuple, (chosen.T if self._op == "NonZero" else chosen).tolist()))
        if self._op == "TopK" and chosen.size:
            rows = np.moveaxis(chosen, self._axis or 0, -1)
            return {
                (row, index) for row, best in enumerate(rows.reshape(-1, rows.shape[-1]).tolist()) for index in best
            }
        return set(enumerate(chosen.ravel().tolist()))
