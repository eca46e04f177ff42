"""Where onnx's reference kernels and ONNX Runtime give different results. Those nodes stay unfolded."""

from collections.abc import Callable

import numpy as np

from onnxgraft.ir import Array, Node
from onnxgraft.ops.layout import fixed_shape

# The reference has only the meaning that these operators got in this opset.
_TRUSTED_FROM = {"Resize": 13, "BatchNormalization": 14, "RoiAlign": 16, "GridSample": 20, "GroupNormalization": 21}
_NEVER = frozenset({"Upsample", "ImageDecoder", "MaxRoiPool", "QLinearConv", "StringNormalizer"})
_EXACT_ON_NAN = frozenset({"Cast", "CastLike", "IsInf", "GatherElements", "GatherND", "Trilu", "BitCast"})


def _odd_pooling(node: Node, x: Array) -> bool:
    """Indices, and windows that reach beyond the data and the padding."""
    dilations = np.array(node["dilations"] or [1])
    too_wide = ((np.array(node["kernel_shape"]) - 1) * dilations >= x.shape[2:]).any()
    uneven = node["ceil_mode"] and (node.op == "LpPool" or node["count_include_pad"] or any(node["pads"] or ()))
    return bool(len(node.outputs) > 1 or too_wide or uneven or (dilations.max() > 1 and node["auto_pad"] != "NOTSET"))


def _nearest_by_rounding(node: Node, x: Array) -> bool:
    """With a scale that floats cannot hold, a coordinate may fall on either side of a pixel's edge."""
    scales = node.operand("scales") or np.divide(fixed_shape(node.output), x.shape)
    return node["mode"] == "nearest" and bool((np.multiply(scales, 64) % 1).any())


def _recurrence_with_options(node: Node, x: Array) -> bool:
    """The reference ignores them."""
    return any(node[name] for name in ("activations", "clip", "input_forget")) or bool(node.input("sequence_lens"))


# By operator, a test of the node and its first input.
_CASES: dict[str, Callable[[Node, Array], bool]] = {
    **dict.fromkeys(("AveragePool", "LpPool", "MaxPool"), _odd_pooling),
    **dict.fromkeys(("GRU", "LSTM", "RNN"), _recurrence_with_options),
    "ConvTranspose": lambda node, x: node["group"] > 1,
    "GridSample": lambda node, x: (node["mode"], node["padding_mode"]) == ("cubic", "border"),
    "NonZero": lambda node, x: x.ndim == 0,
    "OneHot": lambda node, x: bool((x % 1).any()),
    "Resize": _nearest_by_rounding,
}


def is_disputed(node: Node, inputs: list[Array]) -> bool:
    if node.op in _NEVER or node.domain or node.version < _TRUSTED_FROM.get(node.op, 0):
        return True
    if node.op not in _EXACT_ON_NAN and not all(np.isfinite(x).all() for x in inputs if x.dtype.kind == "f"):
        return True
    return node.op in _CASES and _CASES[node.op](node, inputs[0])
