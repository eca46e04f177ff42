"""The other operators, with varied attributes. onnx's own inference and reference kernels serve most of them."""

import numpy as np

from tests.support.random_graphs.arithmetic import NUMBERS
from tests.support.random_graphs.draft import FLOATS, PATTERNS, need, type_code
from tests.support.random_graphs.layers import window

RARE = []


def rare(function):
    RARE.append(function)
    return function


def _any_rare(d):
    d.rng.choice(RARE)(d)


PATTERNS.extend([_any_rare] * 8)
_SOME_AXES = (1, 2, 3)


def _since(d, opset, *choices):
    return d.maybe(*choices) if d.opset >= opset else None


@rare
def activation(d):
    op, names = d.one_of(
        *[(op, ["alpha"]) for op in ("Celu", "Elu", "LeakyRelu", "ThresholdedRelu", "Swish")],
        ("HardSigmoid", ["alpha", "beta"]),
        ("Selu", ["alpha", "gamma"]),
        ("Shrink", ["bias", "lambd"]),
    )
    d.node(op, d.pick(FLOATS, exact=True), **{name: d.maybe(0.5, 2.0, -1.0) for name in names})


@rare
def gelu_or_infinity(d):
    x = d.pick(FLOATS)
    d.Gelu(x, approximate=d.maybe("tanh")) if d.chance(0.5) else d.IsInf(x, detect_negative=d.maybe(0))


@rare
def bits(d):
    x = d.pick(("uint8", "uint32", "int32", "int64"))
    if d.chance(0.4):
        d.BitShift(x, np.array(d.one_of(0, 1, 3, 9, 40), x.dtype), direction=d.one_of("LEFT", "RIGHT"))
    else:
        op = d.one_of("And", "Or", "Xor", "Not")
        d.node(f"Bitwise{op}", x, None if op == "Not" else d.partner(x))


@rare
def resize(d):
    x = d.pick((*FLOATS, "uint8", "int32"), 4 if d.chance(0.7) else 2)
    factors = [1] * (x.rank - 2) + [d.one_of(1, 2, 1.5, 3, *[0.5, 0.6] * (d.opset >= 10)) for _ in range(2)]
    scales, mode = np.array(factors, np.float32), d.one_of("nearest", "linear", "cubic")
    need(mode == "nearest" or x.dtype.kind == "f")
    if d.opset < 11:
        d.node("Upsample" if d.opset < 10 else "Resize", x, scales=scales if d.opset > 8 else factors, mode=mode)
        return
    modes = ["align_corners", "asymmetric", "pytorch_half_pixel", *["half_pixel_symmetric"] * (d.opset >= 19)]
    attributes = {
        "coordinate_transformation_mode": d.maybe(*modes, *["tf_half_pixel_for_nn"] * (d.opset < 13)),
        "nearest_mode": d.maybe("floor", "ceil", "round_prefer_ceil"),
        "exclude_outside": d.maybe(1) if mode == "cubic" else None,
        "antialias": _since(d, 18, 1) if mode != "nearest" else None,
    }
    nothing = np.zeros(0, np.float32) if d.opset < 13 else None
    if d.opset >= 18 and d.chance(0.3):
        policy = d.maybe("not_larger", "not_smaller")
        d.Resize(x, sizes=[3, 2], axes=d.one_of([-2, -1], [-1, -2]), keep_aspect_ratio_policy=policy, mode=mode)
    elif d.chance(0.7):
        d.Resize(x, nothing, scales, mode=mode, **attributes)
    else:
        d.Resize(x, nothing, nothing, [*x.shape[:-2], d.one_of(1, 3, 5), d.one_of(2, 4)], mode=mode, **attributes)


@rare
def top_k(d):
    x = d.pick(NUMBERS, _SOME_AXES, exact=True)
    k = d.one_of(1, 2)
    d.node(
        "TopK", x, outputs=2, axis=d.axis(x.rank), largest=_since(d, 11, 0), **{"k": k} if d.opset < 10 else {"K": [k]}
    )


@rare
def running_totals(d):
    x = d.pick(NUMBERS, _SOME_AXES)
    d.node(d.nearly("CumSum", "CumProd"), x, np.int64(d.axis(x.rank)), exclusive=d.maybe(1), reverse=d.maybe(1))


@rare
def one_hot(d):
    x = d.pick(("int64", "int32", "float32"), (0, 1, 2), exact=True)
    indices = x if d.opset >= 11 else d.Abs(x)
    d.OneHot(indices, np.int64(d.one_of(1, 3)), np.array([2, 5], d.one_of("float32", "int64")), axis=d.maybe(0, 1, -1))


@rare
def matrices(d):
    x = d.pick(ranks=(2, 2, 3))
    match d.rng.randrange(4):
        case 0:
            d.Trilu(x, d.maybe(np.int64(1), np.int64(-2)), upper=d.maybe(0))
        case 1:
            d.EyeLike(x, k=d.maybe(1, -1, 7), dtype=d.maybe(type_code("float32"), type_code("int64")))
        case 2:
            d.Det(d.fresh("float32", d.one_of([2, 2], ["N", 3, 3])))
        case 3:
            equation = d.one_of(
                "...ij->...ji", "...ij,...kj->...ik", "...j->...", "ij,ij", "ij,kj", "ii->i", "Ba,Ba->a"
            )
            d.Einsum(*[x] * (equation.count(",") + 1), equation=equation)


@rare
def scatter_and_gather(d):
    x = d.pick(ranks=_SOME_AXES, where=lambda x: all(x.shape))
    need(all(x.shape))
    axis, reduction = d.axis(x.rank), _since(d, 16, "add", "mul", *["max", "min"] * (d.opset >= 18))
    place = d.one_of(0, x.shape[axis] - 1, -1 if d.opset >= 11 else 0)
    indices = np.full([1 if i == axis % x.rank else d.one_of(1, size) for i, size in enumerate(x.shape)], place)
    match d.rng.randrange(4):
        case 0:
            d.GatherElements(x, indices, axis=axis)
        case 1:
            op = "Scatter" if d.opset < 11 else "ScatterElements"
            d.node(op, x, indices, d.weights(indices.shape, x.dtype), axis=axis, reduction=reduction)
        case 2:
            rows = [[0], [-1]] if reduction else [[d.one_of(0, -1)]]
            d.ScatterND(x, rows, d.weights((len(rows), *x.shape[1:]), x.dtype), reduction=reduction)
        case 3:
            d.GatherND(x, np.zeros((x.shape[0], *d.one_of((1,), (2, 1))), int), batch_dims=_since(d, 12, 1))


@rare
def selections(d):
    x = d.pick(exact=True)
    match d.rng.randrange(3):
        case 0:
            d.NonZero(x)
        case 1:
            d.Compress(x, d.noise([d.one_of(1, 2, 3)], bool), axis=d.maybe(d.axis(x.rank)))
        case 2:
            d.node("Unique", x, axis=d.maybe(d.axis(x.rank)), sorted=d.maybe(0), outputs=d.one_of(1, 2, 4))


@rare
def blocks(d):
    x = d.fresh(d.rng.choice(FLOATS), [d.one_of("N", 1), d.one_of(4, 8), d.one_of("T", 2), 4])
    match d.rng.randrange(5):
        case 0:
            d.DepthToSpace(x, blocksize=2, mode=_since(d, 11, "CRD"))
        case 1:
            d.SpaceToDepth(x, blocksize=2, mode=_since(d, 28, "CRD"))
        case 2:
            d.CenterCropPad(x, [d.one_of(1, 3, 5), 3], axes=d.one_of([2, 3], [-1, 1]))
        case 3:
            columns = d.fresh("float32", ["N", 4, d.one_of(4, 9)])
            d.Col2Im(columns, [3, 3] if columns.shape[2] == 4 else [4, 4], [2, 2])
        case 4:
            lengths = np.abs(d.noise([x.shape[1]], int)) % (x.shape[0] + 1)
            d.ReverseSequence(x, lengths)


@rare
def other_normalizations(d):
    x = d.pick(FLOATS, 4, exact=True)
    match d.rng.randrange(3):
        case 0:
            d.LRN(x, size=d.one_of(1, 3, 5), alpha=d.maybe(0.5), beta=d.maybe(0.5), bias=d.maybe(2.0))
        case 1:
            d.LpNormalization(x, axis=d.maybe(0, 1), p=d.maybe(1))
        case 2:
            d.MeanVarianceNormalization(x, axes=d.maybe([1, 2, 3], [3]))


@rare
def pool_indices(d):
    x = d.pick("float32", 4, exact=True)
    attributes = {"kernel_shape": [2, 2], **window(d, 2)}
    pooled, indices = d.node("MaxPool", x, outputs=2, storage_order=d.nearly(None, 1), **attributes)
    if d.chance(0.5) and not attributes.pop("auto_pad"):
        d.MaxUnpool(pooled, indices, d.Shape(x), **attributes)


@rare
def sampling(d):
    x = d.pick("float32", 4, where=lambda x: all(x.shape))
    match d.rng.randrange(3):
        case 0:
            mode = d.maybe("nearest", "cubic" if d.opset >= 20 else "bicubic")
            grid = d.noise([x.shape[0], 2, 3, 2], "float32") / 2
            d.GridSample(x, grid, mode=mode, padding_mode=d.maybe("border", "reflection"), align_corners=d.maybe(1))
        case 1:
            shift = _since(d, 16, "output_half_pixel")
            options = {"mode": d.maybe("max"), "sampling_ratio": d.maybe(2), "spatial_scale": d.maybe(0.5)}
            box = np.array([[0, 0.5, 2, 3]], np.float32)
            d.RoiAlign(x, box, [0], output_height=2, coordinate_transformation_mode=shift, **options)
        case 2:
            d.AffineGrid(d.fresh("float32", [2, 2, 3]), [2, 1, d.one_of(2, 3), 4], align_corners=d.maybe(1))


@rare
def boxes(d):
    corners, scores = np.abs(d.noise([1, 4, 4], "float32")), d.fresh("float32", [1, 2, 4])
    limits = [d.one_of(1, 3)], d.maybe(np.float32([0.3])), d.maybe(np.float32([0.5]))
    d.NonMaxSuppression(corners, scores, *limits, center_point_box=d.maybe(1))


@rare
def quantization(d):
    x = d.pick("float32", _SOME_AXES, exact=True)
    need(all(np.isfinite(array).all() for array in x.arrays.values()))
    if d.chance(0.25):
        d.node("DynamicQuantizeLinear", x, outputs=3)
        return
    axis = _since(d, 13, d.axis(x.rank))
    shape = () if axis is None else (x.shape[axis],)
    scale, zero = (
        np.full(shape, d.one_of(0.5, 0.015625), np.float32),
        d.maybe(d.noise(shape, d.one_of("uint8", "int8"))),
    )
    d.DequantizeLinear(d.QuantizeLinear(x, scale, zero, axis=axis), scale, zero, axis=axis)


@rare
def integer_products(d):
    x, weights = d.fresh("uint8", ["N", 2, 3, 3]), d.noise([2, 2, 3, 2], "uint8")
    zeros = d.maybe(np.uint8(3)), d.maybe(np.uint8(1))
    match d.rng.randrange(3):
        case 0:
            d.MatMulInteger(x, weights[0, 0], *zeros)
        case 1:
            d.ConvInteger(x, weights, *zeros, **window(d, 2))
        case 2:
            half, zero = np.float32(0.5), np.uint8(2)
            op, right = d.one_of(("QLinearMatMul", weights[0, 0]), ("QLinearConv", weights))
            d.node(op, x, half, zero, right, half, zero, half, np.uint8(d.one_of(3, 100)))


@rare
def recurrence(d):
    x = d.pick("float32", 3, fixed=[-1])
    op, gates = d.one_of(("RNN", 1), ("GRU", 3), ("LSTM", 4))
    direction = d.maybe("reverse", "bidirectional")
    count = 2 if direction == "bidirectional" else 1
    weights = [d.noise([count, 2 * gates, size], "float32") / 4 for size in (x.shape[-1], 2)]
    optional = {
        "B": d.maybe(d.noise([count, 4 * gates], "float32")),
        "sequence_lens": d.nearly(None, np.ones(x.shape[1], np.int32)),
        "initial_h": d.nearly(None, d.noise([count, x.shape[1], 2], "float32")),
        "clip": d.nearly(None, 0.5),
        "activations": d.nearly(None, ["Relu"] * (gates + 1 >> 1) * count),
        "linear_before_reset": d.maybe(1) if op == "GRU" else None,
        "input_forget": d.nearly(None, 1) if op == "LSTM" else None,
    }
    d.node(op, x, *weights, hidden_size=2, direction=direction, outputs=d.one_of(1, 2, 2 + gates // 4), **optional)


@rare
def spectra(d):
    match d.rng.randrange(4):
        case 0:
            d.node(d.one_of("HannWindow", "HammingWindow", "BlackmanWindow"), np.int64(6), periodic=d.maybe(0))
        case 1:
            x = d.fresh("float32", ["N", d.one_of(4, 5), 3, d.one_of(1, 2)])
            axis = d.maybe(1, 2, -2)
            options = {"inverse": d.nearly(None, 1), "onesided": d.nearly(None, 1)}
            d.DFT(x, d.maybe(np.int64(4)), axis=np.int64(axis) if axis and d.opset >= 20 else axis, **options)
        case 2:
            x, frame = d.fresh("float32", ["N", 9, 1]), d.one_of([d.noise([4], "float32")], [None, np.int64(4)])
            d.STFT(x, np.int64(d.one_of(1, 2, 3)), *frame, onesided=d.maybe(0, 1))
        case 3:
            d.MelWeightMatrix(
                *map(np.int64, (d.one_of(2, 4), 16, 8000)), np.float32(d.one_of(0, 300)), np.float32(3800)
            )


@rare
def losses(d):
    x = d.pick("float32", (2, 3), fixed=[1])
    labels = np.abs(d.noise(x.shape[:1] + x.shape[2:], int)) % x.shape[1]
    op = d.one_of("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
    weights = d.maybe(np.abs(d.noise(x.shape[1:2], "float32")) + 1)
    d.node(op, x, labels, weights, reduction=d.maybe("none", "sum"), ignore_index=d.maybe(0))


@rare
def fused_attention(d):
    q, k = d.fresh("float32", ["N", 2, 3, 4]), d.fresh("float32", ["N", d.one_of(1, 2), length := d.one_of(2, 3), 4])
    if d.chance(0.6):
        mask = d.maybe(d.noise([3, length], d.one_of("bool", "float32")))
        d.Attention(q, k, k, mask, is_causal=d.maybe(1), scale=d.maybe(0.25), softcap=d.nearly(None, 2.0))
    else:
        turned = d.one_of(2, 4)
        tables = [d.noise([q.shape[0], 3, turned // 2], "float32") for _ in range(2)]
        d.RotaryEmbedding(q, *tables, interleaved=d.maybe(1), rotary_embedding_dim=turned)
