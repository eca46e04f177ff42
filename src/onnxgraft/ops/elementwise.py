"""Operators that work element by element."""

import functools
import itertools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from onnxgraft.ir import Array, Dim, DType, Node, Shape, Unknown
from onnxgraft.ir import dim as dims
from onnxgraft.ops.facts import Facts
from onnxgraft.ops.registry import KERNELS, SYMBOLIC, dtype, kernel, mover, shape, single
from onnxgraft.ops.traits import EVERY, SECOND, Trait, declare

_UNARY_KERNELS: dict[str, Callable[[Array], Any]] = {
    "Abs": np.abs,
    "Ceil": np.ceil,
    "Cos": np.cos,
    "Erf": np.vectorize(math.erf, otypes=[np.float64]),
    "Exp": np.exp,
    "Floor": np.floor,
    "IsNaN": np.isnan,
    "Log": np.log,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Reciprocal": np.reciprocal,
    "Relu": lambda x: np.where(x < 0, np.zeros_like(x), x),
    "Round": np.rint,
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x.astype(np.float64))),
    "Sin": np.sin,
    "Softplus": lambda x: np.logaddexp(0, x.astype(np.float64)),
    "Sqrt": np.sqrt,
    "Tanh": np.tanh,
}
_BINARY_KERNELS: dict[str, Callable[[Array, Array], Any]] = {
    "Add": np.add,
    "And": np.logical_and,
    "Equal": np.equal,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Max": np.maximum,
    "Min": np.minimum,
    "Mul": np.multiply,
    "Or": np.logical_or,
    "Sub": np.subtract,
    "Sum": np.add,
    "Xor": np.logical_xor,
}

UNARY = frozenset(_UNARY_KERNELS).union(
    "Acos Acosh Asin Asinh Atan Atanh BitwiseNot Cast Celu Cosh Elu Gelu HardSigmoid HardSwish IsInf "
    "LeakyRelu Mish Selu Shrink Sign Sinh Softsign Swish Tan ThresholdedRelu".split()
)
BROADCASTING = frozenset(_BINARY_KERNELS).union(
    "BitShift BitwiseAnd BitwiseOr BitwiseXor Div Mean Mod Pow Where".split()
)
_ELEMENT_TYPES = {int(dtype): dtype for dtype in DType if dtype}
COMMUTATIVE = frozenset("Add And BitwiseAnd BitwiseOr BitwiseXor Equal Mul Or Xor".split())


def _exponent(node: Node) -> float | None:
    return (
        float(node.inputs[1].numpy().item())
        if (data := node.input(1)) and data.const and data.const.size == 1
        else None
    )


def _casts_to_whole_numbers(node: Node) -> bool:
    target = None if node.is_opaque else cast_type(node) if node.op == "Cast" else node.inputs[1].dtype
    return not (target and target.is_float)


declare(Trait.PICKED, "Identity")
declare(Trait.ELEMENTWISE, [*UNARY, "CastLike", "Dropout"])
declare(Trait.ELEMENTWISE, [*BROADCASTING, "Clip", "PRelu"], EVERY)
declare(Trait.POLE, "Acos Acosh Asin Atanh Log Reciprocal Sqrt Tan")
declare(Trait.POLE, "Div", SECOND)
declare(Trait.POLE, "Pow", when=lambda node: (_exponent(node) or 0) < 1)
declare(Trait.STEP, "Ceil Floor Round Sign Mod Shrink ThresholdedRelu", EVERY)
declare(Trait.STEP, "Equal Greater GreaterOrEqual Less LessOrEqual", EVERY)
declare(Trait.STEP, "Cast CastLike", EVERY, when=_casts_to_whole_numbers)
declare(Trait.PHASE, "Cos Sin Tan")
declare(Trait.GROWS, "Cosh Exp Pow Sinh")
declare(Trait.GROWS, "Mul", when=lambda node: len(set(node.inputs)) == 1)
declare(Trait.LEVELLED, "Log")
declare(Trait.BOUNDED, "Cos Erf HardSigmoid Sigmoid Sign Sin Softsign Tanh")
declare(Trait.QUANTIZED, "QuantizeLinear DequantizeLinear DynamicQuantizeLinear QLinearConv QLinearMatMul", EVERY)
declare(Trait.QUANTIZED, "ConvInteger MatMulInteger", EVERY)


@shape(*UNARY, "Identity", "Clip", "CastLike", "Dropout", "QuantizeLinear", "DequantizeLinear")
def like_first_input(node: Node, facts: Facts) -> Shape:
    return node.inputs[0].dims


def broadcast_shapes(*shapes: Shape) -> Shape:
    first, *others = shapes
    for other in others:
        # Mostly the others are the same, or a bias, or a number.
        if other and other != first[-len(other) :]:
            break
    else:
        return first
    columns = itertools.zip_longest(*map(reversed, shapes), fillvalue=1)
    return tuple(functools.reduce(dims.broadcast, column) for column in columns)[::-1]


@shape(*BROADCASTING, "PRelu")  # ONNX Runtime lets the slope enlarge the result
def broadcasting(node: Node, facts: Facts) -> Shape:
    if "broadcast" in node.attributes:
        raise Unknown("before opset 7, operands were aligned otherwise")
    return broadcast_shapes(*[value.dims for value in node.inputs])


def _unary(function: Callable[[Array], Any], node: Node, x: Array) -> Any:
    return function(x)


def _chained(function: Callable[[Array, Array], Any], node: Node, *operands: Array) -> Any:
    return functools.reduce(function, operands)


KERNELS.update({op: functools.partial(_unary, f) for op, f in _UNARY_KERNELS.items()})
KERNELS.update({op: functools.partial(_chained, f) for op, f in _BINARY_KERNELS.items()})


@mover("Identity")
def identity(node: Node, x: Array) -> Array:
    return x


@kernel("Div")
def divide(node: Node, a: Array, b: Array) -> Any:
    if a.dtype.kind not in "iu":
        return a / b
    return (a - np.fmod(a, _nonzero(b))) // b


@kernel("Mod")
def modulo(node: Node, a: Array, b: Array) -> Any:
    if a.dtype.kind in "iu":
        _nonzero(b)
        if node["fmod"] and a.size and max(int(a.max()), -int(a.min())) > 2**53:
            raise Unknown("ONNX Runtime takes this remainder in floating point")
    return np.fmod(a, b) if node["fmod"] else np.mod(a, b)


def _nonzero(divisor: Array) -> Array:
    if not divisor.all():
        raise Unknown("integer division by zero")
    return divisor


@kernel("Pow")
def power(node: Node, base: Array, exponent: Array) -> Any:
    result = np.power(base.astype(np.float64), exponent.astype(np.float64))
    if base.dtype.kind in "iu" and not (np.abs(result) <= min(2**53, np.iinfo(base.dtype).max)).all():
        raise Unknown("integer powers overflow differently from runtime to runtime")
    return result


@kernel("Where")
def where(node: Node, condition: Array, a: Array, b: Array) -> Array:
    return np.where(condition, a, b)


@kernel("Clip")
def clip(node: Node, x: Array, *_: Array | None) -> Array:
    # An omitted limit is the largest finite number, which clips infinity.
    if node.output.dtype == DType.BFLOAT16:
        raise Unknown("numpy does not know the limits of this type")
    limits = np.iinfo(x.dtype) if x.dtype.kind in "iu" else np.finfo(x.dtype)
    low, high = single(node, "min", limits.min), single(node, "max", limits.max)
    raised = np.where(x < low, np.array(low, x.dtype), x)
    return np.where(raised > high, np.array(high, x.dtype), raised)


@dtype("Cast")
def cast_type(node: Node) -> DType | None:
    return _ELEMENT_TYPES.get(node["to"])


@kernel("Cast", "CastLike")
def cast(node: Node, x: Array, *_: Array) -> Any:
    source, target = node.inputs[0].dtype, node.output.dtype
    if source is None or target is None or DType.STRING in (source, target):
        raise Unknown("each runtime spells numbers in its own way")
    if not all(t.is_float or t.is_integer or t == DType.BOOL for t in (source, target)):
        return NotImplemented
    if source.is_float and target.is_integer:
        limits, whole = np.iinfo(target.numpy), np.trunc(x.astype(np.float64))
        if not ((whole >= limits.min) & (whole < limits.max + 1)).all():
            raise Unknown("a float beyond the range of the integer type casts to anything")
    return x.astype(target.numpy)


# The same on sizes. Truth values are 0 and 1.


def _truncating_division(a: Dim, b: Dim) -> Dim | None:
    if b == 0:
        return None
    if dims.low(b) >= 0 and dims.low(a) >= 0:
        return a // b
    if dims.low(b) >= 0 and dims.high(a) <= 0:
        return -(-a // b)
    return dims.divide_exactly(a, b)


def _remainder(a: Dim, b: Dim) -> Dim | None:
    """Where neither is negative, both kinds of remainder agree."""
    return a % b if min(dims.low(a), dims.low(b)) >= 0 and b != 0 else None


def _less(a: Dim, b: Dim) -> int | None:
    return 1 if dims.at_most(a + 1, b) else 0 if dims.at_most(b, a) else None


def _equal(a: Dim, b: Dim) -> int | None:
    return 1 if a == b else 0 if dims.differ(a, b) else None


_MOST_OPERANDS = 31
_ON_SIZES: dict[str, Callable[..., Dim | None]] = {
    "Abs": lambda a: dims.maximum(a, -a),
    "Add": operator.add,
    "And": lambda a, b: a * b if isinstance(a, int) or isinstance(b, int) else None,
    "Div": _truncating_division,
    "Equal": _equal,
    "Greater": lambda a, b: _less(b, a),
    "GreaterOrEqual": lambda a, b: _less(b, a + 1),
    "Less": _less,
    "LessOrEqual": lambda a, b: _less(a, b + 1),
    "Max": lambda *operands: functools.reduce(dims.maximum, operands),
    "Min": lambda *operands: functools.reduce(dims.minimum, operands),
    "Mod": _remainder,
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Not": lambda a: 1 - a,
    "Or": lambda a, b: a + b - a * b if isinstance(a, int) or isinstance(b, int) else None,
    "Sub": operator.sub,
    "Where": lambda c, a, b: a if c == 1 or a == b else b if c == 0 else None,
}


def _on_sizes(function: Callable[..., Dim | None], node: Node, *operands: Array) -> Any:
    if len(operands) > _MOST_OPERANDS:
        raise Unknown("numpy takes no more operands")
    return np.frompyfunc(function, len(operands), 1)(*operands)


def _cast_size(node: Node, x: Array) -> Any:
    if node.output.dtype != DType.BOOL:
        return x
    return _on_sizes(lambda a: 1 if dims.differ(a, 0) else 0 if a == 0 else None, node, x)


SYMBOLIC.update({op: functools.partial(_on_sizes, f) for op, f in _ON_SIZES.items()}, Cast=_cast_size)
