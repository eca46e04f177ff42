"""The layers of neural networks: products, convolutions, pooling, normalisation, recurrence."""

import math
from typing import Any

import numpy as np

from onnxgraft.ir import Array, Dim, Node, Shape, Unknown
from onnxgraft.ir import dim as dims
from onnxgraft.ops import borrowed
from onnxgraft.ops.elementwise import broadcast_shapes
from onnxgraft.ops.facts import Facts
from onnxgraft.ops.registry import Sizes, axes_in, kernel, shape


@shape("MatMul", "MatMulInteger")
def matmul_shape(node: Node, facts: Facts) -> Shape:
    a, b = node.inputs[0].dims, node.inputs[1].dims
    facts.equal(a[-1], b[-2] if len(b) > 1 else b[0])
    return broadcast_shapes(a[:-2], b[:-2]) + a[-2:-1] + (b[-1:] if len(b) > 1 else ())


@kernel("MatMul")
def matmul(node: Node, a: Array, b: Array) -> Any:
    return a @ b


@shape("Gemm")
def gemm_shape(node: Node, facts: Facts) -> Shape:
    rows, inner = node.inputs[0].dims[:: -1 if node["transA"] else 1]
    other, columns = node.inputs[1].dims[:: -1 if node["transB"] else 1]
    facts.equal(inner, other)
    return rows, columns


def _per_axis(node: Node, count: int, extents: Shape) -> list[tuple[Dim, int, int]]:
    """For each spatial axis: the reach of the dilated window, the stride, and all padding."""
    strides, dilations = (node[name] or (1,) * count for name in ("strides", "dilations"))
    pads = node["pads"] if node["pads"] and node["auto_pad"] in ("NOTSET", "") else (0,) * 2 * count
    columns = zip(extents, dilations, strides, pads[:count], pads[count:], strict=True)
    return [((extent - 1) * dilation + 1, stride, a + b) for extent, dilation, stride, a, b in columns]


def _is_same(node: Node) -> bool:
    return str(node["auto_pad"]).startswith("SAME")


@shape("Conv", "ConvInteger")
def conv_shape(node: Node, facts: Facts) -> Shape:
    (batch, channels, *space), weight = node.inputs[0].dims, node.inputs[1].dims
    facts.equal(channels, weight[1] * node["group"])
    sizes = []
    for size, (reach, stride, padding) in zip(space, _per_axis(node, len(space), weight[2:]), strict=True):
        slack = size - 1 if _is_same(node) else size + padding - reach
        facts.at_least(slack, 0)  # runtimes refuse a window that does not fit
        sizes.append(slack // stride + 1)
    return batch, weight[0], *sizes


@shape("ConvTranspose")
def conv_transpose_shape(node: Node, facts: Facts) -> Sizes:
    (batch, _, *space), weight = node.inputs[0].dims, node.inputs[1].dims
    head = batch, weight[1] * node["group"]
    if node["output_shape"] or _is_same(node):
        return head + (None,) * len(space)
    axes = zip(space, _per_axis(node, len(space), weight[2:]), node["output_padding"] or [0] * len(space), strict=True)
    return *head, *((size - 1) * stride + reach - padding + extra for size, (reach, stride, padding), extra in axes)


@shape("MaxPool", "AveragePool", "LpPool")
def pool_shape(node: Node, facts: Facts) -> Sizes:
    batch, channels, *space = node.inputs[0].dims
    sizes: list[Dim | None] = []
    for size, (reach, stride, padding) in zip(space, _per_axis(node, len(space), node["kernel_shape"]), strict=True):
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
            inside = dims.at_most(stride + padding, reach) or slack % stride == 0 == padding
            sizes.append((slack + stride - 1) // stride + 1 if inside else None)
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
    return [node.inputs[0].dims, *[node.inputs[3].dims] * (len(node.outputs) - 1)]


@shape("LayerNormalization")
def layer_normalization_shapes(node: Node, facts: Facts) -> list[Sizes]:
    sizes = node.inputs[0].dims
    kept = sizes[: node["axis"]]
    return [sizes, *[kept + (1,) * (len(sizes) - len(kept))] * 2]


@shape("Attention")
def attention_shapes(node: Node, facts: Facts) -> list[Sizes]:
    queries, values = node.inputs[0].dims, node.inputs[2].dims
    size = values[-1] if len(values) == 4 else values[-1] // node["kv_num_heads"] * node["q_num_heads"]
    others = borrowed.infer(node)[1:] if len(node.outputs) > 1 else []
    return [(*queries[:-1], size), *(shape or (None,) * 4 for shape in others)]


@shape("DynamicQuantizeLinear")
def dynamic_quantize_shapes(node: Node, facts: Facts) -> list[Sizes]:
    return [node.inputs[0].dims, (), ()]


@shape("LSTM", "GRU", "RNN")
def recurrent_shapes(node: Node, facts: Facts) -> list[Sizes]:
    first, second, _ = node.inputs[0].shape or (None, None, None)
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
            scales = zip(axes, node.operand("scales") or (), strict=True)
            wanted = tuple(_scaled(source[axis], scale) for axis, scale in scales)
    except Unknown:
        pass
    changed = dict(zip(axes, wanted, strict=True))
    return tuple(changed.get(axis, size) for axis, size in enumerate(source))


def _scaled(size: Dim, scale: float) -> Dim | None:
    if isinstance(size, int):  # runtimes multiply in single or in double precision
        exact = math.floor(size * scale)
        return exact if exact == math.floor(np.float32(size) * np.float32(scale)) else None
    numerator, denominator = scale.as_integer_ratio()
    return size * numerator // denominator if denominator <= 64 else None


@shape("STFT")
def stft_shape(node: Node, facts: Facts) -> Sizes:
    batch, samples = node.inputs[0].dims[:2]
    try:
        (step,), window = node.inputs[1].elements(), node.input("window")
        (length,) = node.operand("frame_length") or (window.dims if window else ())
    except Unknown:
        return batch, None, None, 2
    frames = (samples - length) // step + 1 if dims.at_most(length, samples) else None
    return batch, frames, length // 2 + 1 if node["onesided"] else length, 2
