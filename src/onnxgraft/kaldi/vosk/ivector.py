"""Kaldi's online i-vector estimation as a graph, for whole utterances and for streams.

Each frame adds, by its weight, to the two sides of a linear system, `(quadratic + prior * I) ivector = linear`.
After frames 0, 10, 20, ... Kaldi moves the i-vector towards the solution by a few conjugate-gradient steps.
"""

from typing import NamedTuple

import numpy as np

from onnxgraft.audio.framing import loop_body
from onnxgraft.audio.sizes import between, size_of, vector
from onnxgraft.ir import Array, DType, Value
from onnxgraft.kaldi.vosk.cmvn import Frames
from onnxgraft.kaldi.vosk.extractor import Extractor, Mixture, Subspace
from onnxgraft.model_builder import ModelBuilder
from onnxgraft.ops import Builder

# Kaldi's defaults, and Vosk's count limit. A folder cannot change them.
PERIOD = 10
_SELECTED, _MIN_POSTERIOR, _POSTERIOR_SCALE, _MAX_COUNT, _STEPS = 5, 0.025, 0.1, 100, 15
# Of the solves that fall due at once, only so many are made: earlier ones leave less trace than rounding does.
_SOLVES = 4


class Estimate(NamedTuple):
    """All are zero before the first frame. `heard` is the sum of the frames' weights."""

    quadratic: Value
    linear: Value
    heard: Value
    ivector: Value


def estimate_shapes(dim: int) -> dict[str, list[int | str]]:
    vectors: list[int | str] = ["batch", dim]
    return {"quadratic": [*vectors, dim], "linear": vectors, "heard": ["batch", 1], "ivector": vectors}


def utterance_ivector(op: ModelBuilder, extractor: Extractor, frames: Frames, audible: Value) -> Value:
    """The last i-vector of `ivector-extract-online2`, of the frames where `audible` `[batch, frames]` is 1."""
    batch, stop = size_of(op, frames.features, axis=0), frames_used(op, frames.stop)
    shapes = (vector(op, batch, *map(int, shape[1:])) for shape in estimate_shapes(extractor.dim).values())
    zeros = Estimate(*(op.ConstantOfShape(shape) for shape in shapes))
    return updated(op, extractor, zeros, frames, audible, between(op, audible, 0, stop), frames.start, stop).ivector


def frames_used(op: Builder, ready: Value) -> Value:
    """How many of so many frames the latest i-vector has seen: 0, 1, 11, 21, ..."""
    return op.Max(op.Sub(_next_solve(op, ready), PERIOD), 0)


def _next_solve(op: Builder, count: Value) -> Value:
    return op.Add(op.Mul(op.Div(op.Add(count, PERIOD - 1), PERIOD), PERIOD), 1)


def updated(
    op: ModelBuilder,
    extractor: Extractor,
    estimate: Estimate,
    frames: Frames,
    audible: Value,
    weights: Value,
    start: Value,
    stop: Value,
) -> Estimate:
    """`estimate` after the solves that fall due from `start` to `stop`, which are values of `frames_used`.

    `audible` is 0 for those of `frames` that are muted, and else 1.
    `weights` `[batch, n]` are for the last frames before `stop`. Before `start`, they change what has been
    added. If no solve is due, nothing is added.
    """
    splice, first = extractor.splice, op.Sub(stop, size_of(op, weights))
    times = op.Range(op.Sub(first, splice.left_context), op.Add(stop, splice.right_context), 1)
    # The edge frames repeat. A stream that has no frame yet reads its empty history, and uses none of it.
    times = op.Min(op.Max(times, 0), op.Sub(frames.stop, 1))
    steps = op.Unsqueeze(op.Range(0, size_of(op, weights), 1), axes=[1])
    neighbours = op.Reshape(op.Add(steps, splice.offsets + splice.left_context), [-1])
    lda, bias = _floats(op, extractor.lda_weights), _floats(op, extractor.lda_bias)

    def projected(features: Value) -> Value:
        spliced = op.Reshape(op.Gather(features, neighbours, axis=1), [0, -1, len(extractor.lda_weights)])
        return op.Add(op.MatMul(spliced, lda), bias)

    # Normalised features choose the Gaussians, but the raw ones are what the i-vector describes.
    posteriors = _posteriors(op, extractor.mixture, projected(extractor.cmvn.at(op, frames, times, audible)))
    points = projected(frames.at(op, times))

    first_stop = op.Max(_next_solve(op, start), op.Sub(stop, PERIOD * (_SOLVES - 1)))
    stops = op.Range(first_stop, op.Add(stop, 1), PERIOD)
    body, turn, going = loop_body(op, "period")
    begin = body.input("begin", DType.INT64, [])
    old = Estimate(*(body.input(name, DType.FLOAT, shape) for name, shape in estimate_shapes(extractor.dim).items()))
    end = body.Gather(stops, turn)
    shares, *period = (
        between(body, x, body.Sub(begin, first), body.Sub(end, first)) for x in (weights, posteriors, points)
    )
    added = _statistics(body, extractor.subspace, body.Mul(period[0], body.Unsqueeze(shares, axes=[2])), period[1])
    quadratic, linear, heard = map(body.Add, old, (*added, body.ReduceSum(shares, axes=[1])))
    # Beyond the count limit, the prior grows with the data.
    prior = body.Max(body.Mul(body.Unsqueeze(heard, axes=[2]), _POSTERIOR_SCALE / _MAX_COUNT), 1.0)
    matrix = body.Add(quadratic, body.Mul(prior, body.EyeLike(body.ConstantOfShape([extractor.dim] * 2))))
    ivector = _conjugate_gradients(body, matrix, linear, old.ivector, extractor.dim)
    results = _loop(
        op, body, size_of(op, stops, axis=0), [first, *estimate], [going, end, quadratic, linear, heard, ivector]
    )
    return Estimate(*results[1:])


def _floats(op: Builder, array: Array) -> Value:
    return op.constant(array, DType.FLOAT)


def _posteriors(op: Builder, mixture: Mixture, points: Value) -> Value:
    """`[batch, frames + 1, gaussians]`: zero for all but the likeliest few."""
    points = op.Pad(points, pads=[0, 0, 0, 0, 1, 0])  # on no rows, TopK crashes older releases of ONNX Runtime
    terms = op.Concat(points, op.Mul(points, points), axis=2)
    likelihoods = op.Add(op.MatMul(terms, _floats(op, mixture.weights)), _floats(op, mixture.bias))
    best, chosen = op.node("TopK", likelihoods, [min(_SELECTED, len(mixture.bias))], outputs=2).outputs
    # As a product, a frame's sum does not depend on where it lies in a batch. The solver would magnify the last bit.
    ones = np.ones((min(_SELECTED, len(mixture.bias)), 1), np.float32)
    # Kaldi prunes twice: against the best, and then against the sum of those that are left.
    shares = op.ThresholdedRelu(op.Exp(op.Sub(best, between(op, best, 0, 1, axis=2))), alpha=_MIN_POSTERIOR)
    shares = op.ThresholdedRelu(op.Div(shares, op.MatMul(shares, ones)), alpha=_MIN_POSTERIOR)
    shares = op.Mul(shares, op.Div(_POSTERIOR_SCALE, op.MatMul(shares, ones)))
    return op.ScatterElements(op.ConstantOfShape(op.Shape(likelihoods)), chosen, shares, axis=2)


def _statistics(op: Builder, subspace: Subspace, posteriors: Value, points: Value) -> tuple[Value, Value]:
    """What some frames add to the system. A period meets about 15 Gaussians, and only those are read."""
    counts = op.ReduceSum(posteriors, axes=[1], keepdims=0)
    # The first is always read, since not every runtime can multiply empty matrices.
    reach = op.Add(
        op.ReduceSum(op.Abs(posteriors), axes=[0, 1], keepdims=0), np.eye(1, len(subspace.means), dtype="f")[0]
    )
    met = op.Squeeze(op.NonZero(reach), axes=[0])
    means, whitening, bases = (op.Gather(_floats(op, array), met) for array in subspace)
    counts = op.Unsqueeze(op.Gather(counts, met, axis=1), axes=[2])
    sums = op.MatMul(op.Transpose(op.Gather(posteriors, met, axis=2), perm=[0, 2, 1]), points)
    deviations = op.MatMul(op.Unsqueeze(op.Sub(sums, op.Mul(counts, means)), axes=[2]), whitening)
    dim = subspace.bases.shape[2]
    stacked = op.Reshape(bases, [-1, dim])
    weighted = op.Reshape(op.Mul(op.Unsqueeze(counts, axes=[3]), bases), [0, -1, dim])
    return op.MatMul(op.Transpose(stacked, perm=[1, 0]), weighted), op.MatMul(op.Flatten(deviations), stacked)


def _conjugate_gradients(op: ModelBuilder, matrix: Value, target: Value, guess: Value, dim: int) -> Value:
    """ONNX cannot solve a linear system, and an exact solution would be further from Kaldi's."""

    def dot(op: Builder, a: Value, b: Value) -> Value:
        # Never zero, so that a solved system stays solved.
        return op.Max(op.ReduceSum(op.Mul(a, b), axes=[2]), 1e-30)

    # In single precision the steps lose their way, and end about twice as far from Kaldi's.
    matrix, target, guess = (op.Cast(value, to=DType.DOUBLE) for value in (matrix, target, guess))
    guess = op.Unsqueeze(guess, axes=[1])
    residual = op.Sub(op.Unsqueeze(target, axes=[1]), op.MatMul(guess, matrix))
    initial = [guess, residual, residual, dot(op, residual, residual)]

    body, _, going = loop_body(op, "step")
    x, residual, direction = (body.input(n, DType.DOUBLE, ["batch", 1, dim]) for n in ("x", "residual", "direction"))
    error = body.input("error", DType.DOUBLE, ["batch", 1, 1])
    image = body.MatMul(direction, matrix)
    stride = body.Div(error, dot(body, direction, image))
    x, residual = body.Add(x, body.Mul(stride, direction)), body.Sub(residual, body.Mul(stride, image))
    next_error = dot(body, residual, residual)
    direction = body.Add(residual, body.Mul(body.Div(next_error, error), direction))
    solution = _loop(op, body, min(_STEPS, dim + 5), initial, [going, x, residual, direction, next_error])[0]
    return op.Cast(op.Squeeze(solution, axes=[1]), to=DType.FLOAT)


def _loop(op: Builder, body: ModelBuilder, turns: Value | int, initial: list[Value], new: list[Value]) -> list[Value]:
    """`new` holds the next value of each input of `body` but the first."""
    for old, value in zip(body.graph.inputs[1:], new, strict=True):
        body.output(value, f"next_{old.name}", old.dims)
    return list(op.node("Loop", turns, np.True_, *initial, body=body.graph, outputs=len(initial)).outputs)
