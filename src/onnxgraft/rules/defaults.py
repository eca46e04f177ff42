"""Operands that say what an operator does anyway, or could say in a simpler way."""

import numpy as np

from onnxgraft.ir import Node, Value
from onnxgraft.ir import dim as dims
from onnxgraft.ops import traits
from onnxgraft.ops.generators import filling
from onnxgraft.ops.layout import RESHAPES, fixed_shape
from onnxgraft.ops.patterns import uniform
from onnxgraft.ops.traits import Trait
from onnxgraft.rewrite import RuleBuilder, simplification


def _is_zero(value: Value) -> bool:
    while value.op == "Cast" or (value.op and traits.has(value.producer, Trait.PICKED)):
        value = value.operands[0]
    return not filling(value.node).numpy().any() if value.op == "ConstantOfShape" else uniform(value) == 0


_EXACT_IN_FLOAT = 2**24
_POWERS_OF_TWO = frozenset(2**power for power in range(24))


@simplification("LSTM", "GRU", "RNN")
def drop_zero_state(op: RuleBuilder, node: Node) -> tuple[Value, ...] | None:
    """A recurrent layer starts from zeros unless it is given another state."""
    inputs = [None if index in (5, 6) and _is_zero(value) else value for index, value in enumerate(node.inputs)]
    if None not in inputs:
        return None
    while inputs[-1] is None or inputs[-1].omitted:
        inputs.pop()
    return op.like(node, *inputs).outputs


@simplification("Resize", since=11)
def resize_by_whole_scales(op: RuleBuilder, node: Node) -> Value | None:
    """Computed sizes that are whole multiples of the input's are constant scales."""
    x, sizes = node.inputs[0], node.input("sizes")
    plain = node["coordinate_transformation_mode"] != "tf_crop_and_resize" and not node["axes"]
    if sizes is None or sizes.const or not plain or node["keep_aspect_ratio_policy"] not in (None, "stretch"):
        return None
    scales = [
        1 if new == old else dims.divide_exactly(new, old) for new, old in zip(node.output.dims, x.dims, strict=True)
    ]
    if not all(isinstance(scale, int) and scale > 0 for scale in scales):
        return None
    # The runtime multiplies in float32. A power of two then rounds only a side that is longer than any picture's.
    is_picture = x.rank >= 4 and _POWERS_OF_TWO.issuperset(scales) and scales.count(1) <= x.rank - 2
    if max(map(dims.low if is_picture else dims.high, node.output.dims), default=0) > _EXACT_IN_FLOAT:
        return None
    return op.like(node, x, node.inputs[1], op.constant(np.array(scales, np.float32))).output


def _counting_axis(value: Value) -> int | None:
    """The axis, counted from the last, along which the value is 0, 1, 2 and so on, whatever the other indices are."""
    if value.op == "Range":
        return -1 if (uniform(value.operands[0]), uniform(value.operands[2])) == (0, 1) else None
    if value.const and value.rank == 1:
        return -1 if np.array_equal(value.numpy(), np.arange(value.const.size)) else None
    if value.op not in (*RESHAPES, "Expand") or (axis := _counting_axis(source := value.operands[0])) is None:
        return None
    if value.op == "Expand":
        return axis if value.dims[axis] == source.dims[axis] else None
    before, after = ([at for at in range(-x.rank, 0) if x.dims[at] != 1] for x in (source, value))
    is_same = [source.dims[at] for at in before] == [value.dims[at] for at in after]
    return after[before.index(axis)] if is_same and axis in before else None


def _lists_every_place(indices: Value) -> bool:
    *grid, depth = indices.dims
    if indices.const:
        return np.array_equal(np.moveaxis(indices.numpy(), -1, 0), np.indices(fixed_shape(indices)[:-1]))
    if indices.op != "Concat" or indices.node["axis"] not in (-1, len(grid)) or len(indices.operands) != depth:
        return False
    return all(
        part.dims == (*grid, 1) and (_is_zero(part) if size == 1 else _counting_axis(part) == axis - indices.rank)
        for axis, (part, size) in enumerate(zip(indices.operands, grid, strict=True))
    )


@simplification("ScatterND")
def scatter_over_everything(op: RuleBuilder, node: Node) -> Value | None:
    """A scatter that overwrites every element in order gives its updates."""
    data, indices, updates = node.inputs
    if node["reduction"] not in (None, "none") or indices.rank < 2 or indices.dims[-1] != indices.rank - 1:
        return None
    is_whole = updates.dims == data.dims and indices.dims[:-1] == data.dims[: indices.rank - 1]
    return updates if is_whole and _lists_every_place(indices) else None
