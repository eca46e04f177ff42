"""The opsets that ONNX Runtime can run."""

import warnings

from onnxgraft.errors import GraftWarning
from onnxgraft.model import Model

_RUNTIME = "ONNX Runtime 1.32"
_NEWEST_IN_RUNTIME = 28
_NEWEST_IN_RUNTIME_BY_OPERATOR = {
    **dict.fromkeys("Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike".split(), 21),
    **dict.fromkeys("GlobalLpPool MaxRoiPool RoiAlign".split(), 21),
    **dict.fromkeys("DequantizeLinear QuantizeLinear Optional OptionalGetElement OptionalHasElement".split(), 27),
}


def warn_of_runtime(model: Model) -> None:
    """For a model whose opset we have changed."""
    opset = model.opsets.get("", 0)
    limits = {node.op: limit for node in model.walk() if (limit := _NEWEST_IN_RUNTIME_BY_OPERATOR.get(node.op))}
    if opset > (highest := min(limits.values(), default=_NEWEST_IN_RUNTIME)):
        lacking = ", ".join(sorted(op for op, limit in limits.items() if limit < opset))
        cause = f"lacks {lacking} in opset {opset}" if lacking else f"does not know opset {opset}"
        message = f"{_RUNTIME} {cause}; the highest opset in which it runs this model is {highest}"
        warnings.warn(message, GraftWarning, stacklevel=3)
