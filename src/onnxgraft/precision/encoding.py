"""A layer's weights as they are stored."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from onnxgraft.io.storage import Spill
from onnxgraft.ir import Array, DType, Tensor
from onnxgraft.precision import rounding
from onnxgraft.precision.equalizing import Equalizer, Fit
from onnxgraft.precision.forms import ON_INTEGERS, Form
from onnxgraft.precision.layers import Role


class Encoded(NamedTuple):
    """The layer's matrix is about `codes * scales / equalizer.scale`."""

    # For a layer with a product, the transpose, as MatMul takes it. For any other, in the shape of the weights.
    codes: Tensor
    is_turned: bool
    scales: Array
    equalizer: Equalizer
    # The columns of the channels that are set apart, in float.
    apart: Array
    # What the float weights and the rounded ones give for the mean input. The difference goes into the bias.
    exact_mean: Array
    rounded_mean: Array


class Encoder:
    """Rounds each layer once for each width, however often a search asks."""

    def __init__(self, reduce_range: bool) -> None:
        self._integer_bits = 7 if reduce_range else 8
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

    def encoded(self, fit: Fit, form: Form) -> Encoded:
        bits = 4 if form is Form.INT4_WEIGHTS else self._integer_bits if form in ON_INTEGERS else 8
        equalizer = fit.equalizer_for(form)
        key = fit, bits, *map(id, equalizer)
        if key not in self._known:
            self._known[key] = self._encode(fit, bits, equalizer)
        return self._known[key]

    def _encode(self, fit: Fit, bits: int, equalizer: Equalizer) -> Encoded:
        layer, channels = fit.layer, fit.channels
        gain, scale = map(fit.by_column, equalizer.factors(len(channels.mean) if channels else 1))
        mean = (gain * (fit.by_column(channels.mean) if channels else 0)).astype(np.float32)
        feedback = None
        if bits == 4 and channels and all(use.is_product for use in layer.uses):
            centred = channels.sample - channels.mean.astype(np.float32)
            feedback = rounding.feedback_for(centred * gain)
        parts, apart, exact_means, rounded_means = [], [], [], []
        for slab in layer.slabs():
            matrix = slab if equalizer.scale is None else slab * scale
            if bits > 4:
                part = rounding.rounded_by_row(matrix, bits)
            else:
                part = (
                    rounding.rounded_by_block(matrix)
                    if feedback is None
                    else rounding.rounded_with_feedback(matrix, feedback)
                )
            parts.append(part)
            apart.append(slab[:, [] if equalizer.apart is None else equalizer.apart])
            exact_means.append(matrix @ mean)
            rounded_means.append(part.decoded() @ mean if channels else exact_means[-1])
        codes, scales = map(np.concatenate, zip(*parts, strict=True))
        is_turned = any(use.role is Role.PRODUCT for use in layer.uses)
        codes = codes.T if is_turned else codes.reshape(layer.tensor.shape)
        stored = self.stored(codes.astype(DType.INT4.numpy) if bits == 4 else codes)
        return Encoded(stored, is_turned, scales, equalizer, *map(np.concatenate, (apart, exact_means, rounded_means)))
