"""Adapters to older versions of operators. Each refuses what the older version cannot say."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from onnxgraft.ir import DType, Node, Unknown, Value
from onnxgraft.ir import dim as dims
from onnxgraft.ops import Builder
from onnxgraft.ops.layout import fixed, pad_widths
from onnxgraft.ops.registry import axes_in, axis_in
from onnxgraft.opsets.adapters import GRID_MODES, REDUCTIONS_BUT_SUM, SOFTMAXES, down_from, require
from onnxgraft.opsets.up import no_mask

# Inputs that were attributes


def _to_attributes(node: Node, **values: object) -> None:
    """Leaves the node its first input only."""
    node.inputs = node.inputs[:1]
    node.attributes.update({name: value for name, value in values.items() if value is not None})


def _constant(value: Value, name: str) -> Any:
    require(value.numpy().size == 1, f"its {name} is not one number")
    return value.numpy().item()


def _number(node: Node, name: str) -> float | None:
    if (value := node.input(name)) is None:
        return None
    number = float(_constant(value, name))
    with np.errstate(over="ignore"):
        require(math.isnan(number) or float(np.float32(number)) == number, f"its {name} is no 32-bit float")
    return number


@down_from(13, "Squeeze", "Unsqueeze", "ReduceSum")
@down_from(18, *REDUCTIONS_BUT_SUM)
def axes_as_attribute(op: Builder, node: Node) -> None:
    if axes := node.ints("axes"):
        node.attributes.pop("noop_with_empty_axes", None)
    _to_attributes(node, axes=axes if node.op_type == "Squeeze" else axes or None)


@down_from(10, "Slice")
def bounds_as_attributes(op: Builder, node: Node) -> None:
    require(set(node.ints("steps") or ()) <= {1}, "older versions have no steps")
    _to_attributes(node, **{name: node.ints(name) for name in ("starts", "ends", "axes")})


@down_from(10, "TopK")
def k_as_attribute(op: Builder, node: Node) -> None:
    _to_attributes(node, k=_constant(node.inputs[1], "K"))


@down_from(11, "Clip")
def limits_as_attributes(op: Builder, node: Node) -> None:
    least, most = _number(node, "min"), _number(node, "max")
    require(least is None or most is None or least <= most, "older versions need min <= max")
    _to_attributes(node, min=least, max=most)
    if node.inputs[0].dtype != DType.FLOAT:  # the default limits are float's
        node.attributes = {"min": -math.inf, "max": math.inf} | node.attributes


@down_from(11, "Pad")
def pads_as_attribute(op: Builder, node: Node) -> None:
    _to_attributes(node, pads=node.ints("pads"), value=_number(node, "constant_value"))


@down_from(12, "Dropout")
def ratio_as_attribute(op: Builder, node: Node) -> None:
    training, ratio = node.input("training_mode"), node.input("ratio")
    require(training is None or not training.numpy().any(), "older versions have no training mode")
    node.attributes.pop("seed", None)
    _to_attributes(node, ratio=float(_constant(ratio, "ratio")) if ratio and ratio.const else None)


down_from(10, "Dropout")(down_from(12, "Dropout")(no_mask))


@down_from(13, "Split")
def split_as_attribute(op: Builder, node: Node) -> None:
    _to_attributes(node, split=node.ints("split") or None)


@down_from(20, "DFT")
def axis_as_attribute(op: Builder, node: Node) -> None:
    axis = _constant(given, "axis") if (given := node.input("axis")) else -2
    node.inputs, node["axis"] = node.inputs[:2], axis


# Conveniences that older versions lack


@down_from(11, "ArgMax", "ArgMin", "Compress", "Concat", "Flatten", "Split", *SOFTMAXES)
@down_from(11, "Squeeze", "Unsqueeze", "ReduceSum", *REDUCTIONS_BUT_SUM)
def count_from_the_front(op: Builder, node: Node) -> None:
    ranked = node.output if node.op_type == "Unsqueeze" else node.inputs[0]
    if (node["axis"] or 0) < 0:
        node["axis"] += ranked.rank
    if axes := node["axes"]:
        node["axes"] = sorted(axis + ranked.rank if axis < 0 else axis for axis in axes)


@down_from(11, "Slice")
def slice_from_the_front(op: Builder, node: Node) -> None:
    if (axes := node.ints("axes")) and min(axes) < 0:
        counted = op.constant(axes_in(axes, node.inputs[0].rank), node.inputs[1].dtype)
        node.inputs = (*node.inputs[:3], counted, node.input("steps"))


@down_from(11, "Scan")
def scan_from_the_front(op: Builder, node: Node) -> None:
    for name, values in (("scan_input_axes", node.inputs), ("scan_output_axes", node.outputs)):
        if axes := node[name]:
            require(len(axes) <= len(values), f"its {name} do not fit")
            pairs = zip(axes, values[-len(axes) :], strict=True)
            node[name] = [axis + value.rank if axis < 0 else axis for axis, value in pairs]


@down_from(10, "MaxPool")
@down_from(18, "LpPool")
@down_from(19, "AveragePool")
def drop_idle_dilations(op: Builder, node: Node) -> None:
    if node["dilations"] and set(node["dilations"]) == {1}:
        del node["dilations"]


@down_from(11, "Gemm")
def add_a_zero(op: Builder, node: Node) -> None:
    if node.input("C") is None:
        require(node.inputs[0].dtype, "its element type is not known")
        node.inputs = (*node.inputs[:2], op.constant([0], node.inputs[0].dtype))
        node.attributes.pop("beta", None)


@down_from(9, "Constant")
@down_from(12, "Constant")
def as_initializer(op: Builder, node: Node) -> Value | None:
    """An initializer may have any type."""
    return op.constant(node.output.const) if node.output.const else None


@down_from(13, "QuantizeLinear", "DequantizeLinear")
def one_scale(op: Builder, node: Node) -> None:
    require(dims.product(node.inputs[1].dims) == 1, "older versions have one scale for the whole tensor")
    node.attributes.pop("axis", None)


@down_from(13, *SOFTMAXES)
def softmax_of_the_last_axis(op: Builder, node: Node) -> Value | None:
    x, axis = node.inputs[0], node["axis"]
    if axis == -1 or all(size == 1 for size in x.dims[axis_in(axis, x.rank) + 1 :]):
        return None
    perm = list(range(x.rank))
    perm[axis], perm[-1] = perm[-1], perm[axis]
    return op.Transpose(op.node(node.op_type, op.Transpose(x, perm=perm), axis=x.rank - 1).output, perm=perm)


@down_from(14, "Reshape")
def no_literal_zeros(op: Builder, node: Node) -> None:
    """`allowzero` changes nothing if a size can be 0 only where the input's is."""
    if node.attributes.pop("allowzero", 0):
        had = dict(enumerate(node.inputs[0].shape or ()))
        wanted = enumerate(node.inputs[1].elements())
        require(all(dims.differ(size, 0) or size == had.get(axis) for axis, size in wanted), "it needs allowzero")


@down_from(15, "Shape")
def slice_the_shape(op: Builder, node: Node) -> Value | None:
    if node["start"] == 0 and node["end"] is None:
        return None
    end = dims.LARGEST_SIZE if node["end"] is None else node["end"]
    return op.Slice(op.Shape(node.inputs[0]), starts=[node["start"]], ends=[end])


@down_from(18, "Pad")
def pad_all_axes(op: Builder, node: Node) -> None:
    if node.input("axes"):
        pads = np.array([fixed(pair) for pair in pad_widths(node)], np.int64).T
        node.inputs = (node.inputs[0], op.constant(pads.reshape(-1)), node.input("constant_value"))


@down_from(18, "Split")
def spell_out_sizes(op: Builder, node: Node) -> None:
    """With `num_outputs`, the last part may be shorter."""
    if not (count := node.attributes.pop("num_outputs", 0)):
        return
    x, axis = node.inputs[0], node["axis"]
    require(count == len(node.outputs), "its num_outputs is not the number of its outputs")
    size = x.shape[axis_in(axis, x.rank)] if x.shape else None
    if size is not None and dims.divide_exactly(size, count) is not None:
        return
    if isinstance(size, int):
        each = -(-size // count)
        node.inputs = (x, op.constant([each] * (count - 1) + [size - each * (count - 1)]))
        return
    require(op.opset >= 13, "older versions cannot split unevenly unless the size is fixed")
    total = op.Gather(op.Shape(x), [axis])
    longest = op.Div(op.Add(total, count - 1), count)
    node.inputs = (x, op.Min(longest, op.Sub(total, op.Mul(longest, list(range(count))))))


@down_from(17, "LayerNormalization")
@down_from(23, "RMSNormalization")
def spell_out_normalization(op: Builder, node: Node) -> Sequence[Value]:
    """ONNX's own definitions take three times the nodes, and lose digits where the mean is large."""
    x, scale, bias = node.inputs[0], node.inputs[1], node.input("B")
    require(x.dtype and scale.dtype, "its element type is not known")
    axes = [-1] if node["axis"] == -1 and op.opset >= 11 else list(range(axis_in(node["axis"], x.rank), x.rank))
    wide = x if x.dtype in (node["stash_type"], DType.DOUBLE) else op.Cast(x, to=node["stash_type"])
    mean = op.ReduceMean(wide, axes=axes)
    centred = op.Sub(wide, mean) if node.op == "LayerNormalization" else wide
    deviation = op.Sqrt(op.Add(op.ReduceMean(op.Mul(centred, centred), axes=axes), node["epsilon"]))
    normal = op.Div(centred, deviation)
    scaled = op.Mul(normal if wide.dtype == scale.dtype else op.Cast(normal, to=scale.dtype), scale)
    statistics = [mean, op.Reciprocal(deviation)]
    if wide.dtype != node["stash_type"]:
        statistics = [op.Cast(value, to=node["stash_type"]) for value in statistics]
    return [op.Add(scaled, bias) if bias else scaled, *statistics]


# Names, defaults and choices that came later


@down_from(11, "ScatterElements")
def rename_scatter(op: Builder, node: Node) -> None:
    count_from_the_front(op, node)
    node.op_type = "Scatter"


@down_from(16, "RoiAlign")
def pixel_corners_only(op: Builder, node: Node) -> None:
    require(
        node["coordinate_transformation_mode"] == "output_half_pixel", "older versions do not shift by half a pixel"
    )
    del node["coordinate_transformation_mode"]


@down_from(20, "GridSample")
def rename_grid_mode(op: Builder, node: Node) -> None:
    require(node.inputs[0].rank == 4, "older versions sample images only")
    node["mode"] = {new: old for old, new in GRID_MODES.items()}.get(node["mode"], node["mode"])


@down_from(23, "QuantizeLinear")
def float_division_only(op: Builder, node: Node) -> None:
    precision = node.attributes.pop("precision", 0) or node.inputs[1].dtype
    require(precision == DType.FLOAT, "older versions divide in float")


@down_from(29, "HammingWindow")
def old_coefficients_only(op: Builder, node: Node) -> None:
    same = np.float32(node["alpha"]) == np.float32(25 / 46) and np.float32(node["beta"]) == np.float32(21 / 46)
    require(same, "older versions have other coefficients")
    del node["alpha"], node["beta"]


@down_from(18, "ScatterElements", "ScatterND")
@down_from(19, "Pad", "Resize")
def no_later_choice(op: Builder, node: Node) -> None:
    for choice in ("max", "min", "wrap", "half_pixel_symmetric"):
        require(choice not in node.attributes.values(), f"older versions do not know {choice!r}")


@down_from(8, "Max", "Mean", "Min", "Sum")
def no_broadcasting(op: Builder, node: Node) -> None:
    require(len({value.dims for value in node.inputs}) == 1, "older versions do not broadcast")


@down_from(11, "If")
def branches_of_one_shape(op: Builder, node: Node) -> None:
    for a, b in zip(node["then_branch"].outputs, node["else_branch"].outputs, strict=False):
        if a.shape is not None and b.shape is not None:
            alike = a.rank == b.rank and not any(map(dims.differ, a.shape, b.shape))
            require(alike, "older versions need branches whose results have one shape")


@down_from(11, "OneHot")
def no_negative_indices(op: Builder, node: Node) -> None:
    indices = node.inputs[0]
    require(indices.const and (indices.numpy() >= 0).all(), "older versions do not count indices from the end")


@down_from(22, "AveragePool", "LpPool", "MaxPool")
def no_window_in_the_padding(op: Builder, node: Node) -> None:
    """With `ceil_mode`, older versions count a last window that starts beyond the data."""
    kernel, shape = node["kernel_shape"], node.inputs[0].shape
    ones, pads = (1,) * len(kernel), node["pads"] or (0,) * 2 * len(kernel)
    strides, dilations = node["strides"] or ones, node["dilations"] or ones
    fit = len(kernel) == len(strides) == len(dilations) == len(pads) / 2 and min(strides, default=0) > 0
    require(fit and (shape is None or len(shape) == 2 + len(kernel)), "its window does not fit the spatial axes")
    for axis, (stride, dilation) in enumerate(zip(strides, dilations, strict=True)):
        room = pads[len(kernel) + axis] - (kernel[axis] - 1) * dilation - 1
        size = shape[2 + axis] if shape else None
        overshoot = -(size + pads[axis] + room) % stride if isinstance(size, int) else stride - 1
        require(not node["ceil_mode"] or room + overshoot < 0, "older versions may add a window in the padding")


@down_from(28, "Mod")
def floor_for_integers_only(op: Builder, node: Node) -> None:
    dtype = node.inputs[0].dtype
    require(node["fmod"] or (dtype and dtype.is_integer), "older versions need fmod=1 for floats")


@down_from(29, "Gemm")
def matrices_only(op: Builder, node: Node) -> None:
    require(node.inputs[0].rank == 2, "older versions multiply matrices only")


@down_from(9, "Scan")
def add_a_batch(op: Builder, node: Node) -> Sequence[Value]:
    for name in ("scan_input_axes", "scan_output_axes", "scan_output_directions"):
        require(not any(node[name] or ()), f"older versions have no {name}")
    scanned = {"num_scan_inputs": node["num_scan_inputs"], "directions": node["scan_input_directions"]}
    batched, body = [op.Unsqueeze(value, axes=[0]) for value in node.inputs], node["body"]
    del node["body"]
    scan = op.node("Scan", None, *batched, outputs=len(node.outputs), body=body, **scanned)
    return [op.Squeeze(value, axes=[0]) for value in scan.outputs]


# Resize


@down_from(18, "Resize")
def resize_all_axes(op: Builder, node: Node) -> None:
    if (axes := node.attributes.pop("axes", None)) is None:
        return
    require(node["coordinate_transformation_mode"] != "tf_crop_and_resize", "older versions cannot crop chosen axes")
    x, given = node.inputs[0], node.input("sizes") or node.input("scales")
    if given is None:
        raise Unknown("it has neither scales nor sizes")
    others = op.Shape(x) if node.input("sizes") else np.ones(x.rank, np.float32)
    places = np.arange(x.rank)
    places[axes_in(axes, x.rank)] = x.rank + np.arange(len(axes))
    whole = op.Gather(op.Concat(others, given, axis=0), places)
    if given.const and isinstance(others, np.ndarray):
        require(given.shape == (len(axes),), "it needs a scale for each axis")
        whole = op.constant(np.concatenate([others, given.numpy()])[places])
    node.inputs = (x, None, None, whole) if node.input("sizes") else (x, None, whole)


@down_from(13, "Resize")
def add_placeholders(op: Builder, node: Node) -> None:
    roi, scales = (node.input(name) or op.constant([], DType.FLOAT) for name in ("roi", "scales"))
    node.inputs = (node.inputs[0], roi, scales, node.input("sizes"))


@down_from(11, "Resize")
def asymmetric_only(op: Builder, node: Node) -> None:
    x, scales, mode = node.inputs[0], node.inputs[2], node["mode"]
    fits = node["coordinate_transformation_mode"] == "asymmetric" and mode != "cubic" and not node.input("sizes")
    require(fits, "older versions take scales only, and have asymmetric coordinates and no cubic mode")
    if mode == "nearest":
        rounding = {"floor" if scale > 1 else "ceil" for scale in scales.numpy().flat if scale != 1}
        require(rounding <= {node["nearest_mode"]}, "older versions choose another nearest pixel")
    node.inputs, node.attributes = (x, scales), {"mode": mode}


@down_from(10, "Resize")
def rename_resize(op: Builder, node: Node) -> None:
    require((node.inputs[1].numpy() >= 1).all(), "Upsample cannot shrink")
    node.op_type = "Upsample"


@down_from(9, "Upsample")
def scales_as_attribute(op: Builder, node: Node) -> None:
    _to_attributes(node, scales=node.inputs[1].elements())
