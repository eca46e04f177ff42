"""Normalisations and norms. ONNX's own definitions lose digits where the mean is large, or overflow."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from onnxgraft.ir import Node, Value
from onnxgraft.ir import dim as dims
from onnxgraft.lowerings.lowering import cast_like, in_shape, lowering, require, widened
from onnxgraft.ops.reductions import reduced_axes
from onnxgraft.ops.registry import axes_in, axis_in
from onnxgraft.rewrite import RuleBuilder

# What ONNX Runtime's tools write where the standard domain has no such operator.
SIMPLIFIED = "SimplifiedLayerNormalization"


class Normal(NamedTuple):
    result: Value
    mean: Value
    deviation: Value


def normalized(op: RuleBuilder, x: Value, axes: Sequence[int], epsilon: float, *, centred: bool = True) -> Normal:
    wide = widened(op, x)
    mean = op.ReduceMean(wide, axes=axes)
    rest = op.Sub(wide, mean) if centred else wide
    deviation = op.Sqrt(op.Add(op.ReduceMean(op.Pow(rest, op.constant(2, rest.dtype)), axes=axes), epsilon))
    return Normal(cast_like(op, op.Div(rest, deviation), x), mean, deviation)


def scaled(op: RuleBuilder, x: Value, scale: Value, bias: Value | None = None) -> Value:
    x = op.Mul(cast_like(op, x, scale), scale)
    return op.Add(x, bias) if bias else x


def _per_channel(op: RuleBuilder, vector: Value, x: Value) -> Value:
    return op.Reshape(cast_like(op, vector, x), [-1] + [1] * (x.rank - 2))


@lowering("LayerNormalization", "RMSNormalization", SIMPLIFIED)
def layer_normalization(op: RuleBuilder, node: Node) -> Sequence[Value]:
    x, axis, centred = node.inputs[0], node.attributes.get("axis", -1), node.op == "LayerNormalization"
    axes = range(axis, 0) if axis < 0 and op.opset >= 11 else range(axis_in(axis, x.rank), x.rank)
    normal = normalized(op, x, list(axes), node.attributes.get("epsilon", 1e-5), centred=centred)
    statistics = [normal.mean] * centred + [op.Reciprocal(normal.deviation)]
    stashed = [op.Cast(value, to=node.attributes.get("stash_type", 1)) for value in statistics]
    return [scaled(op, normal.result, node.inputs[1], node.input(2)), *stashed]


@lowering("InstanceNormalization")
def instance_normalization(op: RuleBuilder, node: Node) -> Value:
    x, *weights = node.inputs
    require(x.rank > 2, "it has no spatial axis")
    normal = normalized(op, x, list(range(2, x.rank)), node["epsilon"]).result
    return scaled(op, normal, *(_per_channel(op, vector, x) for vector in weights))


@lowering("GroupNormalization")
def group_normalization(op: RuleBuilder, node: Node) -> Value:
    x, *weights = node.inputs
    grouped = in_shape(op, x, (x.dims[0], node["num_groups"], dims.product(x.dims[1:]) // node["num_groups"]))
    normal = normalized(op, grouped, [2], node["epsilon"]).result
    if node.version >= 21:  # before, the weights were per group
        normal = in_shape(op, normal, x.dims)
    return in_shape(op, scaled(op, normal, *(_per_channel(op, vector, normal) for vector in weights)), x.dims)


@lowering("BatchNormalization")
def batch_normalization(op: RuleBuilder, node: Node) -> Value:
    require(len(node.outputs) == 1 and not node["training_mode"], "it is in training mode")
    require(node["spatial"] != 0, "its statistics are not per channel")
    x = widened(op, node.inputs[0])
    scale, bias, mean, variance = (_per_channel(op, vector, x) for vector in node.inputs[1:])
    factor = op.Div(scale, op.Sqrt(op.Add(variance, node["epsilon"])))
    return cast_like(op, scaled(op, x, factor, op.Sub(bias, op.Mul(mean, factor))), node.output)


@lowering("MeanVarianceNormalization")
def mean_variance_normalization(op: RuleBuilder, node: Node) -> Value:
    x = widened(op, node.inputs[0])
    normal = normalized(op, x, axes_in(node["axes"], x.rank), 0)
    return cast_like(op, op.Div(op.Sub(x, normal.mean), op.Add(normal.deviation, 1e-9)), node.output)


@lowering("LpNormalization", since=9)
def lp_normalization(op: RuleBuilder, node: Node) -> Value:
    """Zeros stay zeros."""
    x = widened(op, node.inputs[0])
    norm = (op.ReduceL1 if node["p"] == 1 else op.ReduceL2)(x, axes=[axis_in(node["axis"], x.rank)])
    return cast_like(op, op.Div(x, op.Where(op.Greater(norm, 0), norm, op.Add(norm, 1))), node.output)


def _axes(node: Node) -> list[int]:
    require(node.inputs[0].dtype and node.inputs[0].dtype.is_float, "runtimes round its integers differently")
    require(axes := reduced_axes(node), "it reduces no axis")
    return axes


@lowering("ReduceL2")
def reduce_l2(op: RuleBuilder, node: Node) -> Value:
    x = widened(op, node.inputs[0])
    squares = op.ReduceSum(op.Mul(x, x), axes=_axes(node), keepdims=node["keepdims"])
    return cast_like(op, op.Sqrt(squares), node.output)


@lowering("ReduceLogSumExp", since=9)
def reduce_log_sum_exp(op: RuleBuilder, node: Node) -> Value:
    """The largest element is taken out first, unless it is infinite."""
    x, axes = widened(op, node.inputs[0]), _axes(node)
    largest = op.ReduceMax(x, axes=axes)
    shift = op.Where(op.Less(op.Abs(largest), math.inf), largest, 0)
    result = op.Add(op.Log(op.ReduceSum(op.Exp(op.Sub(x, shift)), axes=axes)), shift)
    return cast_like(op, result if node["keepdims"] else op.Squeeze(result, axes=axes), node.output)
