"""Adapters to newer versions of operators."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from onnxgraft.ir import DType, Graph, Node, Value
from onnxgraft.ir import dim as dims
from onnxgraft.ops import Builder
from onnxgraft.ops.registry import axis_in
from onnxgraft.opsets.adapters import GRID_MODES, REDUCTIONS_BUT_SUM, SOFTMAXES, require, up_to

# Attributes that became inputs


def _append_inputs(node: Node, *values: Value | None) -> None:
    node.inputs = (*node.inputs, *values)


def _taken(op: Builder, node: Node, name: str, dtype: DType = DType.INT64) -> Value | None:
    """An attribute, removed from the node, as a constant."""
    return op.constant(node.attributes.pop(name), dtype) if name in node.attributes else None


def _taken_like_data(op: Builder, node: Node, name: str) -> Value | None:
    data = node.inputs[0]
    require(data.dtype or op.opset >= 15, f"the type of {data.name!r} is not known")
    with np.errstate(over="ignore"):
        value = _taken(op, node, name, data.dtype or DType.FLOAT)
    return value if value is None or data.dtype else op.CastLike(value, data)


@up_to(13, "Squeeze", "Unsqueeze", "ReduceSum")
@up_to(18, *REDUCTIONS_BUT_SUM)
def axes_as_input(op: Builder, node: Node) -> None:
    _append_inputs(node, _taken(op, node, "axes"))


@up_to(10, "Slice")
def bounds_as_inputs(op: Builder, node: Node) -> None:
    _append_inputs(node, *(_taken(op, node, name) for name in ("starts", "ends", "axes")))


@up_to(10, "TopK")
def k_as_input(op: Builder, node: Node) -> None:
    _append_inputs(node, op.constant([node.attributes.pop("k")], DType.INT64))


@up_to(11, "Clip")
def limits_as_inputs(op: Builder, node: Node) -> None:
    if node.inputs[0].dtype == DType.FLOAT16:  # the default limits were float's, which it never reaches
        node.attributes = {"min": -np.inf, "max": np.inf} | node.attributes
    _append_inputs(node, _taken_like_data(op, node, "min"), _taken_like_data(op, node, "max"))


@up_to(11, "Pad")
def pads_as_input(op: Builder, node: Node) -> None:
    _append_inputs(node, _taken(op, node, "pads"), _taken_like_data(op, node, "value"))


@up_to(10, "Dropout")
@up_to(12, "Dropout")
def no_mask(op: Builder, node: Node) -> None:
    require(not any(mask.is_used for mask in node.outputs[1:]), "its mask is used, whose type and contents changed")


@up_to(12, "Dropout")
def ratio_as_input(op: Builder, node: Node) -> None:
    _append_inputs(node, _taken(op, node, "ratio", DType.FLOAT))


@up_to(13, "Split")
def split_as_input(op: Builder, node: Node) -> None:
    if node.attributes.get("split") == ():
        del node["split"]
    _append_inputs(node, _taken(op, node, "split"))


@up_to(18, "Split")
def count_outputs(op: Builder, node: Node) -> None:
    if (split := node.input("split")) is None or split.shape == (0,):
        node.inputs, node["num_outputs"] = node.inputs[:1], len(node.outputs)


@up_to(20, "DFT")
def axis_as_input(op: Builder, node: Node) -> None:
    """The default changed too."""
    node.inputs = (node.inputs[0], node.input(1), op.constant(node.attributes.pop("axis", 1), DType.INT64))


# Names and defaults that changed


@up_to(11, "Scatter")
def rename_scatter(op: Builder, node: Node) -> None:
    node.op_type = "ScatterElements"


@up_to(16, "RoiAlign")
def keep_pixel_corners(op: Builder, node: Node) -> None:
    node["coordinate_transformation_mode"] = "output_half_pixel"


@up_to(20, "GridSample")
def rename_grid_mode(op: Builder, node: Node) -> None:
    node["mode"] = GRID_MODES.get(node["mode"], node["mode"])


@up_to(23, "QuantizeLinear")
def divide_in_float(op: Builder, node: Node) -> None:
    """From here on it divides in the type of the scale, unless it is told otherwise."""
    if node.inputs[1].dtype != DType.FLOAT:
        node["precision"] = int(DType.FLOAT)


@up_to(29, "HammingWindow")
def keep_coefficients(op: Builder, node: Node) -> None:
    node["alpha"], node["beta"] = 25 / 46, 21 / 46


@up_to(13, "MeanVarianceNormalization")
def spell_out_axes(op: Builder, node: Node) -> None:
    """onnx's checker overlooks their default from here on."""
    node["axes"] = node["axes"]


@up_to(14, "BatchNormalization")
def not_training(op: Builder, node: Node) -> None:
    require(all(value.omitted for value in node.outputs[1:]), "it is in training mode, whose outputs changed")


@up_to(21, "GroupNormalization")
def scale_per_channel(op: Builder, node: Node) -> None:
    """Scale and bias were given per group."""
    x, groups = node.inputs[0], node["num_groups"]
    group_of: Any
    if x.shape and isinstance(channels := x.shape[axis_in(1, x.rank)], int):
        group_of = np.arange(channels) * groups // channels
    else:
        count = op.Gather(op.Shape(x), 1)
        group_of = op.Div(op.Mul(op.Range(0, count, 1), groups), count)
    node.inputs = (x, *(op.Gather(per_group, group_of) for per_group in node.inputs[1:]))
    if x.dtype == DType.DOUBLE:
        node["stash_type"] = x.dtype


# Softmax used to work on all axes from `axis` on, taken together


@up_to(13, *SOFTMAXES)
def softmax_of_one_axis(op: Builder, node: Node) -> Value | None:
    x, axis = node.inputs[0], node["axis"]
    if axis == -1:
        return None
    if x.shape is not None:
        axis = axis_in(axis, x.rank)
        wide = [index for index in range(axis, x.rank) if x.shape[index] != 1]
        if len(wide) <= 1:
            node["axis"] = wide[0] if wide else axis
            return None
        fixed = [size for size in x.shape[axis:] if isinstance(size, int) and size]
        if len(fixed) == x.rank - axis:
            rows = op.Reshape(x, [0] * axis + [math.prod(fixed)])
            return op.Reshape(op.node(node.op_type, rows).output, [0] * axis + fixed)
    if op.opset >= 14 or (x.shape is not None and _zeros_survive_flattening(x, axis)):
        return _softmax_of_rows(op, node.op_type, x, axis)
    # Opset 13 cannot reshape to a size of 0.
    full, empty = (Builder(Graph(name, {"": op.opset})) for name in ("full", "empty"))
    full.graph.outputs = [_softmax_of_rows(full, node.op_type, x, axis)]
    empty.graph.outputs = [empty.Identity(x)]
    return op.If(op.Cast(op.Size(x), to=DType.BOOL), then_branch=full.graph, else_branch=empty.graph)


def _softmax_of_rows(op: Builder, op_type: str, x: Value, axis: int) -> Value:
    rows = op.node(op_type, op.Flatten(x, axis=axis)).output
    return op.Reshape(rows, op.Shape(x), allowzero=1 if op.opset >= 14 else None)


def _zeros_survive_flattening(x: Value, axis: int) -> bool:
    """Whether each size that may be 0 is at a place where Reshape would copy a 0 from the matrix."""
    return all(dims.low(size) > 0 or index == (index >= axis) for index, size in enumerate(x.dims))


# Upsample and Resize


@up_to(9, "Upsample")
def scales_as_input(op: Builder, node: Node) -> None:
    _append_inputs(node, _taken(op, node, "scales", DType.FLOAT))


@up_to(10, "Upsample")
def rename_upsample(op: Builder, node: Node) -> Value | None:
    if op.opset > 10:
        return _resize(op, *node.inputs, mode=node["mode"], nearest_mode="floor")
    node.op_type = "Resize"
    return None


@up_to(11, "Resize")
def spell_out_coordinates(op: Builder, node: Node) -> Value:
    """The nearest pixel was the one before where an axis grows, and the one after where it shrinks."""
    x, scales = node.inputs
    known = scales.numpy() if scales.const else None
    if node["mode"] != "nearest" or (known is not None and (known >= 1).all()):
        return _resize(op, x, scales, mode=node["mode"], nearest_mode="floor")
    if known is not None and (known <= 1).all():
        return _resize(op, x, scales, nearest_mode="ceil")
    shrink, grow = (op.Min(scales, 1), op.Max(scales, 1)) if known is None else (known.clip(max=1), known.clip(min=1))
    return _resize(op, _resize(op, x, shrink, nearest_mode="ceil"), grow, nearest_mode="floor")


def _resize(op: Builder, *operands: Any, **modes: str) -> Value:
    x, scales = operands
    roi = np.zeros(0, np.float32) if op.opset < 13 else None
    return op.Resize(x, roi, scales, coordinate_transformation_mode="asymmetric", **modes)


@up_to(13, "Resize")
def drop_placeholders(op: Builder, node: Node) -> None:
    x, roi, scales, sizes = (node.input(index) for index in range(4))
    coordinates = node["coordinate_transformation_mode"]
    node.inputs = (x, roi if coordinates == "tf_crop_and_resize" else None, None if sizes else scales, sizes)
    if coordinates == "tf_half_pixel_for_nn":  # half a pixel beyond half_pixel
        require((node["mode"], node["nearest_mode"]) == ("nearest", "floor"), f"{coordinates} was withdrawn")
        node["coordinate_transformation_mode"], node["nearest_mode"] = "half_pixel", "round_prefer_ceil"


@up_to(9, "Scan")
def scan_the_batch(op: Builder, node: Node) -> Sequence[Value]:
    """Scan had a batch axis, which is a Scan around a Scan."""
    require(node.input(0) is None, "later versions have no sequence_lens")
    given, count, body = node.inputs[1:], len(node.outputs), node["body"]
    del node["body"]
    each = Builder(Graph("batch", {"": op.opset}))
    each.graph.inputs = [Value(dtype=value.dtype) for value in given]
    scanned = {"num_scan_inputs": node["num_scan_inputs"], "scan_input_directions": node["directions"]}
    each.graph.outputs = each.node("Scan", *each.graph.inputs, outputs=count, body=body, **scanned).outputs
    return op.node("Scan", *given, outputs=count, body=each.graph, num_scan_inputs=len(given)).outputs
