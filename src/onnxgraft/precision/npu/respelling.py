"""Rules that say the same in a way that an NPU computes rightly, or more closely."""

import functools
import math
from collections.abc import Callable

import numpy as np

from onnxgraft.io import views
from onnxgraft.ir import Array, DType, Node, Unknown, Value
from onnxgraft.lowerings.indexing import from_the_front
from onnxgraft.ops.layout import fixed_shape
from onnxgraft.ops.patterns import either_way, scalar
from onnxgraft.precision.keeping import is_kept
from onnxgraft.precision.layers import LEAST_OTHER
from onnxgraft.rewrite import RuleBuilder, rule
from onnxgraft.rewrite.rule import Replacement
from onnxgraft.rules.activations import clamping_twice

_UNEVEN_ROWS, _LEAST_ROW, _HIGHEST_RANK = 1.5, 16, 5
# By the operator: the sizes of the two axes before the last.
_FOLDED = {"Tanh": {(1, 16)}, "Where": {(1, 8), (1, 16)}}
_BY_FLOOR = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
_NEAREST: dict[str, Callable[[Array], Array]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda places: np.ceil(places - 0.5),
    "round_prefer_ceil": lambda places: np.floor(places + 0.5),
}


def is_bias(value: Value, result: Value) -> bool:
    return value.const is not None and value.shape == result.dims[-1:]


@rule("MatMul")
def multiply_rows(op: RuleBuilder, node: Node) -> Replacement:
    """A Gemm adds its bias before its result is rounded."""
    (x, weights), result, bias = node.inputs, node.output, list[Value]()
    is_turned = weights.op == "Transpose" and weights.node["perm"] in (None, (1, 0))
    weights = weights.operands[0] if is_turned else weights
    if node.is_opaque or x.const or not weights.const or weights.rank != 2 or weights.dtype != DType.FLOAT:
        return None
    if result.has_one_reader and not is_kept(reader := result.readers[0]):
        for _, addend in either_way(reader.output, "Add"):
            result, bias = (reader.output, [addend]) if is_bias(addend, node.output) else (result, bias)
    *rows, columns = fixed_shape(x)
    flat = x if x.rank == 2 else op.Reshape(x, [math.prod(rows), columns])
    # With its weights the other way round, the CPU would round the input to 8 bits.
    product = op.Gemm(flat, weights if is_turned else op.constant(views.transposed(weights.const)), *bias, transB=1)
    product.node.name = node.name
    return {result: product if x.rank == 2 else op.Reshape(product, fixed_shape(result))}


@rule("Pow")
def raise_to_a_float(op: RuleBuilder, node: Node) -> Value | None:
    x, exponent = node.inputs
    if scalar(exponent) == 2 and x.shape == node.output.shape:
        return op.Mul(x, x)
    is_mixed = exponent.const and exponent.dtype != x.dtype == DType.FLOAT
    return op.Pow(x, exponent.numpy().astype(np.float32)) if is_mixed else None


@rule("Gather", "GatherElements", "GatherND")
def count_from_the_start(op: RuleBuilder, node: Node) -> Value | None:
    """The NPU gets indices wrong that count from the end."""
    data, indices = node.inputs
    if indices.const or indices.op in ("ArgMax", "ArgMin", "TopK"):
        return None
    if (
        indices.op == "Where"
        and indices.operands[0].op == "Less"
        and indices.operands[2] is indices.operands[0].operands[0]
    ):
        return None
    sizes = fixed_shape(data)
    lengths = sizes[node["batch_dims"] :][: fixed_shape(indices)[-1]] if node.op == "GatherND" else sizes[node["axis"]]
    return op.like(node, data, from_the_front(op, indices, lengths)).output


@rule("ArgMax", "ArgMin")
def drop_the_axis_first(op: RuleBuilder, node: Node) -> Value | None:
    """With `keepdims`, the NPU may fail when it runs."""
    if not node["keepdims"] or node.output.rank < 2:
        return None
    return op.Reshape(op.like(node, *node.inputs, keepdims=0).output, fixed_shape(node.output))


@rule("Pad")
def pad_with_zeros(op: RuleBuilder, node: Node) -> Value | None:
    """The NPU takes no `axes`, and fills only with what the codes of the operand can hold."""
    x, fill, axes = node.inputs[0], node.input("constant_value"), node.operand("axes")
    number = scalar(fill) if fill and node["mode"] == "constant" else 0
    if number is None or not math.isfinite(number) or not (number or axes) or x.dtype != DType.FLOAT:
        return None
    pads = np.zeros((2, x.rank), np.int64)
    pads[:, list(axes or range(x.rank))] = np.reshape(node.ints("pads") or (), (2, -1))
    padded = op.Pad(x, pads.ravel(), mode=node["mode"])
    places = np.ix_(*(np.arange(new) - before for new, before in zip(fixed_shape(node.output), pads[0], strict=True)))
    outside = (
        (at < 0) | (at >= old) for at, old, own in zip(places, fixed_shape(x), pads.T, strict=True) if own.max() > 0
    )
    frame = functools.reduce(np.logical_or, outside, np.array(False)) * np.float32(number)
    return op.Add(padded, np.asarray(frame)) if frame.any() else padded


@rule("Max", "Mean", "Min", "Sum")
def take_two_at_a_time(op: RuleBuilder, node: Node) -> Value | None:
    """The NPU ignores the pairs around a Sum, and around more than two operands. Then it may fail to compile."""
    if node.output.dtype != DType.FLOAT or (node.op in ("Max", "Min") and len(node.inputs) <= 2):
        return None
    result = functools.reduce({"Max": op.Max, "Min": op.Min}.get(node.op, op.Add), node.inputs)
    return op.Mul(result, 1 / len(node.inputs)) if node.op == "Mean" else result


@rule("Clip")
def omit_limits_of_nan(op: RuleBuilder, node: Node) -> Value | None:
    """ONNX Runtime ignores them, and they would keep the other limit from joining those around it."""
    idle = [limit for limit in node.inputs[1:] if math.isnan(scalar(limit) or 0)]
    return op.Clip(*(None if x.omitted or x in idle else x for x in node.inputs)) if idle else None


@rule("Clip", "Relu", "Min", "Max")
def limit_once(op: RuleBuilder, node: Node) -> Value | None:
    """The NPU drops an upper limit that a lower one follows. Codes have no sign of zero that one Clip could change."""
    if node.output.dtype != DType.FLOAT or not (both := clamping_twice(node.output)):
        return None
    return op.Clip(both[0], min=float(both[1]), max=float(both[2]))


@rule("Sub")
def add_the_negative(op: RuleBuilder, node: Node) -> Value | None:
    """After a product, the NPU loses a subtracted number that is beyond the span of the result."""
    x, y = node.inputs
    return op.Add(x, np.asarray(-y.numpy())) if y.const and y.dtype == DType.FLOAT else None


@rule("Gather")
def even_out_rows(op: RuleBuilder, node: Node) -> Value | None:
    """A table has one scale, so the size of each row is looked up apart."""
    table, indices = node.inputs
    if not table.const or table.dtype != DType.FLOAT or table.const.size < LEAST_OTHER or node["axis"] != 0:
        return None
    if table.rank != 2 or not np.isfinite(rows := table.numpy()).all():
        return None
    peaks = np.abs(rows).max(1, keepdims=True)
    if rows.shape[1] < _LEAST_ROW or not (peaks > 0).any() or peaks.max() <= _UNEVEN_ROWS * np.median(peaks[peaks > 0]):
        return None
    return op.Mul(op.Gather(rows / np.where(peaks > 0, peaks, np.float32(1)), indices), op.Gather(peaks, indices))


@rule("Transpose")
def transpose_fewer_axes(op: RuleBuilder, node: Node) -> Value | None:
    """Windows of a picture take six axes, of which the batch is 1."""
    sizes = fixed_shape(x := node.inputs[0])
    if len(sizes) <= _HIGHEST_RANK or not (long := [axis for axis, size in enumerate(sizes) if size > 1]) or 0 in sizes:
        return None
    order = [long.index(axis) for axis in node["perm"] or range(len(sizes))[::-1] if axis in long]
    if len(long) > _HIGHEST_RANK:
        return None
    return op.Reshape(op.Transpose(op.Reshape(x, [sizes[axis] for axis in long]), perm=order), fixed_shape(node.output))


@rule("Expand")
def expand_fewer_axes(op: RuleBuilder, node: Node) -> Value | None:
    """With five, as for the keys that all heads share, the NPU may leave rows at 0."""
    new = fixed_shape(node.output)
    old = (1,) * (len(new) - node.inputs[0].rank) + fixed_shape(node.inputs[0])
    if (
        len(new) < _HIGHEST_RANK
        or len(long := [axis for axis, size in enumerate(new) if size > 1]) == len(new)
        or 0 in new
    ):
        return None
    return op.Reshape(op.Expand(op.Reshape(node.inputs[0], [old[at] for at in long]), [new[at] for at in long]), new)


@rule("Tanh", "Where")
def turn_a_single_matrix(op: RuleBuilder, node: Node) -> Value | None:
    """The NPU folds its rows into a tile, and at 16 bits not always as it does for the nodes around. They get mixed."""
    sizes = fixed_shape(node.output)
    if node.output.dtype != DType.FLOAT or len(sizes) >= _HIGHEST_RANK or (1, *sizes)[-3:-1] not in _FOLDED[node.op]:
        return None

    def turned(x: Value) -> Value:
        *items, _, rows, columns = (1,) * (3 - x.rank) + fixed_shape(x)
        return x if rows == 1 else op.Reshape(x, [*items, rows, 1, columns])

    return op.Reshape(op.like(node, *map(turned, node.inputs)).output, sizes)


@rule("Concat")
def roll_by_indices(op: RuleBuilder, node: Node) -> Value | None:
    """The NPU gets two of these in a row wrong, as in Swin's shifted windows."""
    split, axis = node.inputs[0].node, node["axis"] % node.output.rank
    if split.op != "Split" or split["axis"] % node.output.rank != axis or not set(node.inputs) <= set(split.outputs):
        return None
    ends = np.cumsum([fixed_shape(part)[axis] for part in split.outputs])
    places = dict(zip(split.outputs, np.split(np.arange(ends[-1]), ends[:-1]), strict=True))
    return op.Gather(split.inputs[0], np.concatenate([places[part] for part in node.inputs]), axis=axis)


@rule("Resize")
def take_the_nearest(op: RuleBuilder, node: Node) -> Value | None:
    """The NPU takes any way of finding the nearest element, and gets only one right."""
    old, new = fixed_shape(x := node.inputs[0]), fixed_shape(node.output)
    way = {name: node[name] for name in _BY_FLOOR}
    if node["mode"] != "nearest" or node["keep_aspect_ratio_policy"] != "stretch" or 0 in old + new:
        return None
    scales = np.array(new, np.float32) / np.array(old, np.float32)
    if given := node.operand("scales"):
        scales[list(node["axes"] or range(x.rank))] = given
    picks = [_nearest(*sizes, *way.values()) for sizes in zip(old, new, scales, strict=True)]
    repeats = [
        np.array_equal(places, np.arange(a).repeat(b // a)) for places, a, b in zip(picks, old, new, strict=True)
    ]
    if all(repeats) and old[:2] == new[:2]:
        return None if way == _BY_FLOOR and not node["axes"] else op.Resize(x, sizes=new, **_BY_FLOOR)
    for axis, places in enumerate(picks):
        x = x if repeats[axis] and old[axis] == new[axis] else op.Gather(x, places, axis=axis)
    return x


def _nearest(old: int, new: int, scale: np.float32, coordinates: str, rounding: str) -> Array:
    steps = np.arange(new, dtype=np.float32)
    centred = (steps + np.float32(0.5)) / scale - np.float32(0.5)
    places = {
        "asymmetric": steps / scale,
        "half_pixel": centred,
        "pytorch_half_pixel": centred * (new > 1),
        "align_corners": steps * np.float32(old - 1) / np.float32(max(new - 1, 1)),
    }.get(coordinates)
    if places is None:
        raise Unknown(f"the coordinates are {coordinates}")
    return np.asarray(_NEAREST[rounding](places).clip(0, old - 1), np.int64)


@rule("AveragePool")
def pad_the_last_window(op: RuleBuilder, node: Node) -> Value | None:
    """The NPU takes `ceil_mode`, and gets it wrong."""
    if not node["ceil_mode"] or node["auto_pad"] != "NOTSET" or max(node["dilations"] or [1]) > 1:
        return None
    x, window, count = node.inputs[0], np.array(node["kernel_shape"]), len(node["kernel_shape"])
    old, new = (np.array(fixed_shape(value)[2:]) for value in (x, node.output))
    strides, (before, after) = (
        np.array(node["strides"] or [1] * count),
        np.reshape(node["pads"] or [0] * 2 * count, (2, -1)),
    )
    needed = np.maximum((new - 1) * strides + window - before - old, 0)
    padded = op.Pad(x, [0, 0, *before.tolist(), 0, 0, *needed.tolist()]) if (before + needed).any() else x
    means = op.AveragePool(padded, kernel_shape=node["kernel_shape"], strides=node["strides"])
    first, last = (-before, old + after) if node["count_include_pad"] else (0 * old, old)
    starts = [np.arange(new[axis]) * strides[axis] - before[axis] for axis in range(count)]
    counts = (np.minimum(at + window[i], last[i]) - np.maximum(at, first[i]) for i, at in enumerate(starts))
    factors = np.asarray(window.prod() / functools.reduce(np.multiply.outer, counts), np.float32)
    return op.Mul(means, factors) if (factors != 1).any() else means


RULES = (
    multiply_rows,
    raise_to_a_float,
    take_two_at_a_time,
    omit_limits_of_nan,
    limit_once,
    add_the_negative,
    even_out_rows,
    count_from_the_start,
    drop_the_axis_first,
    pad_with_zeros,
    transpose_fewer_axes,
    expand_fewer_axes,
    turn_a_single_matrix,
    roll_by_indices,
    take_the_nearest,
    pad_the_last_window,
)
