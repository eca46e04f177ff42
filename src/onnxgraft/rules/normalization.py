"""Normalisations that exporters spell out."""

from typing import NamedTuple

import numpy as np

from onnxgraft.ir import Node, Value
from onnxgraft.ops.layout import fixed
from onnxgraft.ops.patterns import either_way, fits_in, is_near, scalar
from onnxgraft.ops.reductions import reduced_axes
from onnxgraft.ops.runtime_support.fusions import may_be_layer_normalization
from onnxgraft.ops.runtime_support.kernels import FUSED_TYPES, can_normalize
from onnxgraft.rewrite import RuleBuilder, fusion

_SINCE = {"LayerNormalization": 17, "RMSNormalization": 23}


class _Norm(NamedTuple):
    op: str
    x: Value
    axis: int
    epsilon: float


def _mean_axis(mean: Value) -> int | None:
    """The first of the trailing axes that a mean is taken over, counted from the back."""
    if mean.op != "ReduceMean" or not mean.node["keepdims"]:
        return None
    axes = sorted(reduced_axes(mean.node))
    return -len(axes) if axes and axes == list(range(axes[0], mean.rank)) else None


def _divisions(value: Value) -> list[tuple[Value, Value]]:
    """The pairs (a, b) with which a value is a / sqrt(b)."""
    match value:
        case Value("Div", [a, Value("Sqrt", [b])]):
            return [(a, b)]
    found = []
    for a, inverse in either_way(value, "Mul"):
        match inverse if inverse.op in ("Reciprocal", "Div", "Pow") else None:
            case Value("Reciprocal", [Value("Sqrt", [b])]):
                found.append((a, b))
            case Value("Div", [one, Value("Sqrt", [b])]) if is_near(one, 1) and fits_in(one, b):
                found.append((a, b))
            case Value("Pow", [b, exponent]) if is_near(exponent, -0.5) and fits_in(exponent, b):
                found.append((a, b))
    return found


def _is_square(value: Value, x: Value) -> bool:
    match value:
        case Value("Pow", [base, exponent]):
            return base is x and scalar(exponent) == 2 and fits_in(exponent, x)
    return value.op == "Mul" and value.operands == (x, x)


def _norm(value: Value) -> _Norm | None:
    """Reads x / sqrt(mean(x * x) + epsilon), where x may have had its mean taken off."""
    if value.op not in ("Div", "Mul") or value.dtype not in FUSED_TYPES:
        return None
    for x, radicand in _divisions(value):
        for mean, epsilon in either_way(radicand, "Add"):
            axis = _mean_axis(mean)
            if axis and _is_square(mean.operands[0], x) and scalar(epsilon) is not None and fits_in(epsilon, x):
                match x:
                    case Value("Sub", [raw, centre]) if _mean_axis(centre) == axis and centre.operands[0] is raw:
                        return _Norm("LayerNormalization", raw, axis, scalar(epsilon))
                return _Norm("RMSNormalization", x, axis, scalar(epsilon))
    return None


def _spans(parameter: Value, x: Value, axis: int) -> bool:
    return parameter.shape == x.dims[axis:] and can_normalize(x.dims[axis:])


@fusion("Mul", "Div", since=17)
def fuse_normalization(op: RuleBuilder, node: Node) -> Value | None:
    """A spelled-out LayerNormalization (from opset 17) or RMSNormalization (from opset 23) becomes one node."""
    for normalized, scale in either_way(node.output, "Mul"):
        if (norm := _norm(normalized)) and op.opset >= _SINCE[norm.op] and _spans(scale, norm.x, norm.axis):
            return op.node(norm.op, norm.x, scale, axis=norm.axis, epsilon=norm.epsilon).output
    if (norm := _norm(node.output)) is None or op.opset < _SINCE[norm.op] or 0 in norm.x.dims[norm.axis :]:
        return None
    for reader in node.output.readers:
        for normalized, scale in either_way(reader.output, "Mul"):
            if normalized.has_one_reader and scale.const and _spans(scale, norm.x, norm.axis):
                return None  # it is fused there, with its scale
    ones = op.constant(np.ones(fixed(norm.x.dims[norm.axis :])), norm.x.dtype)
    return op.node(norm.op, norm.x, ones, axis=norm.axis, epsilon=norm.epsilon).output


@fusion("Mul", "Div")
def fuse_instance_normalization(op: RuleBuilder, node: Node) -> Value | None:
    """Normalising each channel over a space of varying size is InstanceNormalization."""
    norm = _norm(node.output)
    if norm is None or norm.op != "LayerNormalization" or norm.axis != 2 - norm.x.rank:
        return None
    if may_be_layer_normalization(norm.x.dims[2:]) or not can_normalize(norm.x.dims[2:]):
        return None
    ones, zeros = (op.constant(np.full(fixed(norm.x.dims[1:2]), number), norm.x.dtype) for number in (1, 0))
    return op.InstanceNormalization(norm.x, ones, zeros, epsilon=norm.epsilon)


@fusion("Add", "Mul", since=17)
def extend_normalization(op: RuleBuilder, node: Node) -> Value | None:
    """A normalisation takes over a bias that follows it, and a scale if it has none."""
    for normalized, operand in either_way(node.output, node.op):
        if normalized.op not in _SINCE or not normalized.has_one_reader or len(normalized.node.outputs) > 1:
            continue
        norm, (x, scale, *_) = normalized.node, normalized.operands
        if norm.input(2) or not _spans(operand, x, norm["axis"]):
            continue
        if node.op == "Add" and norm.op == "LayerNormalization" and scale.shape == operand.shape:
            return op.like(norm, x, scale, operand).output
        if node.op == "Mul" and scale.const and (scale.numpy() == 1).all():
            return op.like(norm, x, operand).output
    return None
