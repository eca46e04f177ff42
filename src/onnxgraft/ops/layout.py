"""Operators that rearrange, repeat or join whole tensors."""

import itertools
import math
from typing import Any

import numpy as np

from onnxgraft.ir import Array, Dim, Impossible, Node, Shape, Unknown, Value, well_formed
from onnxgraft.ir import dim as dims
from onnxgraft.ops.elementwise import broadcast_shapes
from onnxgraft.ops.facts import Facts
from onnxgraft.ops.registry import Sizes, axes_in, axis_in, kernel, mover, shape, single
from onnxgraft.ops.traits import EVERY, Trait, declare

RESHAPES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")

declare(Trait.PICKED, [*RESHAPES, "Transpose", "Split", "Expand", "Tile", "DepthToSpace", "SpaceToDepth"])
declare(Trait.MOVED, "CenterCropPad ConcatFromSequence SequenceAt SequenceErase SplitToSequence OptionalGetElement")
declare(Trait.MOVED, "Concat Optional SequenceConstruct", EVERY)
declare(Trait.MOVED, "SequenceInsert", slice(2))
declare(Trait.MOVED, "Pad", slice(0, 3, 2))


def fixed(shape: Shape) -> tuple[int, ...]:
    sizes = tuple([size for size in shape if isinstance(size, int)])
    if len(sizes) < len(shape):
        raise Unknown(f"the shape {shape} is not fixed")
    return sizes


def fixed_shape(value: Value) -> tuple[int, ...]:
    return fixed(value.dims)


def only_element(value: Value) -> Dim:
    elements = value.elements()
    well_formed(len(elements) == 1, f"{value.name!r} is not one number")
    return elements[0]


def is_nonempty(shape: Shape) -> bool:
    return all(dims.low(size) > 0 for size in shape)


@mover(*RESHAPES)
def reshape(node: Node, x: Array, *_: Array) -> Array:
    sizes = fixed_shape(node.output)
    well_formed(math.prod(sizes) == x.size, "the sizes do not give the number of elements")
    return x.reshape(sizes)


@shape("Reshape")
def reshape_shape(node: Node, facts: Facts) -> Sizes:
    well_formed(node.version >= 5, "the oldest form has no target among its inputs")
    source, target = node.inputs[0].shape, node.inputs[1].elements()
    sizes = [_requested(node, target, axis, facts) for axis in range(len(target))]
    known = [size for size in sizes if size is not None]
    well_formed(target.count(-1) <= 1, "only one size can be left open")
    if refuses_empty(node):
        for size in known:
            facts.at_least(size, 1)
    if source is None or len(known) < len(sizes) - 1:
        return tuple(sizes)
    if len(known) == len(sizes):
        facts.equal(dims.product(source), dims.product(known))
    elif 0 in known:
        well_formed(not refuses_empty(node), "no size can be left open beside a 0")
    elif is_nonempty(tuple(known)) or refuses_empty(node):
        total, part = dims.product(source), dims.product(known)
        if isinstance(total, int) and isinstance(part, int) and total % part:
            raise Impossible(f"{total} elements do not divide by {part}")
        sizes[sizes.index(None)] = total // part
    elif -1 in target:
        sizes[sizes.index(None)] = dims.divide_exactly(dims.product(source), dims.product(known))
    return tuple(sizes)


def refuses_empty(reshape: Node) -> bool:
    """Whether it fails where a size beside its -1 is 0. With `allowzero`, ONNX Runtime lets that pass."""
    return -1 in reshape.inputs[1].elements() and not reshape["allowzero"]


def _requested(node: Node, target: Shape, axis: int, facts: Facts) -> Dim | None:
    """The size that one element of the target asks for: a 0 copies the input's, even a computed one."""
    source, size = node.inputs[0].shape, target[axis]
    if dims.low(size) < 0:
        return None
    if dims.low(size) > 0 or node["allowzero"]:
        return size
    if source is None:
        return None
    if size == 0:
        well_formed(axis < len(source), "a 0 copies a size that the input lacks")
        return source[axis]
    if axis >= len(source):
        facts.at_least(size, 1)
        return size
    if vanishes_with(source[axis], size):
        return size
    if is_nonempty(target[:axis] + target[axis + 1 :]) and vanishes_with(dims.product(source), size):
        return size  # at 0 the input is empty, and copying another size than 0 would fail
    return dims.nonzero_or(size, source[axis])


def vanishes_with(size: Dim, cause: Dim) -> bool:
    """Whether `size` is 0 whenever `cause` is."""
    if dims.divide_exactly(size, cause) is not None:
        return True
    if len(dims.terms_of(cause)) > 1:
        return False
    return all(atom.low > 0 or _zeroed_by(size, atom) for atom in dims.atoms(cause))


def _zeroed_by(size: Dim, cause: dims.Atom) -> bool:
    parts = set(cause.args) if cause.kind == "broadcast" else {dims.from_atom(cause)}
    for atom in dims.atoms(size):
        if atom is cause or (atom.kind == "broadcast" and parts <= set(atom.args)):
            size = dims.substitute(size, atom, 0)
    return size == 0


@shape("Flatten")
def flatten_shape(node: Node, facts: Facts) -> Shape:
    sizes = node.inputs[0].dims
    return dims.product(sizes[: node["axis"]]), dims.product(sizes[node["axis"] :])


@shape("Squeeze")
def squeeze_shape(node: Node, facts: Facts) -> Shape:
    sizes, axes = node.inputs[0].dims, node.ints("axes")
    if not axes:
        if axes is not None or not all(size == 1 or dims.differ(size, 1) for size in sizes):
            raise Unknown("the rank depends on which sizes are 1")
        return tuple(size for size in sizes if size != 1)
    gone = axes_in(axes, len(sizes))
    for axis in gone:
        facts.equal(sizes[axis], 1)
    return tuple(size for axis, size in enumerate(sizes) if axis not in gone)


@shape("Unsqueeze")
def unsqueeze_shape(node: Node, facts: Facts) -> Shape:
    sizes, axes = list(node.inputs[0].dims), node.ints("axes") or ()
    for axis in sorted(axes_in(axes, len(sizes) + len(axes))):
        sizes.insert(axis, 1)
    return tuple(sizes)


def permutation(transpose: Node) -> tuple[int, ...]:
    perm: tuple[int, ...] = transpose["perm"] or tuple(reversed(range(transpose.inputs[0].rank)))
    source = transpose.inputs[0].shape
    well_formed(
        sorted(perm) == list(range(len(perm if source is None else source))), "it is no permutation of the axes"
    )
    return perm


@shape("Transpose")
def transpose_shape(node: Node, facts: Facts) -> Sizes:
    sizes = node.inputs[0].shape
    return tuple([None if sizes is None else sizes[axis] for axis in permutation(node)])


@mover("Transpose")
def transpose(node: Node, x: Array) -> Array:
    return x.transpose(permutation(node))


@shape("Concat")
def concat_shape(node: Node, facts: Facts) -> Sizes:
    well_formed(node.version >= 4, "the oldest form has another default")
    shapes = [value.dims for value in node.inputs]
    well_formed(len(set(map(len, shapes))) == 1, "its parts differ in rank")
    axis = axis_in(node["axis"], len(shapes[0]))
    # ONNX Runtime ignores the other sizes of empty operands, and people rely on it for empty caches.
    full = [sizes for sizes in shapes if is_nonempty(sizes)]
    result: list[Dim | None] = []
    for index, column in enumerate(zip(*shapes, strict=True)):
        if index == axis:
            result.append(dims.total(column))
        elif full:
            result.append(min((facts.equal(full[0][index], sizes[index]) for sizes in full), key=dims.weight))
        elif len(set(column)) == 1:
            result.append(column[0])
        else:
            result.append(None)
    return tuple(result)


@mover("Concat")
def concat(node: Node, *parts: Array) -> Array:
    axis = axis_in(node["axis"], parts[0].ndim)
    well_formed(len({x.shape[:axis] + x.shape[axis + 1 :] for x in parts}) == 1, "an empty part does not fit")
    return np.concatenate(parts, axis)


def split_sizes(node: Node) -> Shape:
    well_formed(node.version >= 2, "the oldest form has no default axis")
    if sizes := node.operand("split"):
        well_formed(len(sizes) == len(node.outputs) and min(map(dims.high, sizes)) >= 0, "its sizes do not fit")
        return sizes
    count, total = len(node.outputs), node.inputs[0].dims[axis_in(node["axis"], node.inputs[0].rank)]
    each = (total + count - 1) // count if node["num_outputs"] else total // count
    return (each,) * (count - 1) + (total - each * (count - 1) if node["num_outputs"] else each,)


@shape("Split")
def split_shapes(node: Node, facts: Facts) -> list[Sizes]:
    sizes, parts = node.inputs[0].dims, split_sizes(node)
    axis = axis_in(node["axis"], len(sizes))
    facts.equal(dims.total(parts), sizes[axis])
    return [(*sizes[:axis], part, *sizes[axis + 1 :]) for part, _ in zip(parts, node.outputs, strict=True)]


@mover("Split")
def split(node: Node, x: Array, *_: Array) -> list[Array]:
    ends = itertools.accumulate(fixed_shape(value)[node["axis"]] for value in node.outputs[:-1])
    return np.split(x, list(ends), node["axis"])


@shape("Expand")
def expand_shape(node: Node, facts: Facts) -> Shape:
    target = node.inputs[1].elements()
    well_formed(min(map(dims.high, target), default=0) >= 0, "a size is negative")
    return broadcast_shapes(node.inputs[0].dims, target)


@mover("Expand")
def expand(node: Node, x: Array, _: Array) -> Array:
    return np.broadcast_to(x, fixed_shape(node.output))


@shape("Tile")
def tile_shape(node: Node, facts: Facts) -> Shape:
    well_formed(node.version >= 6, "the oldest form repeats one axis")
    sizes, repeats = node.inputs[0].dims, node.inputs[1].elements()
    well_formed(len(sizes) == len(repeats) and min(map(dims.high, repeats), default=0) >= 0, "its repeats do not fit")
    return tuple(a * b for a, b in zip(sizes, repeats, strict=True))


@mover("Tile")
def tile(node: Node, x: Array, _: Array) -> Array:
    return np.tile(x, fixed(node.inputs[1].elements()))


def pad_widths(node: Node) -> list[tuple[Dim, Dim]]:
    """What is added before and after, for every axis."""
    rank, pads = node.inputs[0].rank, node.operand("pads") or ()
    axes = axes_in(node.ints("axes") or range(rank), rank)
    well_formed(len(pads) == 2 * len(axes), "it needs two widths for each axis")
    widths = dict(zip(axes, zip(pads[: len(axes)], pads[len(axes) :], strict=True), strict=True))
    return [widths.get(axis, (0, 0)) for axis in range(rank)]


@shape("Pad")
def pad_shape(node: Node, facts: Facts) -> Shape:
    return tuple(size + sum(added) for size, added in zip(node.inputs[0].dims, pad_widths(node), strict=True))


@kernel("Pad")
def pad(node: Node, x: Array, *_: Array | None) -> Any:
    widths = np.array(pad_widths(node), np.int64).reshape(-1, 2)
    well_formed(x.ndim > 0, "it has no axis")
    if node["mode"] == "constant" and x.dtype != object:
        fill = single(node, "constant_value", 0)
        padded = np.pad(x, np.maximum(widths, 0), constant_values=np.array(fill, x.dtype))
        cuts = np.maximum(-widths, 0)
        return padded[tuple(slice(a, size - b) for (a, b), size in zip(cuts, padded.shape, strict=True))]
    if (widths < 0).any() or x.dtype == object:
        raise Unknown("runtimes differ on whether they crop first")
    well_formed(node["mode"] in ("edge", "reflect", "wrap") and x.size, "there is nothing to repeat in this mode")
    return np.pad(x, widths, node["mode"])
