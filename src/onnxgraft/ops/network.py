"""The layers of neural networks: products, convolutions, pooling, normalisation, recurrence."""

import math
from typing import Any

import numpy as np

from onnxgraft.ir import Array, Dim, Impossible, Node, Shape, Unknown, Value, well_formed
from onnxgraft.ir import dim as dims
from onnxgraft.ops import onnx_fallback
from onnxgraft.ops.elementwise import broadcast_shapes
from onnxgraft.ops.facts import Facts
from onnxgraft.ops.layout import only_element
from onnxgraft.ops.registry import Sizes, axes_in, kernel, shape
from onnxgraft.ops.traits import EVERY, SECOND, Kind, Product, Trait, declare, product

RECURRENT = ("LSTM", "GRU", "RNN")
_NORMALIZATIONS = "GroupNormalization InstanceNormalization LayerNormalization RMSNormalization"

declare(Trait.LEVELLED, [*_NORMALIZATIONS.split(), "LpNormalization", "MeanVarianceNormalization", *RECURRENT])
declare(Trait.POLE, "BatchNormalization", slice(4, 5))
declare(Trait.POLE, "LpNormalization MeanVarianceNormalization")
# They round a float to get a size, or a place.
declare(Trait.STEP, "Resize Upsample", slice(1, None))
declare(Trait.PHASE, "GridSample MaxRoiPool RoiAlign", SECOND)
declare(Trait.PER_ITEM, "Attention", EVERY)
declare(Trait.PER_ITEM, RECURRENT, slice(4, 7))


def _ranked(value: Value, least: int, most: float = math.inf) -> Shape:
    well_formed(least <= value.rank <= most, f"{value.name!r} has the wrong rank")
    return value.dims


@shape("MatMul", "MatMulInteger")
def matmul_shape(node: Node, facts: Facts) -> Shape:
    a, b = _ranked(node.inputs[0], 1), _ranked(node.inputs[1], 1)
    facts.equal(a[-1], b[-2] if len(b) > 1 else b[0])
    return broadcast_shapes(a[:-2], b[:-2]) + a[-2:-1] + (b[-1:] if len(b) > 1 else ())


@kernel("MatMul")
def matmul(node: Node, a: Array, b: Array) -> Any:
    return a @ b


@product("MatMul")
def matmul_product(node: Node, place: int, sizes: tuple[int, ...]) -> Product | None:
    if len(sizes) < 2:
        return None
    outputs = tuple(axis for axis in range(len(sizes)) if axis != len(sizes) - 1 - place)
    return Product(Kind.MATRIX if (place, len(sizes)) == (1, 2) else Kind.OTHER, 1 - place, place, sizes, outputs)


@product("Gemm")
def gemm_product(node: Node, place: int, sizes: tuple[int, ...]) -> Product | None:
    if place > 1 or len(sizes) != 2:
        return None
    if place == 0:
        return Product(Kind.OTHER, 1, 0, sizes, (int(bool(node["transA"])),), bias=2)
    is_plain = (node["transA"], node["alpha"], node["beta"]) == (0, 1, 1)
    return Product(Kind.MATRIX if is_plain else Kind.OTHER, 0, 1, sizes, (int(not node["transB"]),), bias=2)


@shape("Gemm")
def gemm_shape(node: Node, facts: Facts) -> Shape:
    other, columns = _ranked(node.inputs[1], 2, 2)[:: -1 if node["transB"] else 1]
    if (bias := node.input("C")) and bias.const and (given := _ranked(bias, 0, 2)):
        well_formed(given[-1] == 1 or not dims.differ(given[-1], columns), "its bias does not fit its weights")
    rows, inner = _ranked(node.inputs[0], 2, 2)[:: -1 if node["transA"] else 1]
    facts.equal(inner, other)
    return rows, columns


def _per_axis(node: Node, count: int, extents: Shape) -> list[tuple[Dim, int, int]]:
    """For each spatial axis: the reach of the dilated window, the stride, and all padding."""
    strides, dilations = (node[name] or (1,) * count for name in ("strides", "dilations"))
    pads = node["pads"] if node["pads"] and node["auto_pad"] in ("NOTSET", "") else (0,) * 2 * count
    fits = len(extents) == len(strides) == len(dilations) == count and len(pads) == 2 * count
    well_formed(fits and min(strides + dilations) > 0, "its window does not fit the spatial axes")
    columns = zip(extents, dilations, strides, pads[:count], pads[count:], strict=True)
    return [((extent - 1) * dilation + 1, stride, a + b) for extent, dilation, stride, a, b in columns]


def _is_same(node: Node) -> bool:
    return str(node["auto_pad"]).startswith("SAME")


def _filters(conv: Node) -> Shape:
    """The shape of the weights, which must fit the groups and the bias."""
    weight, groups, bias = _ranked(conv.inputs[1], 3), conv["group"], conv.input("B")
    well_formed(groups > 0 and 0 not in weight and not dims.differ(weight[0] % groups, 0), "its weights are no filters")
    if bias and bias.const:
        channels = weight[1] * groups if conv.op == "ConvTranspose" else weight[0]
        well_formed(not dims.differ(_ranked(bias, 1, 1)[0], channels), "its bias does not fit its weights")
    if pads := conv["pads"]:
        well_formed(len(pads) == 2 * len(weight[2:]), "its pads do not fit its weights")
    return weight


@shape("Conv", "ConvInteger")
def conv_shape(node: Node, facts: Facts) -> Shape:
    weight = _filters(node)
    batch, channels, *space = _ranked(node.inputs[0], 3)
    facts.equal(channels, weight[1] * node["group"])
    sizes = []
    for size, (reach, stride, padding) in zip(space, _per_axis(node, len(space), weight[2:]), strict=True):
        slack = size - 1 if _is_same(node) else size + padding - reach
        if isinstance(slack, int) and slack < 0:
            raise Impossible(f"a window of {reach} does not fit a size of {size}")
        facts.at_least(slack, 0)
        sizes.append(slack // stride + 1)
    return batch, weight[0], *sizes


@product("Conv")
def conv_product(node: Node, place: int, sizes: tuple[int, ...]) -> Product | None:
    return Product(Kind.CONVOLUTION, 0, 1, sizes, (0,), bias=2) if place == 1 and len(sizes) > 2 else None


@product("ConvTranspose")
def conv_transpose_product(node: Node, place: int, sizes: tuple[int, ...]) -> Product | None:
    """Its weights are `[inputs, outputs of a group, ...]`."""
    if place != 1 or len(sizes) < 3 or (groups := node["group"]) < 1 or sizes[0] % groups:
        return None
    return Product(Kind.OTHER, 0, 1, (groups, sizes[0] // groups, *sizes[1:]), (0, 2), bias=2)


@shape("ConvTranspose")
def conv_transpose_shape(node: Node, facts: Facts) -> Sizes:
    weight = _filters(node)
    batch, _, *space = _ranked(node.inputs[0], 3)
    head = batch, weight[1] * node["group"]
    if node["output_shape"] or _is_same(node):
        return head + (None,) * len(space)
    extras = node["output_padding"] or [0] * len(space)
    well_formed(len(extras) == len(space), "its output_padding does not fit the spatial axes")
    axes = zip(space, _per_axis(node, len(space), weight[2:]), extras, strict=True)
    return *head, *((size - 1) * stride + reach - padding + extra for size, (reach, stride, padding), extra in axes)


@shape("MaxPool", "AveragePool", "LpPool")
def pool_shape(node: Node, facts: Facts) -> Sizes:
    batch, channels, *space = _ranked(node.inputs[0], 3)
    sizes: list[Dim | None] = []
    for axis, (reach, stride, padding) in enumerate(_per_axis(node, len(space), node["kernel_shape"])):
        size, before = space[axis], node["pads"][axis] if padding else 0
        slack = size + padding - reach
        if _is_same(node):
            sizes.append((size + stride - 1) // stride if set(node["dilations"] or [1]) == {1} else None)
        elif stride == 1 and not node["ceil_mode"]:
            sizes.append(slack + 1)
        elif dims.low(slack) < 0:
            sizes.append(None)  # runtimes differ on a window that does not fit
        elif not node["ceil_mode"]:
            sizes.append(slack // stride + 1)
        else:  # and on a last window that starts in the padding
            last = (slack + stride - 1) // stride
            inside = dims.at_most(stride + padding, reach) or slack % stride == 0 == padding
            sizes.append(last + 1 if inside or dims.at_most(last * stride + 1, size + before) else None)
    return batch, channels, *sizes


@shape("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool")
def global_pool_shape(node: Node, facts: Facts) -> Shape:
    sizes = node.inputs[0].dims
    return sizes[:2] + (1,) * (len(sizes) - 2)


@shape("InstanceNormalization", "GroupNormalization", "RMSNormalization", "LpNormalization", "LRN", "RotaryEmbedding")
def normalization_shape(node: Node, facts: Facts) -> Shape:
    return node.inputs[0].dims


@shape("BatchNormalization")
def batch_normalization_shapes(node: Node, facts: Facts) -> list[Sizes]:
    sizes, given = node.inputs[0].dims, {value.dims for value in node.inputs[1:] if value.const}
    if given and node["spatial"] != 0:
        channels = sizes[1] if len(sizes) > 1 else 1
        fit = len(given) == 1 and all(len(shape) == 1 and not dims.differ(shape[0], channels) for shape in given)
        well_formed(fit, "its parameters do not fit the channels")
    return [sizes, *[node.inputs[3].dims] * (len(node.outputs) - 1)]


@shape("LayerNormalization")
def layer_normalization_shapes(node: Node, facts: Facts) -> list[Sizes]:
    sizes = node.inputs[0].dims
    kept = sizes[: node["axis"]]
    return [sizes, *[kept + (1,) * (len(sizes) - len(kept))] * 2]


@shape("Attention")
def attention_shapes(node: Node, facts: Facts) -> list[Sizes]:
    queries, values = _ranked(node.inputs[0], 3, 4), _ranked(node.inputs[2], 3, 4)
    well_formed(len(values) == 4 or (node["kv_num_heads"] and node["q_num_heads"]), "it does not count its heads")
    size = values[-1] if len(values) == 4 else values[-1] // node["kv_num_heads"] * node["q_num_heads"]
    others = onnx_fallback.infer(node, [value.known for value in node.outputs])[1:] if len(node.outputs) > 1 else []
    return [(*queries[:-1], size), *(shape or (None,) * 4 for shape in others)]


@product("Attention")
def attention_product(node: Node, place: int, sizes: tuple[int, ...]) -> None:
    """It multiplies, but none of its operands is weights."""


@shape("DynamicQuantizeLinear")
def dynamic_quantize_shapes(node: Node, facts: Facts) -> list[Sizes]:
    return [node.inputs[0].dims, (), ()]


@product(*RECURRENT)
def recurrent_product(node: Node, place: int, sizes: tuple[int, ...]) -> Product | None:
    return Product(Kind.OTHER, 0, place, sizes, (0, 1), bias=3) if place in (1, 2) and len(sizes) == 3 else None


@shape(*RECURRENT)
def recurrent_shapes(node: Node, facts: Facts) -> list[Sizes]:
    first, second, _ = (None,) * 3 if node.inputs[0].shape is None else _ranked(node.inputs[0], 3, 3)
    directions, hidden = 2 if node["direction"] == "bidirectional" else 1, node["hidden_size"]
    if node["layout"]:
        return [(first, second, directions, hidden), *[(first, directions, hidden)] * 2]
    return [(first, directions, second, hidden), *[(directions, second, hidden)] * 2]


@shape("Resize", "Upsample")
def resize_shape(node: Node, facts: Facts) -> Sizes:
    source = node.inputs[0].dims
    axes = axes_in(node["axes"] or range(len(source)), len(source))
    wanted: Sizes = (None,) * len(axes)
    try:
        if sizes := node.operand("sizes"):
            wanted = sizes if node["keep_aspect_ratio_policy"] in (None, "stretch") else wanted
        elif node["coordinate_transformation_mode"] != "tf_crop_and_resize":
            scales = node.operand("scales") or ()
            well_formed(len(scales) == len(axes) and np.isfinite(scales).all(), "it needs a scale for each axis")
            wanted = tuple(_scaled(source[axis], scale) for axis, scale in zip(axes, scales, strict=True))
    except Unknown:
        pass
    well_formed(len(wanted) == len(axes), "it needs a size for each axis")
    changed = dict(zip(axes, wanted, strict=True))
    return tuple(changed.get(axis, size) for axis, size in enumerate(source))


def _scaled(size: Dim, scale: float) -> Dim | None:
    if isinstance(size, int):  # runtimes multiply in single or in double precision
        exact = math.floor(size * scale)
        return exact if exact == np.floor(np.float32(size) * np.float32(scale)).item() else None
    numerator, denominator = scale.as_integer_ratio()
    return size * numerator // denominator if denominator <= 64 else None


@shape("STFT")
def stft_shape(node: Node, facts: Facts) -> Sizes:
    batch, samples = _ranked(node.inputs[0], 2, 3)[:2]
    try:
        step, given, window = only_element(node.inputs[1]), node.input("frame_length"), node.input("window")
        length = only_element(given) if given else _ranked(window, 1, 1)[0] if window else samples
        well_formed((given or window) and dims.high(step) > 0, "it has no frames")
    except Unknown:
        return batch, None, None, 2
    frames = (samples - length) // step + 1 if dims.at_most(length, samples) else None
    return batch, frames, length // 2 + 1 if node["onesided"] else length, 2
