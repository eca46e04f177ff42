"""Taking parts of a tensor."""

import contextlib
import itertools
from collections.abc import Mapping

import numpy as np

from onnxgraft.ir import Impossible, Node, Unknown, Value
from onnxgraft.ir import dim as dims
from onnxgraft.ops.indexing import Window, windows
from onnxgraft.ops.layout import RESHAPES
from onnxgraft.ops.registry import axis_in
from onnxgraft.rewrite import RuleBuilder, simplification

_END = 2**63 - 1
# Each Slice looks at the others, which takes quadratic time.
_MOST_READERS = 128


def sliced(op: RuleBuilder, x: Value, cuts: Mapping[int, Window]) -> Value:
    if not cuts:
        return x
    starts, ends, steps = zip(*cuts.values(), strict=True)
    if op.opset >= 10:
        starts, ends = op.sizes(starts), op.sizes(ends)  # type: ignore[assignment]
    return op.Slice(x, starts=starts, ends=ends, axes=list(cuts), steps=steps if set(steps) != {1} else None)


def _within(outer: Window, inner: Window) -> Window:
    """The window that takes `outer` of what `inner` took, for any size of the axis."""
    start, end, first, last = inner.start, inner.end, outer.start, outer.end
    if not (isinstance(start, int) and isinstance(end, int) and isinstance(first, int) and isinstance(last, int)):
        raise Unknown("the windows are not constant")
    if inner.step != 1 or outer.step < 0 or min(start, first) < 0:
        raise Unknown("a start is counted from the back")
    if last >= dims.LARGEST_SIZE:
        stop = end
    elif last < 0 and (end < 0 or end >= dims.LARGEST_SIZE):
        stop = max(last + min(end, 0), -_END)
    elif min(last, end) >= 0:
        stop = min(end, start + last)
    else:
        raise Unknown("which end comes first depends on the size")
    return Window(min(start + first, _END), stop, outer.step)


@simplification("Slice")
def compose_slices(op: RuleBuilder, node: Node) -> Value | None:
    """A part of a part is a part."""
    inner = node.inputs[0]
    if inner.op != "Slice" or not inner.has_one_reader:
        return None
    x, cuts = inner.operands[0], windows(inner.node)
    for axis, window in windows(node).items():
        if axis in cuts and isinstance(size := x.dims[axis], int) and min(window.step, cuts[axis].step) > 0:
            cuts[axis] = _within(window.clamped(inner.dims[axis]), cuts[axis].clamped(size))
        else:
            cuts[axis] = _within(window, cuts[axis]) if axis in cuts else window
    return sliced(op, x, cuts)


def _range_of(node: Node) -> tuple[int, int, int]:
    """The axis, start and end of a plain Slice along one axis of fixed size."""
    x = node.inputs[0]
    cuts = [(axis, w) for axis, w in windows(node).items() if w.step != 1 or w.length(x.dims[axis]) != x.dims[axis]]
    if len(cuts) == 1 and isinstance(size := x.dims[cuts[0][0]], int):
        start, end, step = cuts[0][1].clamped(size)
        if step == 1 and isinstance(start, int) and isinstance(end, int) and start < end:
            return cuts[0][0], start, end
    raise Unknown("it is no plain range")


def _has_constant_bounds(part: Node) -> bool:
    return all(value.const and value.const.dtype.is_integer for value in part.inputs[1:])


def _joins_its_reader(part: Node, bounds: tuple[int, int]) -> bool:
    """Whether another rule makes one node of this Slice and the next, which saves more."""
    reader = part.output.readers[0].op if part.output.has_one_reader else ""
    return reader == "Slice" or (reader == "Squeeze" and bounds[1] == bounds[0] + 1)


@simplification("Slice")
def slices_into_split(op: RuleBuilder, node: Node) -> dict[Value, Value] | None:
    """Slices that together cover an axis once are one Split."""
    x = node.inputs[0]
    axis, start, end = _range_of(node)
    if start != 0 or x.const or x.reader_count > _MOST_READERS:
        return None
    parts: dict[int, tuple[int, Node]] = {}
    for reader in x.readers:
        if reader.output.op == "Slice" and reader.graph is node.graph and _has_constant_bounds(reader):
            with contextlib.suppress(Unknown, Impossible):
                other_axis, first, last = _range_of(reader)
                if other_axis == axis:
                    parts.setdefault(first, (last, reader))
    cover, ends = [node], [0, end]
    while ends[-1] in parts:
        cover.append(parts[ends[-1]][1])
        ends.append(parts[ends[-1]][0])
    if ends[-1] != x.dims[axis] or len(cover) < 2 or all(map(_joins_its_reader, cover, itertools.pairwise(ends))):
        return None
    split = op.node("Split", x, axis=axis, split=[b - a for a, b in itertools.pairwise(ends)], outputs=len(cover))
    return {part.output: value for part, value in zip(cover, split.outputs, strict=True)}


@simplification(*RESHAPES)
def squeezed_slice_into_gather(op: RuleBuilder, node: Node) -> Value | None:
    """Taking one position of an axis and dropping the axis is a Gather."""
    part = node.inputs[0]
    if part.op != "Slice" or not part.has_one_reader:
        return None
    x, (axis, start, end) = part.operands[0], _range_of(part.node)
    if end == start + 1 and node.output.dims == x.dims[:axis] + x.dims[axis + 1 :]:
        return op.Gather(x, np.int64(start), axis=axis)
    return None


@simplification("Gather")
def drop_whole_gather(op: RuleBuilder, node: Node) -> Value | None:
    """Gathering every position in order."""
    data, indices = node.inputs
    size = data.dims[axis_in(node["axis"], data.rank)]
    if indices.shape == (size,) and indices.const and np.array_equal(indices.numpy(), np.arange(indices.const.size)):
        return data
    return None


@simplification("GatherND")
def gather_rows(op: RuleBuilder, node: Node) -> Value | None:
    """A GatherND whose indices have one coordinate is a Gather."""
    match node.inputs:
        case [data, Value("Unsqueeze", [rows, *_]) as indices] if not node["batch_dims"]:
            return op.Gather(data, rows) if indices.dims == (*rows.dims, 1) else None
    return None
