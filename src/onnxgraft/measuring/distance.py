"""How far one array is from another, over any number of runs."""

import dataclasses
import math

import numpy as np

from onnxgraft.ir import Array

_CACHED_ELEMENTS = 1 << 13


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
        self.elements += expected.size
        if expected.ndim and expected.shape[-1] > 1:
            self.rows += expected.size // expected.shape[-1]
            self.rows_agreeing += int((expected.argmax(-1) == got.argmax(-1)).sum())
        a, b = expected.ravel(), got.ravel()
        for start in range(0, a.size, _CACHED_ELEMENTS):
            self._add_piece(*(x[start : start + _CACHED_ELEMENTS].astype(np.float64) for x in (a, b)))

    def __add__(self, other: "Distance") -> "Distance":
        return Distance(*(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True)))

    def _add_piece(self, a: Array, b: Array) -> None:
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
