"""Functions of single elements."""

import math

import numpy as np

from onnxgraft.ir import Node, Value
from onnxgraft.lowerings.lowering import cast_like, dtype_of, lowering, require, require_opset, widened
from onnxgraft.rewrite import RuleBuilder


@lowering("Softplus")
def softplus(op: RuleBuilder, node: Node) -> Value:
    """ONNX's log(1 + exp(x)) overflows from x = 89, and is 0 below x = -17."""
    x = widened(op, node.inputs[0])
    small = op.Exp(op.Neg(op.Abs(x)))
    rounded = op.Add(small, 1)
    lost = op.Sub(small, op.Sub(rounded, 1))
    return cast_like(op, op.Add(op.Relu(x), op.Add(op.Log(rounded), op.Div(lost, rounded))), node.output)


def gelu_of(op: RuleBuilder, x: Value, *, approximate: bool) -> Value:
    if approximate:
        cube = op.Mul(op.Mul(x, x), x)
        gate = op.Tanh(op.Mul(op.Add(x, op.Mul(cube, 0.044715)), math.sqrt(2 / math.pi)))
    else:
        require_opset(op, 9)
        gate = op.Erf(op.Div(x, math.sqrt(2)))
    return op.Mul(op.Mul(x, 0.5), op.Add(gate, 1))  # halved first, or it would overflow


@lowering("Gelu")
def gelu(op: RuleBuilder, node: Node) -> Value:
    return gelu_of(op, node.inputs[0], approximate=node["approximate"] == "tanh")


def _limits(x: Value) -> tuple[float, float]:
    dtype = dtype_of(x)
    require(dtype.numpy.kind in "fiu", f"its input is {dtype}")
    limits = np.finfo(dtype.numpy) if dtype.is_float else np.iinfo(dtype.numpy)
    return limits.min, limits.max


@lowering("Clip", since=8)
def clip(op: RuleBuilder, node: Node) -> Value:
    """A limit that is left out is the largest finite number, which clips infinity."""
    x = node.inputs[0]
    for name, limit, extreme in zip(("min", "max"), _limits(x), (op.Max, op.Min), strict=True):
        if node.input(name) or dtype_of(x).is_float:
            x = extreme(x, node.input(name) or node.attributes.get(name, float(limit)))
    return x


@lowering("IsNaN", since=11)
def is_nan(op: RuleBuilder, node: Node) -> Value:
    x = widened(op, node.inputs[0])
    return op.Not(op.Equal(x, x))


@lowering("IsInf")
def is_inf(op: RuleBuilder, node: Node) -> Value:
    x = widened(op, node.inputs[0])
    low, high = _limits(x)
    below = op.Less(x, float(low) if node["detect_negative"] else -math.inf)
    return op.Or(below, op.Greater(x, float(high) if node["detect_positive"] else math.inf))


@lowering("Mod")
def modulo(op: RuleBuilder, node: Node) -> Value:
    dtype = dtype_of(node.output)
    require(dtype.is_integer, "the remainder of floats would be rounded, and could be off by the whole divisor")
    a, b = (widened(op, value) for value in node.inputs)
    rest = op.Sub(a, op.Mul(op.Div(a, b), b))  # Div truncates
    if not node["fmod"] and dtype.numpy.kind == "i":
        opposed = op.Less(op.Mul(op.Sign(rest), op.Sign(b)), 0)
        rest = op.Where(opposed, op.Add(rest, b), rest)
    return cast_like(op, rest, node.output)
