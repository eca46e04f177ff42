"""Filtered spectra of frames, by a Fourier transform in two matrix products.

ONNX's STFT and DFT operators are slow and inexact in ONNX Runtime, and a dense basis takes seven
times the work of one Cooley-Tukey split. With n_fft = coarse * fine, sample n = fine * a + b and
bin k = i + coarse * j, the first product sums over a for each i, and the second over b for each j.
Time is the last axis throughout, so nothing is transposed between the two.
"""

import math

import numpy as np

from onnxgraft.errors import GraftError
from onnxgraft.ir import Array, DType, Value
from onnxgraft.ops import Builder

_MOST_WEIGHTS = 2**24


def filtered_spectrum(op: Builder, frames: Value, length: int, n_fft: int, filters: Array, power: float) -> Value:
    """`filters @ abs(rfft(frame, n_fft)) ** power`, from `[batch, length, time]` to `[batch, filters, time]`."""
    coarse, fine = _split(n_fft, length)
    rows = math.ceil(length / fine)
    if rows * fine > length:
        frames = op.Pad(frames, pads=[0, 0, 0, 0, rows * fine - length, 0])
    # The signal is real, so the upper half of the residues i mirrors the lower.
    residues = np.arange(coarse // 2 + 1)
    bins = residues[:, None] + coarse * np.arange(fine)

    turns = _roots(residues[:, None] * np.arange(rows), coarse)
    first = np.stack([turns.real, turns.imag], axis=1).reshape(-1, rows)
    partial = op.MatMul(op.constant(first, DType.FLOAT), op.Reshape(frames, [0, rows, -1]))

    turns = _roots(bins[:, :, None] * np.arange(fine), n_fft)
    second = np.block([[turns.real, -turns.imag], [turns.imag, turns.real]])
    parts = op.MatMul(op.constant(second, DType.FLOAT), op.Reshape(partial, [0, len(residues), 2 * fine, -1]))

    squares = op.Reshape(op.Mul(parts, parts), [0, len(residues), 2, -1])
    spectrum = op.Reshape(op.ReduceSum(squares, axes=[2], keepdims=0), [0, bins.size, -1])
    if power != 2:
        spectrum = op.Sqrt(spectrum) if power == 1 else op.Pow(spectrum, op.constant(power / 2, DType.FLOAT))
    # The bins are out of order, and a few come twice: the filters make up for both.
    mirrored = np.minimum(bins, n_fft - bins).ravel()
    return op.MatMul(op.constant(filters[:, mirrored] / np.bincount(mirrored)[mirrored], DType.FLOAT), spectrum)


def _roots(exponents: Array, order: int) -> Array:
    return np.asarray(np.exp(-2j * np.pi * (exponents % order) / order))


def _split(n_fft: int, length: int) -> tuple[int, int]:
    """The factors that need the fewest multiplications."""

    def work(fine: int) -> int:
        return (n_fft // fine // 2 + 1) * (2 * math.ceil(length / fine) * fine + 4 * fine**2)

    fine = min((factor for factor in range(1, n_fft + 1) if n_fft % factor == 0), key=work)
    if work(fine) > 2 * _MOST_WEIGHTS:
        raise GraftError(f"a Fourier transform of {n_fft} points is too large: choose a length with small factors")
    return n_fft // fine, fine
