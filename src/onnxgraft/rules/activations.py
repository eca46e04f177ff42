"""Activation functions that exporters spell out."""

import math

import numpy as np

from onnxgraft.ir import DType, Node, Value
from onnxgraft.ops.patterns import either_way, fits_in, scalar, with_scalar
from onnxgraft.ops.reductions import reduced_axes
from onnxgraft.ops.registry import single
from onnxgraft.ops.spellings import gelu_of
from onnxgraft.rewrite import RuleBuilder, fusion, simplification
from onnxgraft.rules.near_zero import zero_sign_matters
from onnxgraft.targets.cpu.kernels import FUSED_TYPES


def _relu6_of_shifted(value: Value) -> Value | None:
    """The x of clip(x + 3, 0, 6)."""
    if value.op == "Clip" and (value.node.operand("min"), value.node.operand("max")) == ((0,), (6,)):
        return with_scalar(value.operands[0], "Add", 3)
    return None


def _clamping(value: Value) -> tuple[Value, float, float] | None:
    """The x and the limits, if a value is x kept within constant limits."""
    if value.op == "Relu":
        return value.operands[0], 0, math.inf
    if value.op == "Clip" and all(limit.const or limit.omitted for limit in value.operands[1:]) and value.dtype:
        # An omitted limit is the largest finite number.
        most = np.finfo(value.dtype.numpy).max.item()
        return value.operands[0], single(value.node, "min", -most), single(value.node, "max", most)
    for x, limit in either_way(value, "Max") + either_way(value, "Min"):
        if (number := scalar(limit)) is not None and fits_in(limit, x):
            return (x, number, math.inf) if value.op == "Max" else (x, -math.inf, number)
    return None


def clamping_twice(value: Value) -> tuple[Value, float, float] | None:
    """The x and the limits that result, if two nodes in a row keep x within constant limits."""
    if not (outer := _clamping(value)) or not (inner := _clamping(outer[0])):
        return None
    (x, least, most), (_, low, high) = inner, outer
    return (x, min(max(least, low), high), min(max(most, low), high)) if low <= high and least <= most else None


@simplification("Clip", "Relu", "Min", "Max")
def combine_limits(op: RuleBuilder, node: Node) -> Value | None:
    """A chain of Clip, Relu, Min and Max with constant limits is one Clip, and infinite limits are none."""
    if node.output.dtype not in (*FUSED_TYPES, DType.DOUBLE) or not (outer := _clamping(node.output)):
        return None
    if outer[1:] == (-math.inf, math.inf):
        return outer[0]
    if not (both := clamping_twice(node.output)) or zero_sign_matters(node.output):
        return None
    x, low, high = both
    return op.Relu(x) if (low, high) == (0, math.inf) else op.Clip(x, min=float(low), max=float(high))


@fusion("Div", "Mul")
def fuse_hard_sigmoid(op: RuleBuilder, node: Node) -> Value | None:
    """clip(x + 3, 0, 6) / 6 is HardSigmoid, also with another factor before the division."""
    if node.output.dtype not in FUSED_TYPES or not (top := with_scalar(node.output, "Mul", 1 / 6)):
        return None
    if x := _relu6_of_shifted(top):
        return op.HardSigmoid(x, alpha=1 / 6, beta=0.5)
    for factor, clipped in either_way(top, "Mul"):
        if (x := _relu6_of_shifted(clipped)) and top.has_one_reader:
            return op.Mul(factor, op.HardSigmoid(x, alpha=1 / 6, beta=0.5))
    return None


@fusion("Mul", since=14)
def fuse_hard_swish(op: RuleBuilder, node: Node) -> Value | None:
    """x * HardSigmoid(x) is HardSwish, from opset 14."""
    for x, gate in either_way(node.output, "Mul"):
        if gate.op == "HardSigmoid" and gate.operands[0] is x and gate.has_one_reader:
            standard = math.isclose(gate.node["alpha"], 1 / 6, rel_tol=1e-5) and gate.node["beta"] == 0.5
            return op.HardSwish(x) if standard and x.dtype in FUSED_TYPES else None
    return None


@fusion("Mul", since=18)
def fuse_mish(op: RuleBuilder, node: Node) -> Value | None:
    """x * tanh(softplus(x)) is Mish, from opset 18."""
    for x, gate in either_way(node.output, "Mul"):
        match gate:
            case Value("Tanh", [Value("Softplus", [same])]) if same is x and gate.has_one_reader:
                return op.Mish(x) if x.dtype in FUSED_TYPES else None
    return None


@fusion("Mul", "Div", since=20)
def fuse_gelu(op: RuleBuilder, node: Node) -> Value | None:
    """x * (1 + erf(x / sqrt(2))) / 2 and its tanh approximation are Gelu, from opset 20."""
    if node.output.dtype not in FUSED_TYPES or not (gelu := gelu_of(node.output)):
        return None
    x, kind = gelu
    return op.Gelu(x, approximate=None if kind == "none" else kind)


@fusion("Div")
def fuse_softmax(op: RuleBuilder, node: Node) -> Value | None:
    """exp(x - max(x)) divided by its sum is Softmax."""
    match node.inputs:
        case [Value("Exp", [Value("Sub", [x, Value("ReduceMax") as largest])]) as powers, Value("ReduceSum") as total]:
            axes = reduced_axes(total.node)
            is_whole = total.operands[0] is powers and largest.operands[0] is x and reduced_axes(largest.node) == axes
            keeps_axes = total.node["keepdims"] and largest.node["keepdims"]
            if is_whole and keeps_axes and len(axes) == 1 and (op.opset >= 13 or axes[0] == x.rank - 1):
                return op.Softmax(x, axis=axes[0])
    return None
