"""Sampling an image at given points, and a signal in frames."""

import functools
import itertools
from collections.abc import Iterator

import numpy as np

from onnxgraft.ir import DType, Node, Value
from onnxgraft.lowerings.lowering import cast_like, cut, dtype_of, lowering, require, size_of, widened
from onnxgraft.ops.layout import fixed, only_element
from onnxgraft.rewrite import RuleBuilder

# The coefficients of the cubic kernel, highest power first: for distances up to 1, and up to 2.
_NEAR, _FAR = (1.25, -2.25, 0, 1), (-0.75, 3.75, -6, 3)


@lowering("GridSample")
def grid_sample(op: RuleBuilder, node: Node) -> Value:
    """Each result is a weighted sum of pixels. A frame of zeros stands for all that lies outside."""
    image, grid = (widened(op, value) for value in node.inputs)
    require(dtype_of(image).is_float, "it samples integers")
    count = image.rank - 2
    frame = [0, 0, *[int(node["padding_mode"] == "zeros")] * count]
    pixels = op.Transpose(op.Pad(image, frame * 2), perm=[0, *range(2, image.rank), 1])
    taps = []
    for axis in range(count):  # the grid names the last axis first
        size, point = (
            cast_like(op, size_of(op, image, 2 + axis), grid),
            cut(op, grid, -1, count - 1 - axis, count - axis),
        )
        if node["align_corners"]:
            place = op.Mul(op.Div(op.Add(point, 1), 2), op.Sub(size, 1))
        else:
            place = op.Div(op.Sub(op.Mul(op.Add(point, 1), size), 1), 2)
        taps.append([(_inside(op, node, pixel, size), weight) for pixel, weight in _taps(op, node["mode"], place)])
    terms = []
    for corner in itertools.product(*taps):
        indices, weights = zip(*corner, strict=True)
        values = op.GatherND(pixels, op.Concat(*indices, axis=-1), batch_dims=1)
        terms.append(op.Mul(values, cast_like(op, functools.reduce(op.Mul, weights), image)))
    result = op.Transpose(functools.reduce(op.Add, terms), perm=[0, count + 1, *range(1, count + 1)])
    return cast_like(op, result, node.inputs[0])


def _taps(op: RuleBuilder, mode: str, place: Value) -> Iterator[tuple[Value, Value]]:
    """Along one axis, each pixel that counts and its weight."""
    if mode == "nearest":
        yield op.Round(place), op.constant(1, place.dtype)
        return
    floor = op.Floor(place)
    for offset in (-1, 0, 1, 2) if mode.endswith("cubic") else (0, 1):
        pixel = op.Add(floor, offset)
        distance = op.Sub(pixel, place) if offset > 0 else op.Sub(place, pixel)
        first, *others = (_NEAR if offset in (0, 1) else _FAR) if mode.endswith("cubic") else (-1, 1)
        weight = op.constant(first, place.dtype)
        for coefficient in others:
            weight = op.Add(op.Mul(weight, distance), coefficient)
        yield pixel, weight


def _inside(op: RuleBuilder, node: Node, pixel: Value, size: Value) -> Value:
    """The index of the pixel that stands for one that may lie outside."""
    last = op.Sub(size, 1)
    if node["padding_mode"] == "zeros":
        pixel, last = op.Add(pixel, 1), op.Add(size, 1)
    elif node["padding_mode"] == "reflection":
        margin, span = (0, op.Max(last, 1)) if node["align_corners"] else (0.5, size)
        reach, period = op.Add(pixel, margin), op.Mul(span, 2)
        pixel = op.Sub(op.Abs(op.Sub(reach, op.Mul(op.Round(op.Div(reach, period)), period))), margin)
    return op.Cast(op.Where(op.Greater(pixel, 0), op.Min(pixel, last), 0), to=int(DType.INT64))


@lowering("STFT")
def stft(op: RuleBuilder, node: Node) -> Value:
    """A convolution with the Fourier basis."""
    signal, window, given = node.inputs[0], node.input("window"), node.input("frame_length")
    require(signal.rank == 2 or signal.dims[2] == 1, "its signal may be complex")
    step, length = fixed(
        (only_element(node.inputs[1]), only_element(given) if given else (window or signal).dims[not window])
    )
    bins = length // 2 + 1 if node["onesided"] else length
    angles = -2 * np.pi / length * (np.outer(np.arange(bins), np.arange(length)) % length)
    basis = op.constant(np.stack([np.cos(angles), np.sin(angles)], 1).reshape(-1, 1, length), signal.dtype)
    basis = op.Mul(basis, window) if window else basis
    if signal.dtype == DType.DOUBLE:  # for which runtimes have no Conv
        starts = op.Range(0, op.Sub(size_of(op, signal, 1), length - 1), step)
        places = op.Add(op.Unsqueeze(starts, axes=[1]), np.arange(length))
        frames = op.Reshape(op.Gather(signal, places, axis=1), [0, 0, length])
        spectra = op.MatMul(frames, op.Transpose(op.Squeeze(basis, axes=[1]), perm=(1, 0)))
    else:
        samples = op.Unsqueeze(signal, axes=[1]) if signal.rank == 2 else op.Transpose(signal, perm=(0, 2, 1))
        spectra = op.Transpose(op.Conv(samples, basis, kernel_shape=[length], strides=[step]), perm=(0, 2, 1))
    return op.Reshape(spectra, [0, 0, bins, 2])
