"""Patterns that move elements about."""

import math

import numpy as np

from tests.support.random_graphs.draft import ANY_TYPE, need, pattern

END = 2**63 - 1
_SOME_AXES = (1, 2, 2, 3, 3, 4)


def permutation(d, rank):
    return d.rng.sample(range(rank), rank)


@pattern(2)
def transposes(d):
    x = d.pick(ranks=_SOME_AXES)
    perm = permutation(d, x.rank)
    y = d.Transpose(x, perm=d.nearly(perm, None))
    for _ in range(d.rng.randint(0, 2)):
        other = d.Transpose(d.partner(x), perm=perm) if d.chance(0.3) else d.partner(y)
        match d.rng.randrange(4):
            case 0:
                y = d.node(d.one_of("Relu", "Abs", "Tanh"), y)[0]
            case 1:
                y = d.Concat(y, d.nearly(y, other), axis=d.axis(y.rank))
            case _:
                y = d.either_way(d.one_of("Add", "Mul", "Sub", "PRelu"), y, other)
    if d.chance(0.8):
        d.Transpose(y, perm=np.argsort(perm).tolist() if d.chance(0.7) else permutation(d, y.rank))


def _target(d, x):
    """The sizes of `x`, regrouped."""
    sizes = [size if x.is_fixed(axis) else None for axis, size in enumerate(x.shape)]
    kept = d.rng.randint(0, x.rank)
    head = [0 if size is None or d.chance(0.5) else size for size in sizes[:kept]]
    rest, tail = math.prod(size for size in sizes[kept:] if size is not None), []
    for _ in range(d.rng.randint(0, 2)):
        tail.append(d.rng.choice([factor for factor in range(1, 7) if rest % factor == 0]))
        rest //= tail[-1]
    tail.insert(d.rng.randint(0, len(tail)), -1 if None in sizes[kept:] or d.chance(0.3) else rest)
    return head + tail


def reshape_once(d, x):
    ones = [d.signed(axis, x.rank) for axis, size in enumerate(x.shape) if size == 1]
    match d.rng.randrange(7):
        case 0:
            return d.Flatten(x, axis=d.nearly(d.rng.randint(0, x.rank), None, -1 if d.opset >= 11 else 0))
        case 1 | 2 if ones:
            return d.Squeeze(x, axes=d.nearly(d.rng.sample(ones, d.rng.randint(1, len(ones))), None))
        case 3 | 1:
            rank = x.rank + d.rng.randint(1, 2)
            return d.Unsqueeze(x, axes=[d.signed(axis, rank) for axis in d.rng.sample(range(rank), rank - x.rank)])
    return d.Reshape(x, _target(d, x), allowzero=d.nearly(None, 1))


@pattern(4)
def reshapes(d):
    x = d.pick(ranks=range(5))
    for _ in range(d.rng.randint(1, 3)):
        x = reshape_once(d, x)
        if d.chance(0.15):
            x = d.Abs(x)


@pattern()
def there_and_back(d):
    """As exporters wrap an operator that wants fewer or more axes."""
    x = d.pick(ranks=(3, 4), fixed=[-1, -2])
    if d.chance(0.3):
        vague = d.Squeeze(x) if d.chance(0.5) else x
        d.Squeeze(d.Unsqueeze(vague, axes=[1]), axes=[d.nearly(1, 0)])
        return
    stack = d.Transpose(d.Reshape(x, [-1, *x.shape[-2:]]), perm=d.nearly([0, 2, 1], [1, 0, 2]))
    leading = sliced(d, d.Shape(x), [0], [x.rank - 2], [0])
    d.Reshape(stack, d.Concat(leading, d.nearly(x.shape[:-3:-1], x.shape[-2:]), axis=0))


def sliced(d, x, starts, ends, axes, steps=None):
    dtype = d.nearly(np.int64, np.int32) if d.opset >= 10 else np.int64
    limit = np.iinfo(dtype).max
    operands = {"starts": starts, "ends": ends, "axes": axes, "steps": steps}
    return d.Slice(x, **{k: v and np.clip(v, -limit, limit).astype(dtype) for k, v in operands.items()})


@pattern(3)
def slices(d):
    x = d.pick(ranks=_SOME_AXES)
    axes = d.axes(x.rank)
    for _ in range(d.rng.randint(1, 3)):
        axes = axes if d.chance(0.6) else d.axes(x.rank)
        steps = [d.one_of(1, 1, 2, 3, -1, -2) for _ in axes] if d.opset >= 10 and d.chance(0.4) else None
        starts = [d.one_of(0, 0, 0, 1, 1, 2, -1, -2, -9, 9) for _ in axes]
        ends = [d.one_of(END, END, END, 1, 2, 3, 4, 9, -1, -2, 0, -END) for _ in axes]
        for index, step in enumerate(steps or ()):
            if step < 0 and d.chance(0.7):
                starts[index], ends[index] = d.one_of(-1, -2, END), d.one_of(-END, -END, 0)
        x = sliced(d, x, starts, ends, d.nearly(axes, None), steps)


@pattern()
def covering_slices(d):
    x = d.pick(ranks=_SOME_AXES)
    axis = d.axis(x.rank)
    seam = d.rng.randint(0, x.shape[axis])
    parts = [sliced(d, x, [0], [seam], [axis]), sliced(d, x, [d.nearly(seam, seam + 1)], [END], [axis])]
    if d.chance(0.3):
        d.Concat(*d.nearly(parts, parts[::-1]), axis=axis)


@pattern()
def one_position(d):
    x = d.pick(ranks=_SOME_AXES)
    axis, start = d.axis(x.rank), d.one_of(0, 1, -1, -2)
    d.Squeeze(sliced(d, x, [start], [start + 1 or END], [axis]), axes=[axis])


def split(d, x, axis, sizes):
    if sizes and d.chance(0.7):
        return d.node("Split", x, axis=axis, split=sizes, outputs=len(sizes))
    count = len(sizes) or 2
    return d.node("Split", x, axis=axis, num_outputs=count if d.opset >= 18 else None, outputs=count)


@pattern(3)
def joins(d):
    x = d.pick(ranks=_SOME_AXES)
    axis = d.axis(x.rank)

    def part():
        if d.chance(0.5):
            return d.pick(x.dtype.name, x.rank, where=lambda y: y.shape == x.shape)
        shape = list(x.shape)
        shape[axis] = d.one_of(0, 1, 2, "M")
        return d.fresh(x.dtype, shape) if d.chance(0.5) else sliced(d, x, [d.one_of(0, 1, END)], [END], [axis])

    parts = d.rng.sample([x, part(), part()], d.nearly(d.one_of(2, 3), 1))
    joined, sizes = d.Concat(*parts, axis=axis), [y.shape[axis] for y in parts]
    match d.rng.randrange(5):
        case 0:
            d.Concat(*d.rng.sample([joined, d.nearly(x, joined)], 2), axis=d.nearly(axis, 0))
        case 1:
            split(d, joined, axis, d.nearly(sizes, sizes[::-1]))
        case 2:
            start = d.one_of(0, sizes[0], -sizes[-1])
            sliced(d, joined, [start], [d.one_of(sizes[0], sum(sizes[:2]), END)], [axis])


@pattern()
def splits(d):
    x = d.pick(ranks=_SOME_AXES)
    axis = d.axis(x.rank)
    seam = d.rng.randint(0, x.shape[axis])
    parts = split(d, x, axis, d.one_of([seam, x.shape[axis] - seam], [], [x.shape[axis]]))
    if d.chance(0.5):
        d.Concat(*d.nearly(parts, parts[::-1]), axis=d.nearly(axis, 0))


@pattern(2)
def gathers(d):
    x = d.pick(ranks=_SOME_AXES)
    axis = d.axis(x.rank)
    need(size := x.shape[axis])
    if d.chance(0.2):
        rows = d.Abs(d.Sign(d.pick("int64", (1, 2))))
        d.GatherND(x, d.Unsqueeze(rows, axes=[d.nearly(rows.rank, 0)]))
        return
    indices = d.noise(d.one_of((), (), (1,), (2,), (2, 1), (0,)), "int64") % size
    indices = d.nearly(indices - size * (d.opset >= 11 and d.chance(0.3)), np.arange(size))
    y = d.Gather(x, np.asarray(indices, d.one_of("int64", "int32")), axis=axis)
    if d.chance(0.5):
        reshape_once(d, y)


def padded(d, x, pads, mode=None, value=None):
    if d.opset < 11:
        return d.Pad(x, pads=pads, mode=mode, value=value)
    return d.Pad(x, pads, None if value is None else np.array(value).astype(x.dtype), mode=mode)


@pattern()
def pads(d):
    x = d.pick(ranks=_SOME_AXES)
    mode = d.nearly(None, "reflect", "edge", "wrap" if d.opset >= 19 else "constant")
    if d.opset >= 18 and d.chance(0.4):
        axes = d.axes(x.rank)
        d.Pad(x, [d.one_of(0, 1, 2) for _ in axes * 2], axes=axes, mode=mode)
    else:
        padded(d, x, [d.one_of(0, 0, 0, 0, 1, 2, -1) for _ in range(2 * x.rank)], mode, d.maybe(0.0, 2.0))


@pattern(2)
def repeats(d):
    x = d.pick(ANY_TYPE, range(4))
    for _ in range(d.rng.randint(1, 2)):
        if d.chance(0.25):
            x = d.Tile(x, [d.one_of(1, 1, 2, 0) for _ in x.shape])
        else:
            shape = [d.one_of(1, 2, 3) if size == 1 else d.one_of(1, size) for size in (1, *x.shape)]
            x = d.Expand(x, shape[d.rng.randint(0, x.rank) :])
    if d.chance(0.5):
        d.either_way(d.one_of("Add", "Mul", "Max"), x, d.partner(x))
