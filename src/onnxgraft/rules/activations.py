"""Activation functions that exporters spell out."""

import math

from onnxgraft.ir import DType, Node, Value
from onnxgraft.rewrite import RuleBuilder, rule
from onnxgraft.rules.patterns import either_way, fits_in, scalar, with_scalar

# The element types for which ONNX Runtime runs the fused operators on the CPU.
FUSED_TYPES = (DType.FLOAT, DType.FLOAT16)


def _relu6_of_shifted(value: Value) -> Value | None:
    """The x of clip(x + 3, 0, 6)."""
    if value.op == "Clip" and (value.node.operand("min"), value.node.operand("max")) == ((0,), (6,)):
        return with_scalar(value.operands[0], "Add", 3)
    return None


@rule("Clip")
def clip_after_relu(op: RuleBuilder, node: Node) -> Value | None:
    """A Clip that raises to 0 or more does the work of a Relu before it."""
    rectified, *limits = node.inputs
    if rectified.op == "Relu" and all(limit.const or limit.omitted for limit in limits):
        (low,), (high,) = node.operand("min") or (-1,), node.operand("max") or (math.inf,)
        if 0 <= low <= high:
            return op.like(node, rectified.operands[0], *limits).output
    return None


@rule("Div", "Mul")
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


@rule("Mul")
def fuse_hard_swish(op: RuleBuilder, node: Node) -> Value | None:
    """x * HardSigmoid(x) is HardSwish, from opset 14."""
    for x, gate in either_way(node.output, "Mul"):
        if gate.op == "HardSigmoid" and gate.operands[0] is x and gate.has_one_reader and op.opset >= 14:
            standard = math.isclose(gate.node["alpha"], 1 / 6, rel_tol=1e-5) and gate.node["beta"] == 0.5
            return op.HardSwish(x) if standard and x.dtype in FUSED_TYPES else None
    return None


@rule("Mul")
def fuse_mish(op: RuleBuilder, node: Node) -> Value | None:
    """x * tanh(softplus(x)) is Mish, from opset 18."""
    for x, gate in either_way(node.output, "Mul"):
        match gate:
            case Value("Tanh", [Value("Softplus", [same])]) if same is x and gate.has_one_reader:
                return op.Mish(x) if op.opset >= 18 and x.dtype in FUSED_TYPES else None
    return None


def _is_power(value: Value, x: Value, exponent: int) -> bool:
    if exponent == 1:
        return value is x
    if value.op == "Pow":
        return value.operands[0] is x and scalar(value.operands[1]) == exponent and fits_in(value.operands[1], x)
    return any(a is x and _is_power(b, x, exponent - 1) for a, b in either_way(value, "Mul"))


def _gelu_kind(gate: Value, x: Value) -> str | None:
    """How `gate` computes twice the normal distribution function of x, if it does."""
    match with_scalar(gate, "Add", 1):
        case Value("Erf", [scaled]) if with_scalar(scaled, "Mul", math.sqrt(0.5)) is x:
            return "none"
        case Value("Tanh", [scaled]) if polynomial := with_scalar(scaled, "Mul", math.sqrt(2 / math.pi)):
            for linear, term in either_way(polynomial, "Add"):
                if linear is x and (cube := with_scalar(term, "Mul", 0.044715)) and _is_power(cube, x, 3):
                    return "tanh"
    return None


def _factorings(product: Value) -> list[tuple[Value, Value]]:
    """The pairs (a, b) of which a value is half the product."""
    if whole := with_scalar(product, "Mul", 0.5):
        return list(either_way(whole, "Mul"))
    halved = [(whole, b) for a, b in either_way(product, "Mul") if (whole := with_scalar(a, "Mul", 0.5))]
    return halved + [(b, a) for a, b in halved]


@rule("Mul", "Div")
def fuse_gelu(op: RuleBuilder, node: Node) -> Value | None:
    """x * (1 + erf(x / sqrt(2))) / 2 and its tanh approximation are Gelu, from opset 20."""
    if op.opset < 20 or node.output.dtype not in FUSED_TYPES:
        return None
    for x, gate in _factorings(node.output):
        if kind := _gelu_kind(gate, x):
            return op.Gelu(x, approximate=None if kind == "none" else kind)
    return None


def is_gate(value: Value) -> bool:
    """Whether it is a Gelu but for the factor 1/2. Runtimes fuse that pattern only while it is whole."""
    return any(_gelu_kind(gate, x) for x, gate in either_way(value, "Mul"))
