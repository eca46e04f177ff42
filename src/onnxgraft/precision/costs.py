"""Which forms a layer can take, and about what each costs in time and in bytes."""

import math
from collections.abc import Collection
from typing import NamedTuple

from onnxgraft.ir import DType
from onnxgraft.precision.calibrated import result_of
from onnxgraft.precision.equalizing import Fit
from onnxgraft.precision.forms import DYNAMIC, ON_INTEGERS, Form
from onnxgraft.precision.layers import Role, Use
from onnxgraft.precision.observing import Observations
from onnxgraft.precision.rounding import BLOCK

# Times are in multiply-adds of floats, as measured in ONNX Runtime on a CPU with VNNI.
_INTEGER_MULTIPLY_ADD, _PASS_OVER_ELEMENT, _EXTRA_NODES = 0.28, 6, 100_000
# How often each form goes over the input and the result besides.
_PASSES = {Form.CALIBRATED: (1, 1), Form.BY_TENSOR: (2, 1), Form.SPLIT: (3, 1), Form.BY_ROW: (5, 2)}
_USUAL_ROWS = 64
# With fewer, there may be outliers that the feed has not shown, and one scale would be too rough for them.
_LEAST_ROWS_FOR_ONE_SCALE = 128
_BITS = {Form.INT4_WEIGHTS: 4 + 16 / BLOCK, Form.HALF_WEIGHTS: 16}


class Cost(NamedTuple):
    time: float
    size: float


def ladder(fit: Fit, allowed: Collection[Form], observed: Observations) -> dict[Form, Cost]:
    """The forms that suit a layer and are no slower than floats, from the roughest to the layer as it was."""
    plain = _cost(fit, Form.AS_IT_WAS, observed)
    order = (Form.INT4_WEIGHTS, Form.CALIBRATED, *DYNAMIC, Form.INT8_WEIGHTS, Form.HALF_WEIGHTS)
    costs = {form: _cost(fit, form, observed) for form in order if form in allowed and _suits(fit, form, observed)}
    useful = {
        form: cost
        for form, cost in costs.items()
        if cost.size < plain.size and (form not in ON_INTEGERS or cost.time < plain.time)
    }
    return useful | {Form.AS_IT_WAS: plain}


def _suits(fit: Fit, form: Form, observed: Observations) -> bool:
    layer = fit.layer
    if form is Form.CALIBRATED:
        uses = [use for use in layer.uses if use.role is Role.CONV and use.x in observed.ranges]
        finite = all(
            math.isfinite(end)
            for use in uses
            for x in (use.x, result_of(use.node))
            for end in observed.ranges.get(x, (math.inf,))
        )
        return bool(uses) and finite and layer.tensor.dtype == DType.FLOAT
    if form in (Form.BY_TENSOR, Form.SPLIT):
        is_known = fit.channels is not None and fit.channels.rows >= _LEAST_ROWS_FOR_ONE_SCALE
        return (
            is_known and any(use.is_product for use in layer.uses) and (form is Form.BY_TENSOR or bool(fit.splitting))
        )
    if form is Form.BY_ROW:
        return any(use.role is Role.PRODUCT or (use.is_product and fit.channels) for use in layer.uses)
    return form is not Form.INT4_WEIGHTS or layer.shape[1] % BLOCK == 0


def _cost(fit: Fit, form: Form, observed: Observations) -> Cost:
    layer = fit.layer
    bits = layer.tensor.dtype.bits if form is Form.AS_IT_WAS else _BITS.get(form, 8 + 32 / layer.shape[1])
    return Cost(sum(_time(fit, use, form, observed) for use in layer.multiplying), layer.tensor.size * bits / 8)


def _time(fit: Fit, use: Use, form: Form, observed: Observations) -> float:
    outputs, columns = fit.layer.shape
    channels = observed.channels.get(use.node)
    inputs = len(channels.mean) if channels else columns
    rows = channels.rows / observed.runs / math.prod(use.node["strides"] or ()) if channels else _USUAL_ROWS
    if not (use.role is Role.CONV if form is Form.CALIBRATED else form in DYNAMIC and use.is_product):
        return rows * outputs * columns
    over_input, over_result = _PASSES[form]
    if form is Form.CALIBRATED and _is_between_convolutions(use):
        over_input = over_result = 0
    elif use.role is Role.CONV:  # whose channels are moved last and back
        over_input, over_result = over_input + 2, over_result + 2
    passes = _PASS_OVER_ELEMENT * (over_input * inputs + over_result * outputs)
    if (apart := fit.equalizer_for(form).apart) is not None:
        passes += outputs * (len(apart) + _PASS_OVER_ELEMENT)
    return rows * (_INTEGER_MULTIPLY_ADD * outputs * columns + passes) + _EXTRA_NODES


def _is_between_convolutions(use: Use) -> bool:
    """Then its input comes as integers, and its result is taken as such."""
    source = use.x.operands[0] if use.x.op in ("Relu", "Clip") else use.x
    near = ("Conv", "Add", "MaxPool", "Concat")
    is_joined = source.op == "Conv" or (source.op in near and not any(value.const for value in source.operands))
    return is_joined and all(reader.op in near for reader in result_of(use.node).readers)
