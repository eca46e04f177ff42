"""Formulas on groups of columns, which all generations of network share."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from onnxgraft.errors import GraftError
from onnxgraft.ir import Array, Value
from onnxgraft.kaldi.signals.algebra import affine, append, apply, columns, mapped, scaled, split
from onnxgraft.kaldi.signals.kinds import Map, Signal, checked_dim
from onnxgraft.ops import Builder

ZERO = -1
SMALLEST_PROBABILITY = 1e-20


def quotient(whole: int, part: int) -> int:
    if part <= 0 or whole % part:
        raise GraftError(f"{whole} is not a multiple of {part}")
    return whole // part


def shaped(op: Builder, x: Value, *dims: int) -> Value:
    """Rearranges each frame."""
    return op.Reshape(x, [0, 0, *dims])


def blockwise(x: Signal, size: int, out_size: int, build: Callable[[Builder, Value], Value]) -> Signal:
    """`build` works on the last axis, which holds one run of `size` columns."""
    count = quotient(x.dim, size)
    if count == 1:
        return mapped(out_size, build, x)
    return mapped(
        count * out_size, lambda op, v: shaped(op, build(op, shaped(op, v, count, size)), count * out_size), x
    )


def reduced(x: Signal, size: int, operator: str) -> Signal:
    """One number for each run of `size` columns."""
    return blockwise(x, size, 1, lambda op, v: op.node(operator, v, axes=[-1]).output)


def take(x: Signal, indices: Array) -> Signal:
    """The columns at `indices`, of any shape, where `ZERO` stands for a zero."""
    dim = checked_dim(indices.size)
    flat = indices.reshape(-1)
    if flat.min() < ZERO or flat.max() >= x.dim:
        raise GraftError(f"it reads a column outside the {x.dim} of its input")
    # Runs of adjacent columns are copied whole, which is many times faster.
    zeros = flat == ZERO
    starts = np.flatnonzero(np.append(True, (np.diff(flat) != ~zeros[:-1]) | np.diff(zeros)))
    if len(starts) == 1 and not zeros[0]:
        return columns(x, int(flat[0]), dim)
    run = int(np.gcd.reduce([x.dim, dim, *starts, *flat[starts].clip(0)]))

    def build(op: Builder, value: Value) -> Value:
        runs = shaped(op, value, x.dim // run, run)
        if zeros.any():
            runs = op.Pad(runs, pads=[0, 0, 0, 0, 0, 0, 1, 0])
        return shaped(op, op.Gather(runs, (flat[::run] // run).astype(np.int32), axis=2), dim)

    return mapped(dim, build, x)


def layout(*shape: int) -> Array:
    """The numbers of a frame's columns, in this shape."""
    return np.arange(checked_dim(math.prod(shape))).reshape(shape)


def windows(grid: Array, sizes: Sequence[int], steps: Sequence[int]) -> Array:
    """The windows along the first axes of a `layout`: `[*positions, *other axes, *sizes]`."""
    every = np.lib.stride_tricks.sliding_window_view(grid, tuple(sizes), axis=tuple(range(len(sizes))))
    return np.asarray(every[tuple(slice(None, None, step) for step in steps)])


def pooled(x: Signal, grid: Array, sizes: Sequence[int], steps: Sequence[int], operator: str) -> Signal:
    return reduced(take(x, windows(grid, sizes, steps)), math.prod(sizes), operator)


def convolved(x: Signal, patches: Array, filters: Array, bias: Array) -> Signal:
    """The filters on each patch of columns: `[position, filter]`."""
    return affine(take(x, patches), filters, bias, quotient(patches.size, filters.shape[1]))


def group_sums(x: Signal, sizes: Array) -> Signal:
    if sizes.min() < 1:
        raise GraftError("a group has no columns")
    within = layout(len(sizes), int(sizes.max())) % sizes.max()
    indices = np.where(within < sizes[:, None], within + (sizes.cumsum() - sizes)[:, None], ZERO)
    return reduced(take(x, indices), within.shape[1], "ReduceSum")


def block_affine(x: Signal, count: int, weights: Array, bias: Array) -> Signal:
    quotient(len(weights), count)
    blocks = zip(split(x, [weights.shape[1]] * count), np.split(weights, count), np.split(bias, count), strict=True)
    return append(affine(*block) for block in blocks)


def softmax(x: Signal) -> Signal:
    return apply("Max", apply("Softmax", x), SMALLEST_PROBABILITY)


def is_softmax(x: Signal) -> bool:
    return isinstance(x, Map) and (x.operator == "Softmax" or (x.operator == "Max" and is_softmax(x.operands[0])))


def normalized(x: Signal, size: int, rms: float = 1.0, *, add_log: bool = False) -> Signal:
    """Gives each run of `size` columns this root mean square; `add_log` appends the log of the old one."""
    length = rms * math.sqrt(size)

    def build(op: Builder, block: Value) -> Value:
        norm = op.Max(op.ReduceL2(block, axes=[-1]), 2.0**-33 * length)
        unit = op.Div(block, norm)
        return op.Concat(unit, op.Log(norm), axis=-1) if add_log else unit

    scale, offset = np.full(size + add_log, length), np.zeros(size + add_log)
    scale[size:], offset[size:] = 1, -math.log(size) / 2
    return scaled(blockwise(x, size, size + add_log, build), scale, offset)
