"""Small models for an NPU, and what its tests ask of a result."""

import numpy as np
import onnx
import pytest

from onnxgraft import quantize
from tests.precision.models import feeds, residual_network, with_weights
from tests.support.emulator import emulated
from tests.support.oracle import noise, run
from tests.support.random_graphs.narrowing import optimised_run

IMAGES = "x", (1, 32, 12, 12)
PAIR = "QuantizeLinear", "DequantizeLinear"


def for_npu(model, samples, **options):
    result = quantize(model, target="npu", feed=samples, **options)
    onnx.checker.check_model(result, full_check=True)
    assert {entry.domain for entry in result.opset_import} == {""}
    for side in ("input", "output"):
        old, new = ([(x.name, x.type.tensor_type.elem_type) for x in getattr(m.graph, side)] for m in (model, result))
        assert old == new
    return result


def in_float(result):
    """The operators that give floats to anything but a QuantizeLinear."""
    graph = onnx.shape_inference.infer_shapes(result).graph
    floats = {x.name for x in (*graph.value_info, *graph.output) if x.type.tensor_type.elem_type == 1}
    loose = {x for node in graph.node if node.op_type != PAIR[0] for x in node.input} | {x.name for x in graph.output}
    return [node.op_type for node in graph.node if node.op_type not in PAIR and floats & loose & set(node.output)]


def grids(result):
    """The step and the zero point of each value that is rounded."""
    constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in result.graph.initializer}
    return [[constants[x] for x in node.input[1:]] for node in result.graph.node if node.op_type == PAIR[0]]


def widths(result):
    return {8 * zero.itemsize for _, zero in grids(result)}


def in_the_emulator(model, samples, *, is_whole=True):
    session = emulated(model.SerializeToString(), is_whole=is_whole)
    return [session.run(None, feed) for feed in samples]


def partly_in_the_emulator(model, samples):
    return in_the_emulator(model, samples, is_whole=False)


RUNTIMES = [optimised_run, pytest.param(in_the_emulator, marks=pytest.mark.download)]
RUNTIMES_WITH_A_CPU = [optimised_run, pytest.param(partly_in_the_emulator, marks=pytest.mark.download)]


def error_in(runtime, result, model, feed):
    [expected] = run(model, feed)
    return np.linalg.norm(runtime(result, [feed])[0] - expected) / np.linalg.norm(expected)


def attention(masking, lowest=-3e38):
    text = f"""(float[1,24,64] x, int64[1,1,24] mask) => (float[1,24,64] y) {{
        q = MatMul(x, wq)  k = Transpose<perm=[0,2,1]>(x)  p = MatMul(q, k)  s = Mul(p, small)  {masking}
        a = Softmax(masked)  y = MatMul(a, x) }}"""
    numbers = {"small": 0.04, "one": 1, "lowest": lowest}
    return with_weights(text, wq=(64, 64), **{name: np.float32(number) for name, number in numbers.items()})


def padded(length, seed=""):
    mask = (np.arange(24) < length).astype(np.int64).reshape(1, 1, 24)
    return [feed | {"mask": mask} for feed in feeds("x", (1, 24, 64), count=8, seed=seed)]


MASKINGS = {
    "added": "m = Cast<to=1>(mask)  n = Sub(one, m)  [deep] d = Mul(n, lowest)  masked = Add(s, d)",
    "chosen": "m = Cast<to=9>(mask)  [deep] masked = Where(m, s, lowest)",
}


def detector():
    text = """(float[1,32,12,12] x) => (float[1,20,12,12] y) { a = Conv<pads=[1,1,1,1]>(x, w0)  g = Sigmoid(a)
        h = Mul(a, g)  b = Conv(h, w1)  boxes = Mul(b, pixels)  c = Conv(h, w2)  scores = Sigmoid(c)
        y = Concat<axis=1>(boxes, scores) }"""
    return with_weights(text, w0=(32, 32, 3, 3), w1=(4, 32, 1, 1), w2=(16, 32, 1, 1), pixels=np.float32(640))


def single(body, opset=19, **weights):
    text = f"(float[1,32,12,12] x) => (float[A,B,C,D] y) {{ c = Conv(x, w)  {body} }}"
    return with_weights(text, opset, w=(32, 32, 1, 1), **weights)


def resized(*scales, **way):
    attributes = ", ".join(f'{name}="{word}"' for name, word in way.items())
    return single(f'y = Resize<mode="nearest"{", " * bool(way)}{attributes}>(c, "", s)', s=np.float32([1, 1, *scales]))


def pooled(attributes):
    return single(f"y = AveragePool<kernel_shape=[3,3], strides=[2,2], ceil_mode=1{attributes}>(c)")


def uneven_channels():
    gains = np.logspace(-2, 1, 32, dtype=np.float32)
    first, second = (noise(name, (32, 32, 1, 1), np.float32) / 10 for name in "ab")
    text = "(float[1,32,12,12] x) => (float[1,32,12,12] y) { a = Conv(x, w0)  r = Relu(a)  y = Conv(r, w1) }"
    return with_weights(text, w0=first * gains[:, None, None, None], w1=second / gains[:, None, None])


ON_IMAGES = {
    "residual": residual_network(),
    "uneven channels": uneven_channels(),
    "nearest, doubled": resized(2, 2),
    "nearest, uneven": resized(1.5, 0.75, nearest_mode="round_prefer_ceil"),
    "nearest, by corners": resized(2, 1, coordinate_transformation_mode="align_corners"),
    "last window": pooled(""),
    "last window, pads": pooled(", pads=[1,1,1,1]"),
    "last window, pads count": pooled(", pads=[1,1,1,1], count_include_pad=1"),
    "idle dilations": single("y = AveragePool<kernel_shape=[3,3], dilations=[1,1]>(c)"),
    "six axes": single(
        "r = Reshape(c, six)  t = Transpose<perm=[0,1,2,4,3,5]>(r)  y = Reshape(t, four)",
        six=np.int64([1, 32, 3, 4, 3, 4]),
        four=np.int64([1, 32, 9, 16]),
    ),
    "lowered": single('y = Einsum<equation="bchw,bchv->bcwv">(c, c)'),
    "spelled out": single("y = Softsign(c)"),
    "folded": single("s = Shape(c)  e = Expand(k, s)  n = Sin(e)  y = Add(c, n)", k=noise("k", (12,), np.float32)),
    "filled": single(
        "y = Pad(c, pads, fill, axes)", pads=np.int64([1, -1, 2, 1]), fill=np.float32(-20), axes=np.int64([3, 2])
    ),
    "cropped": single("y = Pad(c, pads, fill)", pads=np.int64([0, 0, -2, 0, 0, 0, 0, -1]), fill=np.float32(4)),
    "whole exponent": single("t = Tanh(c)  y = Pow(t, three)", three=np.int64(3)),
    "after a Tanh": single("t = Tanh(c)  y = Conv(t, v, b)", v=(32, 32, 1, 1), b=(32,)),
    "unit vectors": single(
        "n = ReduceL2(c, one)  m = Clip(n, tiny)  y = Div(c, m)", one=np.int64([1]), tiny=np.float32(1e-12)
    ),
    "ReLU6": single("m = Add(c, c)  y = Clip(m, low, high)", low=np.float32(0), high=np.float32(6)),
    "clipped above 0": single("y = Clip(c, low)", low=np.float32(0.1)),
    "rolled": single(
        "a, b = Split<axis=1>(c, ends)  r = Concat<axis=1>(b, a)  "
        "d, e = Split<axis=2>(r, sides)  y = Concat<axis=2>(e, d)",
        ends=np.int64([3, 29]),
        sides=np.int64([3, 9]),
    ),
    "subtracted": single(
        "n = LayerNormalization(c, g)  s = Sub(n, two)  y = Relu(s)", g=np.ones(12, np.float32), two=np.float32(2)
    ),
    "newest opset": single("y = Swish(c)", 24),
}
