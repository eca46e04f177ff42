"""Rounding weights to small integers."""

from typing import NamedTuple

import numpy as np

from onnxgraft.ir import Array

# At 4 bits, this many neighbours in a row share a scale.
BLOCK = 32
_TINY = 1e-30
_SMALLEST_HALF = 2.0**-24
# How far the feed's few rows are trusted: this share of each variance is added to it.
_DAMPING = 0.5


class Codes(NamedTuple):
    """A matrix is about `codes` times `scales`, of which each row has one, or one for each block."""

    codes: Array
    scales: Array

    def decoded(self) -> Array:
        rows, blocks = self.scales.shape
        return np.asarray(self.codes.reshape(rows, blocks, -1) * self.scales[..., None], np.float32).reshape(rows, -1)


def rounded_by_row(matrix: Array, bits: int) -> Codes:
    scales = np.maximum(matrix.max(1, keepdims=True), -matrix.min(1, keepdims=True)).clip(_TINY)
    scales /= np.float32(2 ** (bits - 1) - 1)
    levels = matrix / scales
    return Codes(np.rint(levels, out=levels).astype(np.int8), scales)


def _block_scales(blocks: Array) -> Array:
    """The largest element becomes -8, whatever its sign, so that all 16 levels are used. They are stored as float16."""
    low, high = blocks.min(-1), blocks.max(-1)
    scales = (np.where(-low > high, low, high) / -8).astype(np.float16).astype(np.float32)
    return np.where(scales == 0, np.float32(_SMALLEST_HALF), scales)


def rounded_by_block(matrix: Array) -> Codes:
    blocks = matrix.reshape(len(matrix), -1, BLOCK)
    scales = _block_scales(blocks)
    return Codes(np.rint(blocks / scales[..., None]).clip(-8, 7).astype(np.int8).reshape(matrix.shape), scales)


def feedback_for(inputs: Array) -> Array:
    """How much of the error in each column to add to each later one, so that they cancel on rows like these."""
    covariance = (inputs.T @ inputs).astype(np.float64)
    variances = np.diag(covariance)
    damping = _DAMPING * (variances + 0.1 * variances.mean()) + _TINY
    upper = np.linalg.cholesky((covariance + np.diag(damping))[::-1, ::-1])[::-1, ::-1]
    return np.asarray(upper / np.diag(upper), np.float32)


def rounded_with_feedback(matrix: Array, feedback: Array) -> Codes:
    """In blocks, one column after another, as in GPTQ."""
    columns = np.ascontiguousarray(matrix.T)
    errors, codes, scales = np.empty_like(columns), np.empty(columns.shape, np.int8), []
    for start in range(0, len(columns), BLOCK):
        block = columns[start : start + BLOCK] + feedback[:start, start : start + BLOCK].T @ errors[:start]
        scales.append(scale := _block_scales(block.T))
        for index, wanted in enumerate(block, start):
            codes[index] = np.rint((wanted + feedback[start:index, index] @ errors[start:index]) / scale).clip(-8, 7)
            errors[index] = columns[index] - codes[index] * scale
    return Codes(codes.T, np.stack(scales, 1))
