"""Operators that pick or move elements."""

import itertools
from collections.abc import Sequence

import numpy as np

from onnxgraft.ir import Array, DType, Node, Shape, Unknown, Value
from onnxgraft.ir import dim as dims
from onnxgraft.lowerings.lowering import cast_like, counting, cut, in_shape, lowering, require, require_opset, widened
from onnxgraft.ops import Builder
from onnxgraft.ops.layout import fixed, split_sizes
from onnxgraft.ops.registry import axis_in
from onnxgraft.rewrite import RuleBuilder

_REDUCTIONS = {"add": "Add", "mul": "Mul", "max": "Max", "min": "Min"}
_MOST_RUNS = 16


@lowering("Split")
def split(op: RuleBuilder, node: Node) -> Sequence[Value]:
    x, axis, parts = node.inputs[0], node["axis"], []
    for start, end in itertools.pairwise([0, *itertools.accumulate(split_sizes(node))]):
        if isinstance(start, int) and isinstance(end, int):
            parts.append(cut(op, x, axis, start, end))
        else:
            require_opset(op, 10)
            parts.append(op.Slice(x, op.sizes((start,)), op.sizes((end,)), [axis]))
    return parts


@lowering("DepthToSpace")
def depth_to_space(op: RuleBuilder, node: Node) -> Value:
    (batch, depth, height, width), side = node.inputs[0].dims, node["blocksize"]
    channels = depth // side**2
    if node["mode"] == "CRD":
        blocks, perm = (channels, side, side), (0, 1, 4, 2, 5, 3)
    else:
        blocks, perm = (side, side, channels), (0, 3, 4, 1, 5, 2)
    moved = op.Transpose(in_shape(op, node.inputs[0], (batch, *blocks, height, width)), perm=perm)
    return in_shape(op, moved, (batch, channels, height * side, width * side))


@lowering("SpaceToDepth")
def space_to_depth(op: RuleBuilder, node: Node) -> Value:
    (batch, channels, height, width), side = node.inputs[0].dims, node["blocksize"]
    blocks = in_shape(op, node.inputs[0], (batch, channels, height // side, side, width // side, side))
    moved = op.Transpose(blocks, perm=(0, 1, 3, 5, 2, 4) if node["mode"] == "CRD" else (0, 3, 5, 1, 2, 4))
    return in_shape(op, moved, (batch, channels * side**2, height // side, width // side))


@lowering("Trilu")
def trilu(op: RuleBuilder, node: Node) -> Value:
    x, k = node.inputs[0], node.input("k")
    rows, columns = op.Unsqueeze(counting(op, x, -2), axes=[1]), counting(op, x, -1)
    outside = (op.Less if node["upper"] else op.Greater)(op.Sub(columns, rows), k or 0)  # k + rows could overflow
    return (
        op.And(op.Not(outside), x) if x.dtype == DType.BOOL else cast_like(op, op.Where(outside, 0, widened(op, x)), x)
    )


def from_the_front(op: Builder, indices: Value, sizes: Value | int | Sequence[int]) -> Value:
    """The indices, with the negative ones counted from the front."""
    return op.Where(op.Less(indices, 0), op.Add(indices, sizes), indices)


@lowering("OneHot", since=11)
def one_hot(op: RuleBuilder, node: Node) -> Value:
    indices, depth = (op.Cast(value, to=int(DType.INT64)) for value in node.inputs[:2])
    axis, depth = axis_in(node["axis"], indices.rank + 1), in_shape(op, depth, ())
    classes = op.Reshape(op.Range(0, depth, 1), [-1] + [1] * (indices.rank - axis))
    hot = op.Equal(op.Unsqueeze(from_the_front(op, indices, depth), axes=[axis]), classes)
    return op.Gather(node.inputs[2], op.Cast(hot, to=int(DType.INT32)))


@lowering("GatherND")
def gather_nd(op: RuleBuilder, node: Node) -> Value:
    """The indexed axes are merged into one."""
    data, indices = node.inputs
    first, (depth,) = node["batch_dims"] or 0, fixed(indices.dims[-1:])
    sizes = data.dims[first : first + depth]
    strides = tuple(dims.product(sizes[axis + 1 :]) for axis in range(depth))
    steps = op.Mul(from_the_front(op, indices, op.sizes(sizes)), op.sizes(strides))
    rows = op.Gather(steps, 0, axis=-1)  # ReduceSum would add in floating point
    for axis in range(1, depth):
        rows = op.Add(rows, op.Gather(steps, axis, axis=-1))
    for axis in range(first):
        starts = op.Mul(counting(op, data, axis), op.sizes((dims.product(data.dims[axis + 1 : first + depth]),)))
        rows = op.Add(
            rows, op.Unsqueeze(starts, axes=list(range(1, rows.rank - axis))) if rows.rank > axis + 1 else starts
        )
    return op.Gather(in_shape(op, data, (dims.product(data.dims[: first + depth]), *data.dims[first + depth :])), rows)


@lowering("ScatterND")
def scatter_nd(op: RuleBuilder, node: Node) -> Value:
    """The indexed axes are merged into one, whose rows come from the data or from the updates."""
    data, indices, updates = node.inputs
    require(indices.const, "its indices are not constant")
    places, reduction = indices.numpy(), node["reduction"] or "none"
    if not places.size:
        require(places.shape[-1], "its indices name no axis")
        return data
    depth = places.shape[-1]
    sizes, rest = data.dims[:depth], data.dims[depth:]
    rows, count = _rows(places, sizes), dims.product(sizes)
    require(len(np.unique(rows)) == len(rows), "it writes to one place twice")
    old, new = in_shape(op, data, (count, *rest)), in_shape(op, updates, (len(rows), *rest))
    if reduction != "none":
        require(reduction in _REDUCTIONS, f"we do not support its reduction {reduction!r}")
        new = op.node(_REDUCTIONS[reduction], op.Gather(old, rows), new).output
    if np.count_nonzero(np.diff(rows) != 1) < _MOST_RUNS:
        return in_shape(op, _spliced(op, old, new, rows), data.dims)
    if not isinstance(count, int):
        raise Unknown("it writes to many places of an open axis")
    sources = np.arange(count)
    sources[rows] = count + np.arange(len(rows))
    return in_shape(op, op.Gather(op.Concat(old, new, axis=0), sources), data.dims)


def _rows(places: Array, sizes: Shape) -> Array:
    """Where the first axis is open, negative places stay negative."""
    first, *others = places.reshape(-1, len(sizes)).T
    longest = dims.high(sizes[0])
    require(-longest <= first.min() and first.max() < longest, "an index is out of range")
    is_open = not isinstance(sizes[0], int) and (first.min() >= 0 or first.max() < 0)
    rows: Array = first if is_open else first % fixed(sizes[:1])[0]
    for place, size in zip(others, fixed(sizes[1:]), strict=True):
        require(-size <= place.min() and place.max() < size, "an index is out of range")
        rows = rows * size + place % size
    return rows


def _spliced(op: RuleBuilder, old: Value, new: Value, rows: Array) -> Value:
    """Each run of rows, between what is kept of the old ones."""
    breaks = [0, *(np.flatnonzero(np.diff(rows) != 1) + 1).tolist(), len(rows)]
    runs = sorted((int(rows[start]), start, end) for start, end in itertools.pairwise(breaks))
    parts, reached = [], 0
    for row, start, end in runs:
        parts += [cut(op, old, 0, reached, row), cut(op, new, 0, start, end)]
        reached = row + end - start
    if reached:  # or it has counted up to the end
        parts.append(cut(op, old, 0, reached, dims.LARGEST_SIZE))
    return op.Concat(*parts, axis=0)
