"""Changes of shape that leave the elements in their order."""

import contextlib

import numpy as np

from onnxgraft.ir import Node, Shape, Unknown, Value
from onnxgraft.ir import dim as dims
from onnxgraft.ops.elementwise import UNARY
from onnxgraft.ops.layout import RESHAPES, fixed, is_nonempty, permutation, refuses_empty
from onnxgraft.ops.reductions import REDUCTIONS, reduced_axes
from onnxgraft.ops.registry import axis_in
from onnxgraft.rewrite import RuleBuilder, simplification


def is_reshape(value: Value) -> bool:
    """Also true of a Transpose that moves only axes of size 1, and of an Expand that only adds some."""
    if value.op in RESHAPES:
        return True
    if value.op not in ("Transpose", "Expand") or value.shape is None or value.operands[0].shape is None:
        return False
    source = value.operands[0].dims
    if value.op == "Expand":
        return value.dims == (1,) * (value.rank - len(source)) + source
    moved = [axis for axis in permutation(value.node) if source[axis] != 1]
    return moved == sorted(moved)


def _constant_target(source: Shape | None, shape: Shape, open_axis: int | None = None) -> list[int] | None:
    """Writes a shape with 0 for a size that stays, and -1 for the one that follows from the rest.

    -1 fails beside an empty axis, so it needs proof that there is none, or to have been there before.
    """
    target = []
    for axis, size in enumerate(shape):
        stays = source is not None and source[axis : axis + 1] == (size,)
        target.append(size if isinstance(size, int) and size > 0 else 0 if stays else -1)
    if -1 not in target:
        return target
    axis = target.index(-1)
    if target.count(-1) == 1 and (axis == open_axis or is_nonempty(shape[:axis] + shape[axis + 1 :])):
        return target
    return None


def _ones_between(short: Shape, long: Shape) -> list[int] | None:
    """The axes of size 1 by which one shape is longer than another."""
    axes, rest = [], list(short)
    for axis, size in enumerate(long):
        if rest[:1] == [size]:
            rest.pop(0)
        elif size == 1:
            axes.append(axis)
        else:
            return None
    return None if rest else axes


def reshaped(op: RuleBuilder, x: Value, shape: Shape, open_axis: int | None = None) -> Value:
    """`x` in another shape, by one node that needs no computed sizes."""
    if x.shape == shape:
        return x
    if (target := _constant_target(x.shape, shape, open_axis)) is not None:
        return op.Reshape(x, np.array(target, np.int64))
    if axes := _ones_between(x.dims, shape):
        return op.Unsqueeze(x, axes=axes)
    if axes := _ones_between(shape, x.dims):
        return op.Squeeze(x, axes=axes)
    for axis in range(x.rank + 1):
        if shape == (dims.product(x.dims[:axis]), dims.product(x.dims[axis:])) and op.opset >= 9:
            return op.Flatten(x, axis=axis)
    raise Unknown("the shape has to be computed")


def _open_axis(node: Node) -> int | None:
    return node.inputs[1].elements().index(-1) if node.op == "Reshape" and refuses_empty(node) else None


@simplification("Reshape")
def constant_reshape_target(op: RuleBuilder, node: Node) -> Value | None:
    """A computed target becomes a constant, with 0 and -1 for the sizes that vary."""
    x, target = node.inputs
    return None if target.const else reshaped(op, x, node.output.dims, _open_axis(node))


@simplification(*RESHAPES, "Transpose", "Expand")
def compose_reshapes(op: RuleBuilder, node: Node) -> Value | None:
    """Only the last of several changes of shape matters."""
    if not is_reshape(node.inputs[0]) or not is_reshape(node.output):
        return None
    x = node.inputs[0].operands[0]
    with contextlib.suppress(Unknown):
        return reshaped(op, x, node.output.dims, _open_axis(node))
    # A 0 in the target would copy a size of the shape between.
    if node.op == "Reshape" and (node["allowzero"] or all(dims.differ(size, 0) for size in node.inputs[1].elements())):
        return op.like(node, x, node.inputs[1]).output
    return None


@simplification("Squeeze")
def squeeze_unsqueezed(op: RuleBuilder, node: Node) -> Value | None:
    """Removing the axes that were just added, whatever the rank."""
    match node.inputs[0]:
        case Value("Unsqueeze", [x, *_]) as wide if node.ints("axes") == wide.node.ints("axes"):
            return x
    return None


@simplification(*RESHAPES)
def reshape_across_unary(op: RuleBuilder, node: Node) -> Value | None:
    """Changes of shape before and after an elementwise function become one."""
    result = node.inputs[0]
    if (
        result.op in UNARY
        and result.has_one_reader
        and is_reshape(inner := result.operands[0])
        and inner.has_one_reader
    ):
        return reshaped(op, op.like(result.node, inner.operands[0]).output, node.output.dims, _open_axis(node))
    return None


@simplification(*RESHAPES)
def reshape_into_reduction(op: RuleBuilder, node: Node) -> Value | None:
    """Adding or removing the reduced axes is what `keepdims` does."""
    reduced = node.inputs[0]
    if (
        reduced.op not in (*REDUCTIONS, "ArgMax", "ArgMin")
        or not reduced.has_one_reader
        or not reduced_axes(reduced.node)
    ):
        return None
    other = op.like(reduced.node, *reduced.operands, keepdims=1 - reduced.node["keepdims"]).output
    return other if other.dims == node.output.dims else None


@simplification(*RESHAPES)
def reshape_into_gather(op: RuleBuilder, node: Node) -> Value | None:
    """The shape of constant indices decides the shape of what is gathered."""
    match node.inputs[0]:
        case Value("Gather", [data, indices]) as gathered if indices.const and gathered.has_one_reader:
            axis, shape = axis_in(gathered.node["axis"], data.rank), node.output.dims
            end = len(shape) - (data.rank - axis - 1)
            if end < axis or shape[:axis] + shape[end:] != data.dims[:axis] + data.dims[axis + 1 :]:
                return None
            if dims.product(sizes := fixed(shape[axis:end])) == indices.const.size:
                return op.like(gathered.node, data, op.constant(indices.numpy().reshape(sizes))).output
    return None
