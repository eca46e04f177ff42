"""Rotary position embeddings."""

import numpy as np

from onnxgraft.ir import Node, Unknown, Value
from onnxgraft.ops.elementwise import UNARY
from onnxgraft.ops.indexing import windows
from onnxgraft.ops.patterns import either_way, fits_in, scalar
from onnxgraft.ops.registry import axis_in
from onnxgraft.rewrite import RuleBuilder, fusion
from onnxgraft.rules.reshapes import is_reshape, reshaped
from onnxgraft.targets.cpu.kernels import FUSED_TYPES

_FARTHEST = 8


def _on_last_axis(value: Value, op: str) -> bool:
    return value.op == op and axis_in(value.node["axis"], value.rank) == value.rank - 1


def _is_half(part: Value, x: Value, index: int) -> bool:
    size = x.dims[-1]
    if part.operands[:1] != (x,) or part.dims != (*x.dims[:-1], size // 2) or size % 2 != 0:
        return False
    if part.op == "Slice":
        cuts = {axis: window.clamped(x.dims[axis]) for axis, window in windows(part.node).items()}
        return cuts == {x.rank - 1: (index * size // 2, (index + 1) * size // 2, 1)}
    return _on_last_axis(part, "Split") and len(part.node.outputs) == 2 and part.node.outputs[index] is part


def _is_rotated(value: Value, x: Value) -> bool:
    match value:
        case Value("Concat", [Value("Neg", [second]), first]) if _on_last_axis(value, "Concat"):
            return _is_half(first, x, 0) and _is_half(second, x, 1)
    return False


def _has_equal_halves(table: Value, reach: int = _FARTHEST) -> bool:
    """Whether the last axis holds the same numbers twice."""
    if table.const:
        first, second = np.array_split(np.atleast_1d(table.numpy()), 2, axis=-1)
        return np.array_equal(first, second)
    if _on_last_axis(table, "Concat"):
        return len(table.operands) == 2 and table.operands[0] is table.operands[1]
    if not reach or not table.operands:
        return False
    source = table.operands[0]
    keeps_rows = (
        table.op in UNARY
        or (table.op == "Mul" and scalar(table.operands[1]) is not None)
        or (table.op == "Gather" and axis_in(table.node["axis"], source.rank) < source.rank - 1)
        or (table.op == "Slice" and source.rank - 1 not in windows(table.node))
        or (is_reshape(table) and source.dims[-1:] == table.dims[-1:])
    )
    return keeps_rows and _has_equal_halves(source, reach - 1)


def _cache(op: RuleBuilder, table: Value, x: Value) -> Value:
    """The operator wants `[batch, length, size / 2]`, and does not broadcast."""
    batch, _, length, size = x.dims
    padded = (1,) * (4 - table.rank) + table.dims
    if padded[1:] != (1, length, size) or not fits_in(table, x) or not _has_equal_halves(table):
        raise Unknown("it is no table of angles per position")
    source = table.operands[0] if is_reshape(table) else table
    rows = (
        source
        if source.dims in ((length, size), (padded[0], length, size))
        else reshaped(op, source, (padded[0], length, size))
    )
    half = op.Slice(rows, starts=[0], ends=[size // 2], axes=[-1])
    return half if half.dims[:-2] == (batch,) else op.Expand(half, op.sizes((batch, 1, 1)))


@fusion("Add", since=23)
def fuse_rotary_embedding(op: RuleBuilder, node: Node) -> Value | None:
    """x * cos + rotate_half(x) * sin is RotaryEmbedding, from opset 23."""
    if node.output.dtype not in FUSED_TYPES or node.output.rank != 4:
        return None
    for straight, crossed in either_way(node.output, "Add"):
        for x, cos in either_way(straight, "Mul"):
            for rotated, sin in either_way(crossed, "Mul"):
                if _is_rotated(rotated, x):
                    return op.RotaryEmbedding(x, _cache(op, cos, x), _cache(op, sin, x))
    return None
