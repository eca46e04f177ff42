"""How floats become small integers: choosing scales, rounding and decoding, for every granularity."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from onnxgraft.ir import Array, DType

ALL = 0
# How far the feed's few rows are trusted: this share of each variance is added to it.
_LEAST_DAMPING, _MOST_DAMPING = 0.35, 0.5
# The shares of a block's range that are tried for its codes.
_REACHES = np.linspace(1.03, 0.82, 8, dtype=np.float32)
_TINY, _COLUMNS_AT_ONCE = 1e-30, 64


class Grid(NamedTuple):
    """A number is about `(code - zero) * scale`. Both arrays have an entry for each block."""

    scales: Array
    zeros: Array


class Feedback(NamedTuple):
    """How the errors of rounding a matrix's columns can be made to cancel, on inputs like the feed."""

    # The columns, from that with the largest input on. In this order, how much of each one's error to add to each
    # later one.
    order: Array
    shares: Array
    # For each column, what its squared error still counts once the later ones have made up for it.
    importance: Array

    @classmethod
    def of(cls, covariance: Array, rows: int, damping: float = 0) -> "Feedback":
        variances = np.diag(covariance)
        damping += float(np.clip(len(variances) / rows, _LEAST_DAMPING, _MOST_DAMPING))
        order = np.argsort(-variances, kind="stable")
        # A channel that was quiet on the feed may not be so on other inputs.
        added = damping * (variances + 0.1 * np.median(variances) + 1e-6 * variances.mean()) + _TINY
        shares, left = _cancelling((covariance + np.diag(added))[np.ix_(order, order)])
        return cls(order, shares, (left / left.max())[np.argsort(order)].astype(np.float32))


class Scheme(NamedTuple):
    bits: int
    # The rows and the columns that share a scale.
    block: tuple[int, int] = (1, ALL)
    # With one, codes are unsigned. Without, 0 is in their middle.
    has_zero_point: bool = False
    scale_type: DType = DType.FLOAT
    # Whether the codes of columns 2k and 2k + 1 must add up to one that fits. x86 without VNNI adds their
    # products in 16 bits, and saturates otherwise.
    is_paired: bool = False
    # The binary digits of a scale, where they are fewer than its type has.
    digits: int | None = None

    @property
    def limits(self) -> tuple[int, int]:
        return (0, 2**self.bits - 1) if self.has_zero_point else (-(2 ** (self.bits - 1)), 2 ** (self.bits - 1) - 1)

    @property
    def code_type(self) -> DType:
        return DType[f"{'U' * self.has_zero_point}INT{8 if self.bits > 4 else 4}"]

    def bytes_of(self, shape: tuple[int, int]) -> float:
        each = np.prod([block or size for block, size in zip(self.block, shape, strict=True)])
        return float(np.prod(shape) * (self.bits + (self.scale_type.bits + self.bits * self.has_zero_point) / each) / 8)

    def _blocks(self, matrix: Array) -> Array:
        """Axes 1 and 3 lie inside a block."""
        rows, columns = (block or size for block, size in zip(self.block, matrix.shape, strict=True))
        return matrix.reshape(-1, rows, matrix.shape[1] // columns, columns)

    def grid(self, matrix: Array) -> Grid:
        """The one that reaches to the largest number."""
        blocks = self._blocks(matrix)
        low, high = blocks.min((1, 3), initial=0), blocks.max((1, 3), initial=0)
        if self.is_paired:  # rounding adds up to 1 to the sum of two codes, and 128 still fits
            high = np.maximum(high, np.abs(blocks[..., :-1:2] + blocks[..., 1::2]).max((1, 3), initial=0))
        return self._grid_between(low, high)

    def _grid_between(self, low: Array, high: Array) -> Grid:
        # With so few codes it counts that one more is negative. The sign of the scale turns that to the larger end.
        has_signed_scales = self.bits == 4 and not self.has_zero_point
        scales = (high - low if self.has_zero_point else np.maximum(high, -low)) / (self.limits[1] + has_signed_scales)
        scales = scales.astype(self.scale_type.numpy).astype(np.float32)
        scales = np.maximum(scales, np.float32(max(float(np.finfo(self.scale_type.numpy).smallest_subnormal), _TINY)))
        if self.digits:
            scales = rounded_up(scales, self.digits)
        zeros = np.minimum(np.rint(-low / scales), self.limits[1]) if self.has_zero_point else np.zeros_like(scales)
        return Grid(np.where(high > -low, -scales, scales) if has_signed_scales else scales, zeros)

    def searched_grid(self, columns: Array, importance: Array) -> Grid:
        """For blocks within rows, given as columns. Cutting off a block's extremes may make the rest closer."""
        grids, (least, most) = [], self.limits
        for start in range(0, len(columns), width := self.block[1]):
            block, weights = columns[start : start + width], importance[start : start + width]
            reaches = _REACHES[:, None] if self.bits < 8 else np.ones((1, 1), np.float32)
            tried = self._grid_between(reaches * block.min(0, initial=0), reaches * block.max(0, initial=0))
            errors = np.empty_like(tried.scales)
            for error, scale, zero in zip(errors, *tried, strict=True):
                levels = block / scale
                levels -= np.minimum(np.maximum(np.rint(levels), least - zero), most - zero)
                error[:] = weights @ np.square(levels, out=levels) * np.square(scale / tried.scales[0])
            grids.append([np.take_along_axis(part, errors.argmin(0)[None], 0) for part in tried])
        return Grid(*(np.concatenate(parts).T for parts in zip(*grids, strict=True)))

    def rounded(self, matrix: Array, grid: Grid) -> Array:
        levels = self._blocks(matrix) / grid.scales[:, None, :, None] + grid.zeros[:, None, :, None]
        codes = np.rint(levels, out=levels).clip(*self.limits, out=levels)
        return codes.astype(np.uint8 if self.has_zero_point else np.int8).reshape(matrix.shape)

    def decoded(self, codes: Array, grid: Grid) -> Array:
        levels = self._blocks(codes) - grid.zeros[:, None, :, None]
        return np.asarray(levels * grid.scales[:, None, :, None], np.float32).reshape(codes.shape)

    def rounded_in_blocks(self, matrix: Array, feedback: Feedback | None) -> tuple[Array, Grid]:
        """For blocks within rows. With `feedback`, one column after another, as in GPTQ."""
        columns, (least, most) = np.ascontiguousarray(matrix.T), self.limits
        grid = self.searched_grid(columns, feedback.importance if feedback else np.ones(len(columns), np.float32))
        if feedback is None:
            return self.rounded(matrix, grid), grid
        scales, zeros = map(np.ascontiguousarray, (grid.scales.T, grid.zeros.T))
        lows, highs, blocks = least - zeros, most - zeros, (feedback.order // self.block[1]).tolist()
        columns = columns[feedback.order]
        errors, levels = np.empty_like(columns), np.empty_like(columns)
        for start in range(0, len(columns), _COLUMNS_AT_ONCE):
            shares = feedback.shares[: (end := start + _COLUMNS_AT_ONCE), start:end].T
            for index, wanted in enumerate(columns[start:end] + shares[:, :start] @ errors[:start], start):
                block, level = blocks[index], wanted + shares[index - start, start:index] @ errors[start:index]
                np.minimum(np.maximum(np.rint(level / scales[block]), lows[block]), highs[block], out=levels[index])
                errors[index] = columns[index] - levels[index] * scales[block]
        codes = (levels + zeros[blocks]).astype(np.uint8 if self.has_zero_point else np.int8)
        return codes[np.argsort(feedback.order)].T, grid

    def rounded_by_window(self, matrix: Array, grid: Grid, feedback: Array) -> Array:
        """For a convolution's rows, which have all channels at one place of the window after another."""
        levels = (matrix / grid.scales).reshape(len(matrix), len(feedback), -1).swapaxes(0, 1)
        codes, (least, most) = np.empty_like(levels), self.limits
        errors = np.empty(levels.shape, np.float32)
        for place, wanted in enumerate(levels):
            codes[place] = np.rint(wanted + np.tensordot(feedback[:place, place], errors[:place], 1)).clip(least, most)
            errors[place] = wanted - codes[place]
        rows: Array = codes.swapaxes(0, 1).reshape(matrix.shape)
        if self.is_paired:
            rows[:, 1::2] = rows[:, 1::2].clip(least - rows[:, :-1:2], -least - rows[:, :-1:2])
        return rows.astype(np.int8)


def feedback_in(window: Sequence[int], alike: float) -> Array:
    """The shares of a `Feedback` for the places of a window, if neighbours have this correlation."""
    axes = (_cancelling(alike ** np.abs(places - places[:, None]))[0] for places in map(np.arange, window))
    return functools.reduce(np.kron, axes)


def _cancelling(covariance: Array) -> tuple[Array, Array]:
    """The shares, and the variance of each input that the later ones do not explain."""
    upper = np.linalg.cholesky(covariance[::-1, ::-1])[::-1, ::-1]
    return np.asarray(upper / np.diag(upper), np.float32), np.diag(upper) ** 2


def rounded_up(numbers: Array, digits: int) -> Array:
    """To so many binary digits."""
    fractions, exponents = np.frexp(numbers)
    return np.asarray(np.ldexp(np.ceil(fractions * 2**digits), exponents - digits))
