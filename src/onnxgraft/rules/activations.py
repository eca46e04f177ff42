"""Activation functions that exporters spell out."""

import math

from onnxgraft.ir import Node, Value
from onnxgraft.ops.patterns import either_way, with_scalar
from onnxgraft.ops.registry import single
from onnxgraft.ops.runtime_support.kernels import FUSED_TYPES
from onnxgraft.ops.spellings import gelu_of
from onnxgraft.rewrite import RuleBuilder, fusion, simplification


def _relu6_of_shifted(value: Value) -> Value | None:
    """The x of clip(x + 3, 0, 6)."""
    if value.op == "Clip" and (value.node.operand("min"), value.node.operand("max")) == ((0,), (6,)):
        return with_scalar(value.operands[0], "Add", 3)
    return None


@simplification("Clip")
def clip_after_relu(op: RuleBuilder, node: Node) -> Value | None:
    """A Clip that raises to 0 or more does the work of a Relu before it."""
    rectified, *limits = node.inputs
    if rectified.op == "Relu" and all(limit.const or limit.omitted for limit in limits):
        low, high = single(node, "min", -1), single(node, "max", math.inf)
        if 0 <= low <= high:
            return op.like(node, rectified.operands[0], *limits).output
    return None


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
