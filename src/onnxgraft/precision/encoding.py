"""A layer's weights as they are stored."""

import math
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from onnxgraft.io.storage import Spill
from onnxgraft.ir import Array, Tensor
from onnxgraft.ops.traits import Kind
from onnxgraft.precision.fit import Equalizer, Fit, rotated, rotation
from onnxgraft.precision.scheme import Feedback, Grid, Scheme, feedback_in

_LARGEST_WINDOW, _MOST_ALIKE = 256, 0.8
_DAMPING_OF_TABLES = 0.5


class Encoded(NamedTuple):
    """The layer's matrix is about `(codes - zeros) * scales`, with the equaliser undone."""

    # For a layer with a MatMul, the transpose, as that takes it. For a convolution, in the shape of the weights.
    codes: Tensor
    is_turned: bool
    scheme: Scheme
    # For blocks, they lie as the codes do.
    scales: Tensor
    zeros: Tensor | None
    equalizer: Equalizer
    # The columns of the channels that are set apart, in float.
    apart: Array
    # What the float weights and the rounded ones give for the mean input. The difference goes into the bias.
    exact_mean: Array
    rounded_mean: Array

    def matrix(self) -> Array:
        """Of blocks: what stands for the layer's matrix."""
        parts = (
            x.numpy().astype(np.float32) if x else np.zeros(self.scales.shape, np.float32)
            for x in (self.codes, self.scales, self.zeros)
        )
        codes, *grid = (part.T if self.is_turned else part.reshape(len(part), -1) for part in parts)
        matrix, size = self.scheme.decoded(codes, Grid(*grid)), self.equalizer.mixed
        matrix = (rotated(matrix, rotation(size).T) if size else matrix) * self.equalizer.factors(codes.shape[1])[0]
        matrix[:, [] if self.equalizer.apart is None else self.equalizer.apart] = self.apart
        return matrix


class Encoder:
    """Rounds each layer once for each scheme, however often a search asks."""

    def __init__(self) -> None:
        self._known: dict[Hashable, Encoded] = {}
        self._feedback: dict[Hashable, tuple[Tensor, ...]] = {}
        self._halves: dict[Tensor, Tensor] = {}
        self._spill = Spill()

    def stored(self, array: Array) -> Tensor:
        return self._spill.store(Tensor(array))

    def halved(self, tensor: Tensor) -> Tensor:
        if tensor not in self._halves:
            pieces = [np.frombuffer(data, tensor.dtype.numpy).astype(np.float16) for data in tensor.chunks()]
            self._halves[tensor] = self.stored(np.concatenate([np.zeros(0, np.float16), *pieces]).reshape(tensor.shape))
        return self._halves[tensor]

    def encoded(self, fit: Fit, scheme: Scheme, equalizer: Equalizer) -> Encoded:
        if (key := (fit, scheme, equalizer.key)) not in self._known:
            self._known[key] = self._encode(fit, scheme, equalizer)
        return self._known[key]

    def _encode(self, fit: Fit, scheme: Scheme, equalizer: Equalizer) -> Encoded:
        layer, channels = fit.layer, fit.channels
        gain, scale = map(fit.by_column, equalizer.factors(fit.width))
        mean = (gain * (fit.by_column(channels.mean) if channels else 0)).astype(np.float32)
        mean = rotated(mean, rotation(equalizer.mixed)) if equalizer.mixed else mean
        is_blocked, parts = bool(scheme.block[1]), []
        feedback = self._feedback_of(fit, equalizer) if is_blocked else None
        in_window = None if is_blocked else _feedback_in_window(fit)
        for slab in layer.slabs():
            matrix = equalizer.mix_weights(slab if equalizer.scale is None else slab * scale)
            # An integer convolution sums its window place by place, so those are the neighbours that it pairs.
            by_place = matrix if is_blocked else _regrouped(matrix, fit.width)
            if is_blocked:
                codes, grid = scheme.rounded_in_blocks(matrix, feedback)
            elif in_window is not None:
                codes = scheme.rounded_by_window(by_place, grid := scheme.grid(by_place), in_window)
                codes = _regrouped(codes, len(in_window))
            else:
                codes = scheme.rounded(matrix, grid := scheme.grid(by_place))
            exact, apart = matrix @ mean, slab[:, [] if equalizer.apart is None else equalizer.apart]
            parts.append((codes, *grid, apart, exact, scheme.decoded(codes, grid) @ mean if channels else exact))
        codes, scales, zeros, *others = map(np.concatenate, zip(*parts, strict=True))
        kinds = {use.kind for use in layer.uses}
        is_turned = Kind.MATRIX in kinds
        codes = codes.T if is_turned else codes.reshape(layer.tensor.shape) if Kind.CONVOLUTION in kinds else codes
        scales, zeros = (x[:, 0] if not is_blocked else x.T if is_turned else x for x in (scales, zeros))
        kind = scheme.code_type.numpy
        grid_parts = (
            self.stored(scales.astype(scheme.scale_type.numpy)),
            self.stored(zeros.astype(np.uint8).astype(kind)) if scheme.has_zero_point else None,
        )
        return Encoded(self.stored(codes.astype(kind)), is_turned, scheme, *grid_parts, equalizer, *others)

    def _feedback_of(self, fit: Fit, equalizer: Equalizer) -> Feedback | None:
        """Layers that read the same input share it. Nothing cancels where a table's rows are looked up."""
        channels, uses = fit.channels, fit.layer.uses
        if not (channels and channels.shelved) or not all(use.is_matrix or use.kind is Kind.LOOKUP for use in uses):
            return None
        damping = _DAMPING_OF_TABLES * any(use.kind is Kind.LOOKUP for use in uses)
        if (key := (*channels.shelved, equalizer.key, damping)) not in self._feedback:
            covariance, count = np.zeros((fit.width, fit.width)), 0
            for rows in map(equalizer.applied, channels.many_rows()):
                covariance, count = covariance + rows.T @ rows, count + len(rows)
            self._feedback[key] = tuple(map(self.stored, Feedback.of(covariance, count, damping)))
        return Feedback(*(part.numpy() for part in self._feedback[key]))


def _feedback_in_window(fit: Fit) -> Array | None:
    """Neighbouring pixels are alike, so the errors of neighbouring weights can be made to cancel."""
    uses, window = fit.layer.uses, fit.layer.tensor.shape[2:]
    if any(use.kind is not Kind.CONVOLUTION for use in uses) or not 1 < math.prod(window) <= _LARGEST_WINDOW:
        return None
    seen = [(fit.setting.observed.channels.get(use.node), max(use.node["dilations"] or [1])) for use in uses]
    alike = min(max(channels.alike, 0) ** apart if channels else 0 for channels, apart in seen)
    # Later layers average, so what is smooth counts for more than it is there.
    return feedback_in(window, min(math.sqrt(alike), _MOST_ALIKE))


def _regrouped(matrix: Array, runs: int) -> Array:
    """Its columns are so many runs. First comes the first column of each, then the second, and so on."""
    return matrix.reshape(len(matrix), runs, -1).swapaxes(1, 2).reshape(matrix.shape)
