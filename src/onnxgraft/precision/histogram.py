"""How a value's numbers are spread."""

import functools
import math
import zlib
from collections.abc import Hashable

import numpy as np

from onnxgraft.ir import Array
from onnxgraft.precision.spans import EVERYTHING, Span

# Numbers are counted by their sign, their exponent and 4 more bits.
_DROPPED_BITS, _BINS = 19, 1 << 13
_SHARES_TRIED = 0.92 ** np.arange(40)
_TINY = 1e-30
# A range is to hold what so many runs would reach.
_MANY_RUNS = 100
# Peaks are few if there are fewer than so many, and each stands among more than so many numbers.
_FEW_PEAKS, _NUMBERS_FOR_A_PEAK = 256, 100


@functools.cache
def _bins() -> tuple[Array, Array]:
    """The middle of each, and its end that is further from 0."""
    starts = np.arange(_BINS, dtype=np.uint32) << _DROPPED_BITS
    with np.errstate(invalid="ignore"):
        middles, ends = ((starts + (1 << _DROPPED_BITS) // n - 1).view(np.float32).astype(float) for n in (2, 1))
    return np.where(np.isnan(middles), np.where(np.signbit(middles), -np.inf, np.inf), middles), ends


class Histogram:
    """Of one value, over some runs."""

    def __init__(self) -> None:
        self._counts, self._ends = np.zeros(_BINS, np.int64), list[Span]()
        self._known = set[Hashable]()
        # Unlike the extremes, it may be above 0.
        self.least = math.inf

    def add(self, numbers: Array) -> None:
        """Runs count once if they give the same numbers, as those do that share the input from which they come."""
        counts, ends = np.bincount(numbers.view(np.uint32) >> _DROPPED_BITS, minlength=_BINS), extremes_of(numbers)
        if (key := (zlib.crc32(counts.tobytes()), ends)) not in self._known:
            self._known.add(key)
            self._counts += counts
            self._ends.append(ends)
            self.least = min(self.least, ends.low or float(numbers.min(initial=math.inf)))

    def extremes(self, below: float = math.inf) -> Span:
        """Of the numbers that are smaller than that."""
        if max(map(abs, whole := Span.around(self._ends))) < below or below == math.inf:
            return whole
        middles, ends = _bins()
        return extremes_of(ends[(self._counts > 0) & (np.abs(middles) < below)])

    def has_rare_peaks(self) -> bool:
        """Whether a few numbers far outweigh all others, and some runs have none like them."""
        numbers, counts = _bins()[0][self._counts > 0], self._counts[self._counts > 0]
        heights = [max(map(abs, span)) for span in self._ends]
        if not 2 * min(heights) < max(heights) < math.inf:
            return False
        peaks = (counts @ numbers**2) ** 2 / (counts @ numbers**4)
        return bool(peaks < min(_FEW_PEAKS, counts.sum() / _NUMBERS_FOR_A_PEAK))

    def expected(self, needed: Span) -> Span:
        """How far many more runs would reach, judging by how the extremes of these vary."""
        seen, count = self.extremes().within(needed), len(self._ends)
        if not math.isfinite(seen.width):
            return seen
        ends = np.array([span.within(needed) for span in self._ends])
        # An end that two runs reach exactly is a limit, as black and white are in pictures.
        further = max(math.log(_MANY_RUNS / count), 0) / math.log(count + 1) * ((ends == seen).sum(0) < 2)
        return Span(*(seen + (seen - np.median(ends, 0)) * further).tolist()).within(needed)

    def closest(self, needed: Span) -> Span:
        """The span in which 8 bits give the least squared error. The next run may be one that reaches further."""
        seen, span, is_counted = self.extremes().within(needed), self.expected(needed), self._counts > 0
        numbers, counts = _bins()[0][is_counted].clip(*seen), self._counts[is_counted]
        stretched = numbers * np.where(numbers < 0, span.low / (seen.low or -1), span.high / (seen.high or 1))
        numbers, counts = np.concatenate([numbers, stretched]), np.concatenate([counts, counts / len(self._ends)])
        lows, highs = (end * _SHARES_TRIED[:, None] for end in span)
        under, over = (gaps.clip(0) ** 2 @ counts for gaps in (lows - numbers, numbers - highs))
        # A 0 is exact.
        rounding = ((highs.T - lows) / 255) ** 2 / 12 * counts[np.abs(numbers) > _TINY].sum()
        low, high = np.unravel_index((under[:, None] + over + rounding).argmin(), rounding.shape)
        return Span(lows[low].item(), highs[high].item())


def extremes_of(numbers: Array) -> Span:
    """With 0. NaN counts as infinite."""
    low, high = float(numbers.min(initial=0)), float(numbers.max(initial=0))
    return EVERYTHING if math.isnan(low) else Span(low, high)
