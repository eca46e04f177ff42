"""How far one array is from another, over any number of runs."""

import dataclasses
import math

import numpy as np

from onnxgraft.ir import Array


@dataclasses.dataclass
class Distance:
    """Sums over pairs of numeric arrays of equal shape. The first of a pair is the one to trust."""

    gap_energy: float = 0.0
    expected_energy: float = 0.0
    got_energy: float = 0.0
    product: float = 0.0
    elements: int = 0
    changed: int = 0
    rows: int = 0
    rows_agreeing: int = 0

    def add(self, expected: Array, got: Array) -> None:
        a, b = expected.astype(np.float64).ravel(), got.astype(np.float64).ravel()
        self.elements += a.size
        if expected.ndim and expected.shape[-1] > 1:
            first, second = (x.reshape(-1, expected.shape[-1]).argmax(axis=1) for x in (a, b))
            self.rows += first.size
            self.rows_agreeing += int((first == second).sum())
        changed, finite = a != b, np.isfinite(a) & np.isfinite(b)
        if not finite.all():
            # The same NaN or infinity on both sides, as in a mask, says nothing of the error.
            changed &= ~(np.isnan(a) & np.isnan(b))
            self.gap_energy += math.inf if changed[~finite].any() else 0
            a, b = a[finite], b[finite]
        self.changed += int(changed.sum())
        gap = a - b
        with np.errstate(over="ignore", invalid="ignore"):
            self.gap_energy += float(gap @ gap)
            self.expected_energy += float(a @ a)
            self.got_energy += float(b @ b)
            self.product += float(a @ b)

    @property
    def relative_error(self) -> float:
        """The L2 norm of the difference, over that of the expected values."""
        if not self.gap_energy:
            return 0.0
        return math.sqrt(self.gap_energy / self.expected_energy) if 0 < self.expected_energy < math.inf else math.inf

    @property
    def cosine(self) -> float:
        norms = math.sqrt(self.expected_energy) * math.sqrt(self.got_energy)
        if self.gap_energy in (0, math.inf) or not 0 < norms < math.inf:
            return float(not self.gap_energy)
        return max(-1.0, min(1.0, self.product / norms))

    @property
    def same_best(self) -> float | None:
        """The share of rows, along the last axis, whose largest element is the same one. None without such rows."""
        return self.rows_agreeing / self.rows if self.rows else None

    @property
    def share_changed(self) -> float:
        return self.changed / max(self.elements, 1)
