"""A layer's weights as they are stored."""

import math
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from onnxgraft.io.storage import Spill
from onnxgraft.ir import Array, DType, Tensor
from onnxgraft.ops.traits import Kind
from onnxgraft.precision.fit import Equalizer, Fit, rotated, rotation
from onnxgraft.precision.scheme import Scheme, feedback_for, feedback_in

_LARGEST_WINDOW, _MOST_ALIKE = 256, 0.8


class Encoded(NamedTuple):
    """The layer's matrix is about `codes * scales`, with the equaliser undone."""

    # For a layer with a MatMul, the transpose, as that takes it. For a convolution, in the shape of the weights.
    codes: Tensor
    is_turned: bool
    scheme: Scheme
    scales: Array
    equalizer: Equalizer
    # The columns of the channels that are set apart, in float.
    apart: Array
    # What the float weights and the rounded ones give for the mean input. The difference goes into the bias.
    exact_mean: Array
    rounded_mean: Array


class Encoder:
    """Rounds each layer once for each scheme, however often a search asks."""

    def __init__(self) -> None:
        self._known: dict[Hashable, Encoded] = {}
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
        feedback = None
        if scheme.block[1] and channels and all(use.is_matrix for use in layer.uses):
            feedback = feedback_for((channels.sample - channels.mean.astype(np.float32)) * gain)
        parts, in_window = [], None if scheme.block[1] else _feedback_in_window(fit)
        for slab in layer.slabs():
            matrix = equalizer.mix_weights(slab if equalizer.scale is None else slab * scale)
            # An integer convolution sums its window place by place, so those are the neighbours that it pairs.
            by_place = matrix if scheme.block[1] else _regrouped(matrix, fit.width)
            if feedback is not None:
                codes, grid = scheme.rounded_with_feedback(matrix, feedback)
            elif in_window is not None:
                codes = scheme.rounded_by_window(by_place, grid := scheme.grid(by_place), in_window)
                codes = _regrouped(codes, len(in_window))
            else:
                codes = scheme.rounded(matrix, grid := scheme.grid(by_place))
            exact, apart = matrix @ mean, slab[:, [] if equalizer.apart is None else equalizer.apart]
            parts.append((codes, grid.scales, apart, exact, scheme.decoded(codes, grid) @ mean if channels else exact))
        codes, scales, *others = map(np.concatenate, zip(*parts, strict=True))
        kinds = {use.kind for use in layer.uses}
        is_turned = Kind.MATRIX in kinds
        codes = codes.T if is_turned else codes.reshape(layer.tensor.shape) if Kind.CONVOLUTION in kinds else codes
        stored = self.stored(codes.astype(DType.INT4.numpy) if scheme.bits == 4 else codes)
        return Encoded(stored, is_turned, scheme, scales, equalizer, *others)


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
