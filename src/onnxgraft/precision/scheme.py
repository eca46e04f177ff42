"""How floats become small integers: choosing scales, rounding and decoding, for every granularity."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from onnxgraft.ir import Array, DType

ALL = 0
# How far the feed's few rows are trusted: this share of each variance is added to it.
_DAMPING = 0.5
_TINY = 1e-30


class Grid(NamedTuple):
    """A number is about `(code - zero) * scale`. Both arrays have an entry for each block."""

    scales: Array
    zeros: Array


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

    @property
    def limits(self) -> tuple[int, int]:
        return (0, 2**self.bits - 1) if self.has_zero_point else (-(2 ** (self.bits - 1)), 2 ** (self.bits - 1) - 1)

    def bytes_of(self, shape: tuple[int, int]) -> float:
        each = np.prod([block or size for block, size in zip(self.block, shape, strict=True)])
        return float(np.prod(shape) * (self.bits + (self.scale_type.bits + self.bits * self.has_zero_point) / each) / 8)

    def _blocks(self, matrix: Array) -> Array:
        """Axes 1 and 3 lie inside a block."""
        rows, columns = (block or size for block, size in zip(self.block, matrix.shape, strict=True))
        return matrix.reshape(-1, rows, matrix.shape[1] // columns, columns)

    def grid(self, matrix: Array) -> Grid:
        blocks, (least, most) = self._blocks(matrix), self.limits
        low, high = blocks.min((1, 3), initial=0), blocks.max((1, 3), initial=0)
        if self.has_zero_point:
            scales = (high - low) / most
        elif self.bits < 8:  # the largest becomes the lowest code, whatever its sign, so that all codes are used
            scales = np.where(-low > high, low, high) / least
        else:
            scales = np.maximum(high, -low) / most
        if self.is_paired:
            pairs = blocks[..., :-1:2] + blocks[..., 1::2]
            # Rounding adds up to 1 to the sum of two codes, and 128 still fits.
            scales = np.maximum(scales, np.abs(pairs).max((1, 3), initial=0) / most)
        scales = scales.astype(self.scale_type.numpy).astype(np.float32)
        smallest = np.float32(max(float(np.finfo(self.scale_type.numpy).smallest_subnormal), _TINY))
        scales = np.where(np.abs(scales) < smallest, smallest, scales)
        return Grid(scales, np.rint(-low / scales) if self.has_zero_point else np.zeros_like(scales))

    def rounded(self, matrix: Array, grid: Grid) -> Array:
        levels = self._blocks(matrix) / grid.scales[:, None, :, None] + grid.zeros[:, None, :, None]
        codes = np.rint(levels, out=levels).clip(*self.limits, out=levels)
        return codes.astype(np.uint8 if self.has_zero_point else np.int8).reshape(matrix.shape)

    def decoded(self, codes: Array, grid: Grid) -> Array:
        levels = self._blocks(codes) - grid.zeros[:, None, :, None]
        return np.asarray(levels * grid.scales[:, None, :, None], np.float32).reshape(codes.shape)

    def rounded_with_feedback(self, matrix: Array, feedback: Array) -> tuple[Array, Grid]:
        """For blocks within rows: one column after another, as in GPTQ."""
        columns, width = np.ascontiguousarray(matrix.T), self.block[1]
        errors, codes, grids = np.empty_like(columns), np.empty(columns.shape, np.int8), []
        for start in range(0, len(columns), width):
            block = columns[start : start + width] + feedback[:start, start : start + width].T @ errors[:start]
            grids.append(grid := self.grid(block.T))
            scale, zero = grid.scales[:, 0], grid.zeros[:, 0]
            for index, wanted in enumerate(block, start):
                level = (wanted + feedback[start:index, index] @ errors[start:index]) / scale + zero
                codes[index] = np.rint(level).clip(*self.limits)
                errors[index] = columns[index] - (codes[index] - zero) * scale
        return codes.T, Grid(*(np.concatenate(parts, 1) for parts in zip(*grids, strict=True)))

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


def feedback_for(inputs: Array) -> Array:
    """How much of the error in each column to add to each later one, so that they cancel on rows like these."""
    covariance = (inputs.T @ inputs).astype(np.float64)
    variances = np.diag(covariance)
    damping = _DAMPING * (variances + 0.1 * variances.mean()) + _TINY
    return _cancelling(covariance + np.diag(damping))


def feedback_in(window: Sequence[int], alike: float) -> Array:
    """The same for the places of a window, if neighbours have this correlation."""
    axes = (_cancelling(alike ** np.abs(places - places[:, None])) for places in map(np.arange, window))
    return functools.reduce(np.kron, axes)


def _cancelling(covariance: Array) -> Array:
    upper = np.linalg.cholesky(covariance[::-1, ::-1])[::-1, ::-1]
    return np.asarray(upper / np.diag(upper), np.float32)
