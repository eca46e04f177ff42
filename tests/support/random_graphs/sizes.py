"""Arithmetic on sizes, as exporters write it."""

import numpy as np
from onnx import numpy_helper

from tests.support.random_graphs.draft import FLOATS, need, pattern, type_code
from tests.support.random_graphs.layout import END, reshape_once, sliced

_SOME_AXES = (1, 2, 2, 3, 3, 4)


def size_of(d, x, axis):
    """One size, as a vector."""
    match d.rng.randrange(6):
        case 0 if d.opset >= 15:
            return d.Shape(x, start=d.signed(axis, x.rank), end=axis + 1)
        case 1:
            return sliced(d, d.Shape(x), [axis], [axis + 1], [0])
        case 2:
            return d.Gather(d.Shape(x), [axis])
    scalar = d.Gather(d.Shape(x), np.int64(d.signed(axis, x.rank)))
    if d.chance(0.15):
        scalar = d.Cast(d.Cast(scalar, to=type_code(d.one_of("int32", "float32"))), to=type_code("int64"))
    return d.Unsqueeze(scalar, axes=[0]) if d.chance(0.8) else d.Reshape(scalar, [d.one_of(1, -1)])


def any_size(d, x=None, depth=2):
    x = x if x and x.rank and d.chance(0.7) else d.pick(ranks=_SOME_AXES)
    size = size_of(d, x, d.rng.randrange(x.rank))
    while depth and d.chance(0.45):
        depth -= 1
        op = d.one_of("Add", "Sub", "Mul", "Div", "Div", "Mod", "Min", "Max")
        other = any_size(d, x, 0) if d.chance(0.3) else d.const([d.one_of(1, 2, 2, 3, 4, -1, -2)], int)
        size = d.node(op, *d.nearly([size, other], [other, size]))[0]
    return size


def joined(d, parts):
    need(parts)
    return d.Concat(*parts, axis=0)


@pattern(4)
def computed_reshape(d):
    x = d.pick(ranks=_SOME_AXES)
    like = d.nearly(x, d.partner(x))
    parts = [
        d.const([size], int) if like.is_fixed(axis) and d.chance(0.5) else size_of(d, like, axis)
        for axis, size in enumerate(like.shape)
    ]
    for _ in range(d.rng.randint(0, 2)):
        need(parts)
        place = d.rng.randrange(len(parts))
        match d.rng.randrange(5):
            case 0 if place:
                parts[place - 1 : place + 1] = [d.Mul(parts[place - 1], parts[place])]
            case 1:
                parts[place : place + 1] = [d.Div(parts[place], [2]), d.const([2], int)]
            case 2:
                parts.insert(place, d.const([1], int))
            case 3:
                d.rng.shuffle(parts)
    if parts and d.chance(0.4):
        parts[d.rng.randrange(len(parts))] = d.const([-1], int)
    y = d.Reshape(x, joined(d, parts), allowzero=d.maybe(1) if d.opset >= 14 else None)
    if d.chance(0.3):
        d.Reshape(d.nearly(y, reshape_once(d, y)), d.Shape(x))


@pattern(2)
def size_arithmetic(d):
    sizes = joined(d, [any_size(d) for _ in range(d.rng.randint(1, 3))])
    match d.rng.randrange(7):
        case 0:
            d.node(d.one_of("ReduceProd", "ReduceSum"), sizes, keepdims=d.maybe(0))
        case 1:
            test = d.node(d.one_of("Equal", "Less", "Greater"), sizes, d.one_of([0], [1], [2], any_size(d)))[0]
            d.Where(d.nearly(test, d.Not(test)), any_size(d), sizes)
        case 2:
            d.node(d.one_of("Abs", "Neg", "Size", "Shape"), sizes)
        case 3:
            d.Cast(sizes, to=type_code(d.one_of("bool", "int32", "float32", "uint8")))
        case 4:
            d.Add(sizes, d.Size(d.pick()))


@pattern(2)
def computed_window(d):
    need(d.opset >= 10)
    x = d.pick(ranks=_SOME_AXES)
    start, end = (any_size(d, x) if d.chance(0.6) else default for default in ([0], [END]))
    y = d.Slice(x, start, end, [d.axis(x.rank)], d.nearly(None, [2], [-1]))
    d.Shape(y) if d.chance(0.5) else sliced(d, y, [d.one_of(0, 1)], [d.one_of(2, -1, END)], [d.axis(x.rank)])


@pattern(2)
def filled(d):
    x = d.pick(ranks=_SOME_AXES)
    shape = d.Shape(x) if d.chance(0.5) else joined(d, [any_size(d, x), d.one_of([1], [3], any_size(d, x))])
    value = numpy_helper.from_array(np.array([d.one_of(0, 1, 2)]).astype(x.dtype))
    y = d.ConstantOfShape(shape, value=d.nearly(value, None)) if d.chance(0.7) else d.Expand(d.number(1, x), shape)
    for _ in range(d.rng.randint(0, 2)):
        match d.rng.randrange(5):
            case 0:
                y = reshape_once(d, y)
            case 1:
                y = d.either_way(d.one_of("Add", "Mul", "Sub", "Equal"), y, d.number(2, y))
            case 2:
                y = d.Cast(y, to=type_code(d.rng.choice(FLOATS)))
            case 3:
                y = d.either_way(d.one_of("Add", "Mul"), y, x)
            case 4:
                y = d.Transpose(y)


@pattern()
def expand_as_torch_does(d):
    """-1 keeps a size, and is turned into 1 by a Where."""
    x = d.pick(ranks=_SOME_AXES)
    target = joined(d, [any_size(d, depth=0) if size == 1 else [-1] for size in (1, *x.shape)[d.one_of(0, 1) :]])
    ones = d.ConstantOfShape(d.Shape(target), value=numpy_helper.from_array(np.ones(1, int)))
    y = d.Expand(x, d.Where(d.Equal(target, d.Mul(ones, np.int64(-1))), ones, target))
    if d.chance(0.5):
        d.either_way("Add", y, d.partner(y))


@pattern()
def positions(d):
    x = d.pick(ranks=_SOME_AXES)
    count = d.Squeeze(any_size(d, x), axes=[0])
    ends = d.nearly(
        (np.int64(0), count, np.int64(1)), (count, np.int64(0), np.int64(-1)), (np.int64(1), count, np.int64(2))
    )
    steps = d.Range(*ends)
    d.Gather(x, steps, axis=d.axis(x.rank)) if d.chance(0.4) else d.Less(d.Unsqueeze(steps, axes=[1]), steps)


@pattern()
def computed_growth(d):
    x = d.pick(ranks=(1, 2, 3))
    if d.chance(0.5):
        need(d.opset >= 11)
        y = d.Pad(x, joined(d, [any_size(d, x) if d.chance(0.3) else [d.one_of(0, 1)] for _ in range(2 * x.rank)]))
    else:
        y = d.Tile(x, joined(d, [any_size(d, x, 1) if d.chance(0.5) else [1] for _ in x.shape]))
    any_size(d, y)
