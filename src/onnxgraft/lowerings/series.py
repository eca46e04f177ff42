"""Running sums, and the ranges that are made of them."""

import contextlib

from onnxgraft.ir import DType, Node, Unknown, Value
from onnxgraft.ir import dim as dims
from onnxgraft.lowerings.lowering import cast_like, cut, dtype_of, lowering, require, widened, zeros_like
from onnxgraft.ops.registry import axis_in
from onnxgraft.rewrite import RuleBuilder


@lowering("CumSum")
def cumulative_sum(op: RuleBuilder, node: Node) -> Value:
    """Each step doubles how many elements a sum holds.

    A product with a triangle would take the square of the memory, and spread one infinity over all sums.
    """
    require(node.inputs[1].const, "its axis is not constant")
    sums = widened(op, node.inputs[0])
    axis = axis_in(node.inputs[1].numpy().item(), sums.rank)

    def shifted(x: Value, by: int) -> Value:
        if node["reverse"]:
            return op.Concat(
                cut(op, x, axis, by, dims.LARGEST_SIZE), zeros_like(op, cut(op, x, axis, 0, by)), axis=axis
            )
        return op.Concat(zeros_like(op, cut(op, x, axis, 0, by)), cut(op, x, axis, 0, -by), axis=axis)

    longest = min(dims.high(sums.dims[axis]), dims.LARGEST_SIZE)
    for step in range(max(longest - 1, 0).bit_length()):
        sums = op.Add(sums, shifted(sums, 2**step))
    return cast_like(op, shifted(sums, 1) if node["exclusive"] else sums, node.output)


@lowering("Range")
def range_of_steps(op: RuleBuilder, node: Node) -> Value:
    """The runtime too adds step to step, which shows in the rounding of floats."""
    start, _, step = (op.Reshape(widened(op, value), [1]) for value in node.inputs)
    steps = op.Concat(start, op.Expand(step, _length(op, node)), axis=0)
    return cast_like(op, cut(op, op.CumSum(steps, 0), 0, 0, -1), node.output)


def _length(op: RuleBuilder, node: Node) -> Value:
    with contextlib.suppress(Unknown):
        if abs(node.inputs[2].numpy().item()) <= dims.LARGEST_SIZE:  # or rounding the length up could overflow
            return op.sizes(node.output.dims)
    is_float = dtype_of(node.output).is_float
    start, limit, step = (op.Cast(x, to=int(DType.DOUBLE if is_float else DType.INT64)) for x in node.inputs)
    span = op.Sub(limit, start)
    if is_float:
        count = op.Cast(op.Ceil(op.Div(span, step)), to=int(DType.INT64))
    else:
        count = op.Add(op.Div(op.Sub(span, op.Sign(step)), step), 1)
        count = op.Where(op.Equal(op.Sign(span), op.Sign(step)), count, 0)
    return op.Reshape(op.Where(op.Greater(count, 0), count, 0), [1])
