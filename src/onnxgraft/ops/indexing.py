"""Operators that pick elements, and those that tell a tensor's sizes."""

from typing import Any, NamedTuple

import numpy as np

from onnxgraft.ir import Array, Dim, Impossible, Node, Shape, Unknown, well_formed
from onnxgraft.ir import dim as dims
from onnxgraft.ops.elementwise import like_first_input
from onnxgraft.ops.facts import Facts
from onnxgraft.ops.layout import fixed, is_nonempty
from onnxgraft.ops.patterns import SMALL
from onnxgraft.ops.registry import Sizes, axes_in, axis_in, kernel, mover, shape, symbolic
from onnxgraft.ops.traits import EVERY, Kind, Product, Trait, declare, product

shape("ScatterND", "ScatterElements", "Scatter", "Trilu", "CumSum", "ReverseSequence")(like_first_input)

declare(Trait.PICKED, "Compress Gather GatherElements GatherND ReverseSequence Slice")
declare(Trait.MOVED, "Trilu")
declare(Trait.MOVED, "Scatter ScatterElements ScatterND", slice(0, 3, 2))
declare(
    Trait.ACCUMULATES, "ScatterElements ScatterND", slice(2, 3), when=lambda node: node["reduction"] in ("add", "mul")
)
declare(Trait.STEP, "NonZero OneHot", EVERY)


# TensorFlow's exporter writes this for the end of an axis.
_MEANS_THE_END = 10**9


def _told(node: Node) -> Shape:
    return node.inputs[0].dims[node["start"] : node["end"]]


@shape("Shape")
def shape_shape(node: Node, facts: Facts) -> Sizes:
    return (None,) if node.inputs[0].shape is None else (len(_told(node)),)


@symbolic("Shape")
def shape_of(node: Node, _: Array | None) -> Array:
    return np.array(_told(node), object)


@shape("Size")
def size_shape(node: Node, facts: Facts) -> Shape:
    return ()


@symbolic("Size")
def size_of(node: Node, _: Array | None) -> Dim:
    return dims.product(node.inputs[0].dims)


@shape("Gather")
def gather_shape(node: Node, facts: Facts) -> Shape:
    data, indices = node.inputs
    axis = axis_in(node["axis"], data.rank)
    if isinstance(size := data.dims[axis], int) and indices.const and indices.const.size <= SMALL:
        places = indices.numpy()
        if places.size and is_nonempty(data.dims) and not -size <= places.min() <= places.max() < size:
            raise Impossible(f"an index is beyond the size {size}")
    return data.dims[:axis] + indices.dims + data.dims[axis + 1 :]


@product("Gather", multiplies=False)
def lookup(node: Node, place: int, sizes: tuple[int, ...]) -> Product | None:
    return (
        Product(Kind.LOOKUP, 1, 0, sizes, (0,)) if (place, len(sizes)) == (0, 2) and node["axis"] in (0, -2) else None
    )


@mover("Gather")
def gather(node: Node, data: Array, indices: Array) -> Any:
    if indices.dtype == object:
        fixed(tuple(indices.flat))
    places, size = indices.astype(np.int64), data.shape[axis_in(node["axis"], data.ndim)]
    well_formed(size and ((-size <= places) & (places < size)).all(), "an index is out of range")
    return np.take(data, places, node["axis"])


@shape("GatherElements")
def gather_elements_shape(node: Node, facts: Facts) -> Shape:
    return node.inputs[1].dims


@shape("GatherND")
def gather_nd_shape(node: Node, facts: Facts) -> Shape:
    data, indices = node.inputs
    well_formed(indices.rank > 0, "its indices have no coordinates")
    if not isinstance(depth := indices.dims[-1], int):
        raise Unknown("the rank depends on the indices")
    return indices.dims[:-1] + data.dims[(node["batch_dims"] or 0) + depth :]


@kernel("NonZero")
def non_zero(node: Node, x: Array) -> Any:
    return np.array(np.nonzero(x), np.int64) if x.ndim and x.dtype.kind in "biuf" else NotImplemented


@shape("NonZero")
def nonzero_shape(node: Node, facts: Facts) -> Sizes:
    return node.inputs[0].rank or None, None  # runtimes differ on scalars


class Window(NamedTuple):
    """What a Slice takes along one axis."""

    start: Dim
    end: Dim
    step: int = 1

    def clamped(self, size: Dim) -> "Window":
        """With both ends counted from the front and moved into the axis."""
        if self.step > 0:
            return Window(_place(self.start, size, 0, size), _place(self.end, size, 0, size), self.step)
        if dims.high(self.end) >= dims.LARGEST_SIZE and isinstance(self.end, int):
            raise Unknown("ONNX Runtime alone reads this as the start of the axis")
        return Window(_place(self.start, size, 0, size - 1), _place(self.end, size, -1, size - 1), self.step)

    def length(self, size: Dim) -> Dim:
        if self.step < 0 and self.start == -1 and dims.at_most(self.end, -dims.LARGEST_SIZE):
            return (size - self.step - 1) // -self.step
        start, end, step = self.clamped(size)
        span = dims.maximum(end - start if step > 0 else start - end, 0)
        return (span + abs(step) - 1) // abs(step)


def _place(index: Dim, size: Dim, first: Dim, last: Dim) -> Dim:
    if isinstance(index, int) and abs(index) >= (dims.LARGEST_SIZE if isinstance(size, int) else _MEANS_THE_END):
        return last if index > 0 else first
    if dims.low(index) >= 0:
        return dims.minimum(index, last)
    if dims.high(index) < 0:
        return dims.minimum(dims.maximum(index + size, first), last) if last != size else dims.maximum(index + size, 0)
    raise Unknown("the index may count from either end")


def windows(node: Node) -> dict[int, Window]:
    """A Slice's window on each axis that it names."""
    starts, ends = node.operand("starts") or (), node.operand("ends") or ()
    axes = axes_in(node.ints("axes") or range(len(starts)), node.inputs[0].rank)
    steps = node.ints("steps") or (1,) * len(starts)
    well_formed(len(starts) == len(ends) == len(axes) == len(steps) and 0 not in steps, "its bounds do not fit")
    return {axis: Window(*window) for axis, *window in zip(axes, starts, ends, steps, strict=True)}


@shape("Slice")
def slice_shape(node: Node, facts: Facts) -> Sizes:
    sizes: list[Dim | None] = list(node.inputs[0].dims)
    try:
        cuts = windows(node)
    except Unknown:
        return (None,) * len(sizes)
    for axis, window in cuts.items():
        size = node.inputs[0].dims[axis]
        try:
            sizes[axis] = window.length(size)
        except Unknown:
            sizes[axis] = facts.symbol((window, size))
    return tuple(sizes)


@mover("Slice")
def take_slice(node: Node, x: Array, *_: Array | None) -> Array:
    index = [slice(None)] * x.ndim
    for axis, window in windows(node).items():
        start, end, step = window.clamped(x.shape[axis])
        start, end = fixed((start, end))
        index[axis] = slice(start, None if end == -1 else end, step)
    return x[tuple(index)]
