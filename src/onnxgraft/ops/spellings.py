"""Recognising Gelu and normalisations, in the ways that exporters spell them out."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from onnxgraft.ir import Array, DType, Value
from onnxgraft.ops.patterns import either_way, fits_in, is_near, scalar
from onnxgraft.ops.reductions import reduced_axes

_ARITHMETIC = frozenset({"Add", "Sub", "Mul", "Div", "Neg", "Pow"})
# What Gelu takes the Erf or the Tanh of, from the highest power down, and the value of its `approximate`.
_GELU_CURVES = {
    "Erf": (np.array([math.sqrt(0.5), 0]), "none"),
    "Tanh": (np.array([0.044715, 0, 1, 0]) * math.sqrt(2 / math.pi), "tanh"),
}


def _polynomial(value: Value, x: Value, reach: int = 7) -> Array | None:
    """The coefficients with which a value is a polynomial in x of the same shape, from the highest power down."""
    if value is x:
        return np.array([1.0, 0])
    if (number := scalar(value)) is not None:
        return np.array([float(number)]) if fits_in(value, x) else None
    if value.op not in _ARITHMETIC or not reach:
        return None
    a = _polynomial(value.operands[0], x, reach - 1)
    if a is None or value.op == "Neg":
        return None if a is None else -a
    if (b := _polynomial(value.operands[1], x, reach - 1)) is None:
        return None
    match value.op:
        case "Add" | "Sub":
            return np.polyadd(a, b if value.op == "Add" else -b)
        case "Mul":
            return np.convolve(a, b)
        case "Div" if len(b) == 1 and b[0]:
            return np.asarray(a / b[0])
        case "Pow" if b.tolist() in ([2], [3]):
            return np.convolve(np.convolve(a, a), a if b[0] == 3 else [1])
    return None


def _is_close(found: Array | None, wanted: Array, like: Value) -> bool:
    tolerance = 2e-3 if like.dtype == DType.FLOAT16 else 2e-6
    return found is not None and found.shape == wanted.shape and np.allclose(found, wanted, tolerance, 0)


def _inward(value: Value, most: int) -> Iterator[Value]:
    """A value, what it is computed from with a number, and so on."""
    yield value
    for _ in range(most):
        if value.op not in _ARITHMETIC or len(varying := [v for v in value.operands if v.const is None]) != 1:
            return
        yield (value := varying[0])


def gelu_of(value: Value) -> tuple[Value, str] | None:
    """The x and the `approximate` with which a value is Gelu(x)."""
    *_, product = _inward(value, 1)
    for factor, gate in either_way(product, "Mul"):
        *_, curve = _inward(gate, 3)
        if curve.op not in _GELU_CURVES:
            continue
        argument, kind = _GELU_CURVES[curve.op]
        for x, sign in itertools.product(_inward(factor, 1), (1, -1)):
            if _is_close(_polynomial(curve.operands[0], x), sign * argument, x):
                outer, inner, line = _polynomial(value, product), _polynomial(factor, x), _polynomial(gate, curve)
                if outer is not None and inner is not None and line is not None:
                    whole = np.outer(np.outer(outer, inner), line).reshape(-1)
                    return (x, kind) if _is_close(whole, np.array([sign / 2, 0.5, 0, 0, 0, 0, 0, 0]), x) else None
    return None


class Norm(NamedTuple):
    op: str
    x: Value
    # The first of the trailing axes, counted from the back.
    axis: int
    epsilon: float


def _mean_of(mean: Value) -> tuple[Value, int] | None:
    """What a value is the mean of, and the first of the trailing axes over which it is taken."""
    if mean.op == "GlobalAveragePool" and mean.rank > 2:
        return mean.operands[0], 2 - mean.rank
    if mean.op != "ReduceMean" or not mean.node["keepdims"]:
        return None
    axes = sorted(reduced_axes(mean.node))
    return (mean.operands[0], -len(axes)) if axes and axes == list(range(axes[0], mean.rank)) else None


def squared(value: Value) -> Value | None:
    """The x of x * x."""
    match value:
        case Value("Pow", [x, exponent]) if scalar(exponent) == 2 and fits_in(exponent, x):
            return x
        case Value("Mul", [x, same]) if x is same:
            return x
    return None


def _mean_square_of(value: Value) -> tuple[Value, int] | None:
    mean = _mean_of(value)
    return (x, mean[1]) if mean and (x := squared(mean[0])) else None


def centred(value: Value) -> tuple[Value, int] | None:
    """The x and the axis of x - mean(x)."""
    mean = _mean_of(value.operands[1]) if value.op == "Sub" else None
    return mean if mean and mean[0] is value.operands[0] else None


def _variance_of(value: Value) -> tuple[Value, int] | None:
    """Reads max(0, mean(x * x) - mean(x) ** 2). Without the max, rounding could make it negative and its root NaN."""
    raised = [a for a, zero in either_way(value, "Max") if scalar(zero) == 0 and fits_in(zero, a)]
    for difference in value.operands if value.op == "Relu" else raised:
        match difference:
            case Value("Sub", [first, second]) if (mean := squared(second)) and (found := _mean_of(mean)):
                return found if _mean_square_of(first) == found else None
    return None


def _under_inverse_root(value: Value) -> Value | None:
    match value if value.op in ("Reciprocal", "Div", "Pow") else None:
        case Value("Reciprocal", [Value("Sqrt", [radicand])]):
            return radicand
        case Value("Div", [one, Value("Sqrt", [radicand])]) if is_near(one, 1) and fits_in(one, radicand):
            return radicand
        case Value("Pow", [radicand, exponent]) if is_near(exponent, -0.5) and fits_in(exponent, radicand):
            return radicand
    return None


def _norm(top: Value, radicand: Value, mean: tuple[Value, int] | None) -> Norm | None:
    """`mean` says of what, and over which axes, the mean has been taken off `top`."""
    for spread, epsilon in either_way(radicand, "Add"):
        if scalar(epsilon) is None or not fits_in(epsilon, top):
            continue
        square = _mean_square_of(spread)
        if mean and (_variance_of(spread) == mean or (square and square[1] == mean[1] and centred(square[0]) == mean)):
            return Norm("LayerNormalization", *mean, scalar(epsilon))
        if square and square[0] is top:
            return Norm("RMSNormalization", *square, scalar(epsilon))
    return None


def norm_of(value: Value) -> Norm | None:
    """Reads x / sqrt(mean(x * x) + epsilon), where x may have had its mean taken off."""
    if value.op == "Div" and value.operands[1].op == "Sqrt":
        top, root = value.operands
        return _norm(top, root.operands[0], centred(top))
    for top, inverse in either_way(value, "Mul"):
        if (radicand := _under_inverse_root(inverse)) and (norm := _norm(top, radicand, centred(top))):
            return norm
    return None


def scaled_norm_of(value: Value) -> tuple[Norm, Value] | None:
    """A normalisation and its scale. JAX and TensorFlow multiply the inverse root by the scale first."""
    for a, b in either_way(value, "Mul"):
        if norm := norm_of(a):
            return norm, b
        for inverse, scale in either_way(b, "Mul"):
            if (radicand := _under_inverse_root(inverse)) and (norm := _norm(a, radicand, centred(a))):
                return norm, scale
    return None


def keras_norm_of(value: Value) -> tuple[Norm, Value, Value] | None:
    """Reads x * f + (bias - mean(x) * f), where f is the inverse root times the scale."""
    for product, rest in either_way(value, "Add"):
        for mean, factor in either_way(rest.operands[1], "Mul") if rest.op == "Sub" else ():
            if (found := _mean_of(mean)) and (found[0], factor) in either_way(product, "Mul"):
                for inverse, scale in either_way(factor, "Mul"):
                    radicand = _under_inverse_root(inverse)
                    if radicand and (norm := _norm(found[0], radicand, found)) and norm.op == "LayerNormalization":
                        return norm, scale, rest.operands[0]
    return None
