"""Patterns of elementwise operators, casts and reductions."""

import math

import numpy as np

from tests.support.random_graphs.draft import ANY_TYPE, FLOATS, need, pattern, type_code

NUMBERS = tuple(dtype for dtype in ANY_TYPE if dtype != "bool")
_SMOOTH = "Abs Atan Cos Erf HardSwish Identity Mish Neg Relu Sigmoid Sin Softplus Softsign Tanh".split()
_STEEP = "Acos Acosh Asin Asinh Atanh Ceil Cosh Exp Floor IsInf IsNaN Log Reciprocal Round Sign Sinh Sqrt Tan".split()
_REDUCTIONS = "L1 L2 Max Mean Min Prod Sum SumSquare LogSum LogSumExp".split()


@pattern(3)
def unary(d):
    op = d.rng.choice(_SMOOTH if d.chance(0.6) else _STEEP)
    y = d.node(op, d.pick(FLOATS if d.chance(0.8) else NUMBERS, exact=op in _STEEP))[0]
    if d.chance(0.2) and not y.error:
        d.node(op, y)


@pattern(3)
def binary(d):
    x = d.pick(NUMBERS)
    d.either_way(d.one_of("Add", "Sub", "Mul", "Max", "Min", "Sum", "Mean"), x, d.partner(x))


@pattern()
def steep_binary(d):
    x = d.pick(NUMBERS, exact=True)
    op = d.one_of("Div", "Div", "Pow", "Mod")
    fmod = int(x.dtype.kind == "f" or d.chance(0.5)) if op == "Mod" else None
    d.node(op, x, d.partner(x, exact=True), fmod=fmod)


@pattern(3)
def scales_and_shifts(d, x=None):
    x = x or d.pick(d.nearly(NUMBERS, ("int64", "int32", "uint8")))
    for _ in range(d.rng.randint(1, 3)):
        op = d.one_of("Add", "Sub", "Mul", "Mul", "Div", "Neg")
        if op == "Neg":
            x = d.Neg(x)
        elif op == "Div":
            x = d.Div(x, d.number(d.one_of(1, 2, 3, -4), x))
        else:
            x = d.either_way(op, x, d.number(d.one_of(0, 1, 2, 0.5, -1, 3), x) if d.chance(0.6) else d.partner(x))
    return x


@pattern()
def sign_of_zero(d):
    x = d.pick(FLOATS, exact=True)
    y = d.either_way(d.one_of("Add", "Sub", "Mul"), d.Neg(x), d.number(d.one_of(0.0, -0.0, 1), x))
    need(not y.error)
    d.Reciprocal(d.node(d.one_of("Identity", "Transpose", "Neg"), y)[0])


def condition(d, x=None):
    x = x or d.pick(NUMBERS, exact=True)
    need(not x.error)
    op = d.one_of("Less", "Greater", "Equal", "LessOrEqual", "GreaterOrEqual")
    return d.either_way(op, x, d.partner(x, exact=True))


@pattern(2)
def logic(d):
    x = d.pick(NUMBERS, exact=True)
    mask = condition(d, x) if d.chance(0.8) else d.const(np.full((1,) * d.rng.randint(0, 3), d.chance(0.5)))
    for _ in range(d.rng.randint(0, 2)):
        mask = d.Not(mask) if d.chance(0.6) else d.either_way(d.one_of("And", "Or", "Xor"), mask, d.partner(mask))
    if d.chance(0.7):
        d.Where(mask, *d.rng.sample([x, d.nearly(d.partner(x), x)], 2))
    else:
        ones = d.Cast(mask, to=type_code(x.dtype))
        d.either_way("Mul", d.either_way("Mul", x, ones), ones)


@pattern(2)
def casts(d):
    x = d.pick(d.one_of(ANY_TYPE, ("bool", "uint8", "int8", "int32", "float16")), exact=True)
    for _ in range(d.rng.randint(1, 3)):
        dtype = np.dtype(d.one_of(*ANY_TYPE, "int16", "uint32", x.dtype.name))
        if x.dtype.kind == "f" and dtype.kind in "iu":  # beyond the integer's range the result is undefined
            least, most = np.float64(np.iinfo(dtype).min), np.float64(np.iinfo(dtype).max)
            need(not x.error and all(((a >= least) & (a <= most)).all() for a in x.arrays.values()))
        x = d.CastLike(x, d.pick(dtype.name)) if d.opset >= 15 and d.chance(0.2) else d.Cast(x, to=type_code(dtype))


def clip(d, x, low, high):
    if d.opset < 11:
        return d.Clip(x, min=low, max=high)
    return d.Clip(x, *(None if limit is None else np.array(limit).astype(x.dtype) for limit in (low, high)))


@pattern()
def clipping(d):
    clip(d, d.pick(NUMBERS), d.maybe(0.0, -1.0, 2.0), d.maybe(1.0, 6.0))


@pattern()
def dropout(d):
    x = d.pick(FLOATS)
    if d.opset < 12:
        d.Dropout(x, ratio=d.maybe(0.25))
    else:
        d.node("Dropout", x, d.maybe(np.float32(0.5)), d.maybe(np.bool_(False)), outputs=d.one_of(1, 1, 2))


@pattern(3)
def reduction(d):
    op = d.rng.choice(_REDUCTIONS)
    x = d.pick(NUMBERS if d.chance(0.3) else FLOATS, exact=op in ("LogSum", "Prod"))
    axes = d.axes(x.rank) if d.chance(0.85) else None
    keep, idle = d.one_of(0, 1, None), d.nearly(None, 1)
    y = d.node(f"Reduce{op}", x, axes=axes, keepdims=keep, noop_with_empty_axes=idle)[0]
    if axes and d.chance(0.4):
        d.node("Unsqueeze" if keep == 0 else "Squeeze", y, axes=d.nearly(axes, [0]))


@pattern()
def arg_extreme(d):
    x = d.pick(NUMBERS, exact=True)
    last = d.maybe(1) if d.opset >= 12 else None
    d.node(d.one_of("ArgMax", "ArgMin"), x, axis=d.axis(x.rank), keepdims=d.maybe(0), select_last_index=last)


@pattern(2)
def softmax(d):
    op = d.one_of("Softmax", "Softmax", "LogSoftmax", "Hardmax")
    x = d.pick(FLOATS, exact=op == "Hardmax")
    d.node(op, x, axis=d.nearly(d.axis(x.rank), None))


# Activations as exporters spell them


def _with(d, op, x, number):
    number = d.nearly(number, number * 1.01)
    if op == "Mul" and d.chance(0.3):
        return d.Div(x, d.number(1 / number, x))
    return d.either_way(op, x, d.number(number, x))


@pattern()
def gelu(d):
    x = d.pick(FLOATS)
    other = d.nearly(x, d.partner(x))
    if d.chance(0.5):
        curve = d.Erf(_with(d, "Mul", other, math.sqrt(0.5)))
    else:
        cube = d.Pow(x, d.number(d.nearly(3, 2), x)) if d.chance(0.5) else d.either_way("Mul", x, d.Mul(x, other))
        curve = d.Tanh(_with(d, "Mul", d.either_way("Add", x, _with(d, "Mul", cube, 0.044715)), math.sqrt(2 / math.pi)))
    a, b = d.rng.sample([x, _with(d, "Add", curve, 1)], 2)
    _with(d, "Mul", d.Mul(a, b), 0.5) if d.chance(0.5) else d.either_way("Mul", _with(d, "Mul", a, 0.5), b)


@pattern()
def gates(d):
    x = d.pick(FLOATS)
    factor = d.nearly(x, d.partner(x))
    match d.rng.randrange(4):
        case 0:
            d.either_way("Mul", factor, d.Tanh(d.Softplus(x)))
        case 1:
            d.either_way("Mul", factor, d.HardSigmoid(x, alpha=d.nearly(1 / 6, None), beta=d.nearly(0.5, None, 0.4)))
        case kind:
            top = clip(d, _with(d, "Add", x, 3), d.nearly(0.0, None), d.nearly(6.0, 5.0))
            gate = _with(d, "Mul", d.either_way("Mul", factor, top) if kind == 2 else top, 1 / 6)
            if kind == 3:
                d.either_way("Mul", factor, gate)
