"""The layers of neural networks, with what exporters put around them."""

import numpy as np

from tests.support.random_graphs.arithmetic import scales_and_shifts
from tests.support.random_graphs.draft import FLOATS, need, pattern
from tests.support.random_graphs.layout import END, padded, reshape_once, sliced
from tests.support.random_graphs.sizes import joined, size_of


def _per_channel(d, x):
    """A scale or shift, mostly along the channels."""
    shape = (x.shape[1],) + (1,) * (x.rank - 2)
    data = d.noise(d.nearly(d.one_of(shape, (1, *shape), ()), x.shape[-1:]), x.dtype)
    op = d.one_of("Mul", "Mul", "Add", "Sub", "Div")
    return d.Div(x, np.asarray(np.abs(data) + 1, x.dtype)) if op == "Div" else d.either_way(op, x, d.const(data))


@pattern()
def batch_norm(d, x=None):
    x = x or d.pick(FLOATS, (2, 3, 4), fixed=[1])
    scale, bias, mean = (d.weights(x.shape[1:2], x.dtype) for _ in range(3))
    variance = np.abs(d.noise(x.shape[1:2], x.dtype)) + x.dtype.type(0.5)
    return d.BatchNormalization(
        x, d.nearly(scale, d.fresh(x.dtype, x.shape[1:2])), bias, mean, variance, epsilon=d.maybe(0.1)
    )


def _affine_steps(d, x):
    for _ in range(d.one_of(0, 1, 1, 2)):
        x = batch_norm(d, x) if d.chance(0.3) else _per_channel(d, x)
    return x


def window(d, count):
    """The attributes of a convolution or pooling."""
    auto_pad = d.nearly(None, "SAME_UPPER", "SAME_LOWER", "VALID")
    pads = None if auto_pad else d.maybe([d.one_of(0, 1) for _ in range(2 * count)])
    return {"auto_pad": auto_pad, "pads": pads, "strides": d.maybe([d.one_of(1, 2, 3) for _ in range(count)])}


@pattern(3)
def convolution(d):
    x = d.pick(FLOATS, (3, 4), fixed=[1])
    channels, space = x.shape[1], x.rank - 2
    x = _affine_steps(d, x)
    if d.chance(0.3):
        pads = [d.one_of(0, 1, 1, 2) if axis >= 2 else d.nearly(0, 1) for axis in [*range(x.rank)] * 2]
        x = padded(d, x, pads, d.nearly(None, "reflect", "edge"), d.nearly(None, 0.0, 1.0))
    group = d.rng.choice([g for g in (1, 1, 2, channels) if channels % g == 0])
    each, kernel = d.one_of(1, 2, 3), [d.one_of(1, 2, 3) for _ in range(space)]
    attributes = {"group": group, "dilations": d.nearly(None, [2] * space), **window(d, space)}
    bias = d.weights([each * group], x.dtype) if d.chance(0.5) else None
    if d.chance(0.7):
        y = d.Conv(x, d.weights([each * group, channels // group, *kernel], x.dtype), bias, **attributes)
    else:
        extra = d.nearly(None, [1] * space)
        y = d.ConvTranspose(x, d.weights([channels, each, *kernel], x.dtype), bias, output_padding=extra, **attributes)
    _affine_steps(d, y)


@pattern()
def pooling(d):
    x = d.pick(FLOATS, (3, 4))
    op, space = d.one_of("MaxPool", "AveragePool", "LpPool"), x.rank - 2
    if d.chance(0.2):
        d.node(f"Global{op}", x)
        return
    optional = {"ceil_mode": d.maybe(1), "dilations": d.nearly(None, [2] * space)} if d.opset >= 10 else {}
    padding = d.maybe(1) if op == "AveragePool" else None
    kernel = [d.one_of(1, 2, 2, 3) for _ in range(space)]
    d.node(op, x, kernel_shape=kernel, count_include_pad=padding, **window(d, space), **optional)


@pattern(3)
def dense(d):
    x = d.pick((*FLOATS, "int64"), (1, 2, 2, 2, 3), fixed=[-1])
    inner, columns = x.shape[-1], d.one_of(1, 2, 3, 4)
    x = scales_and_shifts(d, x) if d.chance(0.3) else x
    if x.rank == 2 and d.chance(0.5):
        turned = d.one_of(0, 1)
        weights = d.fresh(x.dtype, (inner, columns)) if d.chance(0.2) else d.weights((inner, columns), x.dtype)
        a, b = (d.Transpose(x), 1) if d.chance(0.2) else (x, None)
        bias = d.weights(d.one_of((columns,), (), (1, columns), (x.shape[0], 1)), x.dtype)
        scales = {"alpha": d.nearly(None, 0.5), "beta": d.nearly(None, 2.0, 0.0)}
        bias = None if d.opset >= 11 and d.chance(0.3) else bias
        y = d.Gemm(a, d.Transpose(weights) if turned else weights, bias, transA=b, transB=turned, **scales)
    else:
        shape = d.nearly((inner, columns), (inner,), (2, inner, columns))
        y = d.MatMul(x, d.fresh(x.dtype, shape) if d.chance(0.2) else d.weights(shape, x.dtype))
        y = d.either_way("Add", y, d.partner(y)) if d.chance(0.6) else y
    y = reshape_once(d, y) if d.chance(0.2) else y
    if d.chance(0.6):
        batch_norm(d, y) if y.rank > 1 and d.chance(0.3) else scales_and_shifts(d, y)


@pattern()
def dense_on_rows(d):
    x = d.pick(FLOATS, (3, 4), fixed=[-1])
    inner, columns = x.shape[-1], d.one_of(1, 2, 3)
    rows, weights = d.Reshape(x, [-1, inner]), d.weights((inner, columns), x.dtype)
    y = d.Gemm(rows, weights, d.weights([columns], x.dtype)) if d.chance(0.6) else d.MatMul(rows, weights)
    leading = [size_of(d, x, axis) for axis in range(x.rank - 1)]
    d.Reshape(y, joined(d, [*d.nearly(leading, leading[::-1]), d.nearly([columns], [-1])]))


@pattern(2)
def spelled_out_normalization(d):
    x = d.pick(FLOATS, (2, 3, 3, 4), exact=True) if d.chance(0.8) else d.fresh("float32", ["N", 2, "T"])
    first = x.rank - d.one_of(1, 1, 1, 2)
    axes = [d.signed(axis, x.rank) for axis in range(first, x.rank)]
    centred = d.Sub(x, d.ReduceMean(x, axes=d.nearly(axes, [0]))) if d.chance(0.7) else x
    square = d.Pow(centred, d.number(d.nearly(2, 4), x)) if d.chance(0.5) else d.Mul(centred, centred)
    radicand = d.either_way("Add", d.ReduceMean(square, axes=axes), d.number(d.one_of(1e-2, 0.25), x))
    match d.rng.randrange(4):
        case 0:
            y = d.either_way("Mul", centred, d.Reciprocal(d.Sqrt(radicand)))
        case 1:
            y = d.either_way("Mul", centred, d.Pow(radicand, d.number(-0.5, x)))
        case _:
            y = d.Div(d.nearly(centred, x), d.Sqrt(radicand))
    for op in ("Mul", "Add"):
        if d.chance(0.7):
            y = d.either_way(op, y, d.nearly(d.weights(x.shape[first:], x.dtype), d.partner(y)))


@pattern()
def normalization(d):
    x = d.pick(FLOATS, (3, 4), exact=True, fixed=[1, -1])
    op, epsilon = d.one_of("Layer", "RMS", "Instance", "Group"), d.one_of(1e-2, 0.5)
    if op in ("Layer", "RMS"):
        axis = d.one_of(-1, -2, x.rank - 1)
        scale = d.const(np.ones(x.shape[axis:], x.dtype)) if d.chance(0.5) else d.weights(x.shape[axis:], x.dtype)
        count = d.nearly(1, 3) if op == "Layer" else 1
        y = d.node(f"{op}Normalization", x, scale, axis=axis, epsilon=epsilon, outputs=count)[0]
        d.either_way(d.one_of("Add", "Mul"), y, d.weights(x.shape[axis:], x.dtype))
    else:
        groups = d.one_of(1, x.shape[1]) if op == "Group" else None
        parameters = [d.weights(x.shape[1:2], x.dtype) for _ in range(2)]
        d.node(f"{op}Normalization", x, *parameters, epsilon=epsilon, num_groups=groups)


@pattern()
def rotary_embedding(d):
    x = d.fresh(d.rng.choice(FLOATS), [d.one_of("N", 1, 2), 2, length := d.one_of("T", 3), 4])
    first, second = (sliced(d, x, [start], [end], [3]) for start, end in ((0, 2), (2, END)))
    rotated = d.Concat(*d.nearly([d.Neg(second), first], [second, d.Neg(first)]), axis=3)
    half = d.fresh(x.dtype, [*d.one_of([], [1, 1], ["N", 1]), length, 2])
    angles = d.Concat(half, d.nearly(half, d.Neg(half)), axis=half.rank - 1)
    d.either_way("Add", d.either_way("Mul", x, d.Cos(angles)), d.either_way("Mul", rotated, d.Sin(angles)))


@pattern()
def attention(d):
    x = d.pick("float32", 3, fixed=[-1])
    need(x.peak < 8)

    def heads(perm):
        projected = d.MatMul(x, d.noise((x.shape[-1], 4), x.dtype) / 4)
        return d.Transpose(d.Reshape(projected, joined(d, [size_of(d, x, 0), size_of(d, x, 1), [2, 2]])), perm=perm)

    scores = d.Div(d.MatMul(heads([0, 2, 1, 3]), heads([0, 2, 3, 1])), d.number(2, x))
    weights = d.Softmax(d.Add(scores, d.partner(scores)) if d.chance(0.5) else scores, axis=3)
    d.Reshape(d.Transpose(d.MatMul(weights, heads([0, 2, 1, 3])), perm=[0, 2, 1, 3]), [0, 0, 4])
