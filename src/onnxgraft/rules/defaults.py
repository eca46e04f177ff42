"""Operands that say what an operator does anyway, or could say in a simpler way."""

import numpy as np

from onnxgraft.ir import Node, Value
from onnxgraft.ir import dim as dims
from onnxgraft.ops.generators import filling
from onnxgraft.ops.layout import RESHAPES, fixed_shape
from onnxgraft.ops.patterns import uniform
from onnxgraft.rewrite import RuleBuilder, simplification

_KEEP_ELEMENTS = (*RESHAPES, "Expand", "Tile", "Slice", "Split", "Gather", "Transpose", "Cast")


def _is_zero(value: Value) -> bool:
    while value.op in _KEEP_ELEMENTS:
        value = value.operands[0]
    return not filling(value.node).numpy().any() if value.op == "ConstantOfShape" else uniform(value) == 0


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
    return op.like(node, x, node.inputs[1], op.constant(np.array(scales, np.float32))).output


@simplification("ScatterND")
def scatter_over_everything(op: RuleBuilder, node: Node) -> Value | None:
    """A scatter that overwrites every element in order gives its updates."""
    data, indices, updates = node.inputs
    if node["reduction"] not in (None, "none") or indices.const is None or indices.rank < 1:
        return None
    depth, places = fixed_shape(indices)[-1], indices.numpy()
    if updates.dims != data.dims or places.shape[:-1] != data.dims[:depth] or not depth:
        return None
    return updates if np.array_equal(np.moveaxis(places, -1, 0), np.indices(places.shape[:-1])) else None
