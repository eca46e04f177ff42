"""Operators that ONNX Runtime runs in old opsets, although onnx does not know them there.

Most are the experimental ones of the first opsets, which run up to opset 9.
"""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from onnxgraft.errors import GraftWarning
from onnxgraft.ir import DType, Node, Unknown, Value
from onnxgraft.ir.dim import LARGEST_SIZE
from onnxgraft.ops import Builder
from onnxgraft.opsets.adapters import require

LAST_OPSET = 9


def _numbers(node: Node, name: str, default: Any = None) -> Any:
    found = np.asarray(node.attributes.get(name, default))
    require(found.dtype.kind in "if", f"it lacks its {name}")
    return found.tolist()


def _image_scaler(op: Builder, node: Node, x: Value) -> Value:
    scaled, bias = op.Mul(x, _numbers(node, "scale", 1.0)), np.reshape(_numbers(node, "bias", ()), (-1, 1, 1))
    return op.Add(scaled, bias.tolist()) if bias.size else scaled


def _crop(op: Builder, node: Node, x: Value) -> Value:
    border, size = np.ravel(_numbers(node, "border")).tolist(), np.ravel(_numbers(node, "scale", ())).tolist()
    require(len(border) == 4 and len(size) in (0, 2), "its border or its scale does not fit an image")
    left, top, right, bottom = border
    ends = [top + size[0], left + size[1]] if size else [-bottom or LARGEST_SIZE, -right or LARGEST_SIZE]
    return op.Slice(x, starts=[top, left], ends=ends, axes=[2, 3])


def _mean_variance_normalization(op: Builder, node: Node, x: Value) -> Value:
    axes = [0, 1, 2, 3] if _numbers(node, "across_channels", 0) else [0, 2, 3]
    if _numbers(node, "normalize_variance", 1):
        return op.MeanVarianceNormalization(x, axes=axes)
    return op.Sub(x, op.ReduceMean(x, axes=axes))


def _scaled(function: str) -> Callable[[Builder, Node, Value], Value]:
    return lambda op, node, x: op.Mul(
        op.node(function, op.Mul(x, _numbers(node, "beta"))).output, _numbers(node, "alpha")
    )


def _refused(op: Builder, node: Node, x: Value) -> Value:
    raise Unknown("ONNX has withdrawn this operator")


# Each gives the result from the node and its first input.
SPELLINGS: dict[str, Callable[[Builder, Node, Value], Value]] = {
    "Affine": lambda op, node, x: op.Add(op.Mul(x, _numbers(node, "alpha", 1.0)), _numbers(node, "beta", 0.0)),
    "Crop": _crop,
    "DynamicSlice": lambda op, node, x: op.Slice(*node.inputs),
    "ImageScaler": _image_scaler,
    "MeanVarianceNormalization": _mean_variance_normalization,
    "ParametricSoftplus": _scaled("Softplus"),
    "Scale": lambda op, node, x: op.Mul(x, _numbers(node, "scale", 1.0)),
    "ScaledTanh": _scaled("Tanh"),
    "ThresholdedRelu": lambda op, node, x: op.ThresholdedRelu(x, alpha=_numbers(node, "alpha", 1.0)),
    **dict.fromkeys(("ConstantFill", "GivenTensorFill", "GRUUnit"), _refused),
}


def is_withdrawn(op: str, version: int, target: int) -> bool:
    """Whether the way to `target` leaves the opsets in which the experimental form runs."""
    last = LAST_OPSET - (op == "MeanVarianceNormalization")  # which became a standard operator first
    return op in SPELLINGS and version <= last < target


def is_early_layer_normalization(op: str, version: int, target: int) -> bool:
    """ONNX Runtime's tools wrote it before ONNX adopted it."""
    return op == "LayerNormalization" and version < 17 <= target


def adopt_layer_normalization(op: Builder, node: Node) -> None:
    """The early form lets the data have another type than the scale and the result."""
    require(len(node.inputs) > 1 and node.outputs, "it lacks its scale or its result")
    (x, scale), result = node.inputs[:2], node.output
    if x.dtype and scale.dtype and x.dtype != scale.dtype:
        wide = DType.DOUBLE if DType.DOUBLE in (x.dtype, scale.dtype) else DType.FLOAT
        if x.dtype == DType.FLOAT16 and x.producer and scale.dtype == wide:
            message = f"{node} now needs a Cast from float16, before which ONNX Runtime's CPU skips a rounding"
            warnings.warn(f"{message}: there its last digits change", GraftWarning, stacklevel=1)
        node.inputs = [v if v.omitted or v.dtype == wide else op.Cast(v, to=int(wide)) for v in node.inputs]
        if scale.dtype != wide:
            narrowed = op.Cast(result, to=int(scale.dtype))
            result.replace_with(narrowed)
            result.undeclare()
