import json
from pathlib import Path

import numpy as np
import onnx
import pytest

from onnxgraft import GraftError, GraftWarning, Model, quantize
from onnxgraft.precision.histogram import Histogram
from onnxgraft.precision.npu.grid import Grid
from onnxgraft.precision.quantizing import quantize_model
from onnxgraft.precision.request import Request
from onnxgraft.precision.spans import Span
from tests.precision.models import WIDTH, error_of, feeds, perceptron, residual_network, with_weights
from tests.support.emulator import emulated
from tests.support.oracle import noise, operators, run
from tests.support.random_graphs.narrowing import optimised_run
from tests.support.runtimes import in_openvino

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


@pytest.mark.parametrize("name", ON_IMAGES)
def test_every_operator_stands_between_pairs(name):
    result, unseen = for_npu(model := ON_IMAGES[name], feeds(*IMAGES, count=8)), feeds(*IMAGES, seed="unseen")
    assert in_float(result) == []
    assert error_of(result, model, unseen) < 0.05
    assert [dim.dim_value for dim in result.graph.input[0].type.tensor_type.shape.dim] == list(IMAGES[1])


def test_the_budget_chooses_the_bits():
    model, sizes = perceptron(), []
    for budget, bits, products in ((0.05, 8, 2), (0.012, 16, 2), (0.001, 16, 4)):
        result = for_npu(model, feeds(count=8), max_error=budget)
        assert (in_float(result), operators(result).count("Gemm")) == ([], products)
        assert max(widths(result)) == bits
        assert error_of(result, model, feeds(seed="unseen")) < budget
        sizes.append(result.ByteSize() / model.ByteSize())
    assert sizes[0] < 0.28 < 0.5 < sizes[2] < 0.56


def test_weights_have_a_scale_for_each_output_and_the_file_is_always_the_same():
    result = for_npu(residual_network(), feeds(*IMAGES))
    stored = {tensor.name: tensor for tensor in result.graph.initializer}
    producers = {node.output[0]: node for node in result.graph.node}
    weights = [producers[node.input[1]].input for node in result.graph.node if node.op_type == "Conv"]
    assert [(stored[codes].data_type, *stored[scales].dims) for codes, scales, _ in weights] == [(3, 32)] * 3
    assert for_npu(residual_network(), feeds(*IMAGES)) == result


def test_no_two_weights_for_a_picture_can_saturate():
    model = with_weights("(float[1,3,12,12] x) => (float[1,32,10,10] y) { y = Conv(x, w) }", w=(32, 3, 3, 3))
    [codes] = (x for x in for_npu(model, feeds("x", (1, 3, 12, 12))).graph.initializer if len(x.dims) == 4)
    assert np.abs(onnx.numpy_helper.to_array(codes)).max() == 63


def test_operators_that_move_elements_share_their_scale():
    model = single("t = Transpose<perm=[0,2,3,1]>(c)  y = MaxPool<kernel_shape=[2,2]>(t)")
    _, *later = grids(for_npu(model, feeds(*IMAGES)))
    assert (len(later), len(np.unique(later, axis=0))) == (3, 1)


def test_channels_are_equalised_across_layers():
    assert widths(for_npu(uneven_channels(), feeds(*IMAGES, count=8))) == {8}


@pytest.mark.parametrize("keep", [[], ["deep"]])
@pytest.mark.parametrize("lowest", [-3e38, -100])
@pytest.mark.parametrize("masking", MASKINGS)
def test_masks_are_cut_and_work_though_the_feed_has_no_padding(masking, lowest, keep):
    result = for_npu(model := attention(MASKINGS[masking], lowest), padded(24), keep=keep)
    assert bool(in_float(result)) == bool(keep)
    assert error_of(result, model, padded(5, "unseen")) < 0.05
    assert max(step for step, _ in grids(result)) < 2


def test_a_mask_that_is_an_input():
    text = "(float[8,64] x, float[64] mask) => (float[8,64] y) { s = MatMul(x, w)  m = Add(s, mask)  y = Softmax(m) }"
    samples = [feed | {"mask": np.zeros(64, np.float32)} for feed in feeds("x", (8, 64))]
    result = for_npu(with_weights(text, w=(64, 64)), samples)
    assert in_float(result) == []
    assert not run(result, samples[0] | {"mask": np.float32([0, -3e38] * 32)})[0][:, 1::2].any()


@pytest.mark.parametrize(
    "body",
    [
        "m = Add(s, tiny)  y = Log(m)",
        "m = Add(s, tiny)  r = Sqrt(m)  y = Div(c, r)",
        "m = Clip(s, tiny)  y = Div(c, m)",
    ],
)
def test_an_epsilon_still_guards_against_silence(body):
    model = single(f"p = Mul(c, c)  s = ReduceSum(p, one)  {body}", one=np.int64([1]), tiny=np.float32(1e-6))
    silence = {"x": np.zeros(IMAGES[1], np.float32)}
    np.testing.assert_allclose(run(for_npu(model, feeds(*IMAGES)), silence)[0], run(model, silence)[0], atol=0.1)


def test_an_input_with_a_default_stays_if_the_feed_gives_it():
    model = with_weights("(float[8,64] x, float[64] b) => (float[8,64] y) { y = Gemm(x, w, b) }", w=(64, 64), b=(64,))
    samples = feeds("x", (8, 64))
    both = [feed | other for feed, other in zip(samples, feeds("b", (64,)), strict=True)]
    assert error_of(for_npu(model, both), model, both) < 0.05
    with pytest.warns(GraftWarning, match="become constants: 'b'"):
        assert len(quantize(model, target="npu", feed=samples).graph.input) == 1


def test_a_model_with_nothing_on_integers():
    with pytest.warns(GraftWarning, match="no node is on integers"):
        for_npu(perceptron(dtype=np.float64), feeds(dtype=np.float64))


def test_boxes_do_not_swamp_scores():
    result, unseen = for_npu(model := detector(), feeds(*IMAGES, count=8)), feeds(*IMAGES, seed="unseen")
    expected, got = (optimised_run(one, unseen) for one in (model, result))
    assert in_float(result) == ["Concat"]
    assert np.linalg.norm((expected - got)[:, :, 4:]) < 0.05 * np.linalg.norm(expected[:, :, 4:] - 0.5)


@pytest.mark.parametrize(("gain", "bits"), [(400, 16), (1, 8)])
def test_what_makes_rare_peaks_keeps_16_bits(gain, bits):
    """A last bit near the threshold spoils a whole row, and eight samples may have no such row."""
    text = f"""(float[1,24,{WIDTH}] x) => (float[1,24,{WIDTH}] y) {{ d = Sub(x, threshold)  r = Relu(d)
        p = Mul(r, gains)  s = Add(x, p)  m = MatMul(s, w)  y = Tanh(m) }}"""
    gains = np.where(np.arange(WIDTH) % 100 == 7, gain, 0).astype(np.float32)
    model = with_weights(text, threshold=np.float32(2), gains=gains, w=(WIDTH, WIDTH))
    samples = [{"x": np.random.default_rng(seed).standard_normal((1, 24, WIDTH), np.float32)} for seed in range(8)]
    assert 8 * grids(for_npu(model, samples, max_error=0.9))[0][1].itemsize == bits


def test_an_end_that_different_runs_reach_gets_no_headroom():
    histogram = Histogram()
    for ends in ((-1, 1), (-1, 2), (-3, 1), (-3, 3), (-2, 1), (-3, 3)):
        histogram.add(np.float32(ends))
    low, high = histogram.expected(Span(-np.inf, np.inf))
    assert (low, high > 4) == (-3, True)


def test_a_range_is_chosen_by_its_error():
    histogram, everything = Histogram(), Span(-np.inf, np.inf)
    for run_number in range(100):
        histogram.add(np.random.default_rng(run_number).laplace(size=10_000).astype(np.float32))
    assert 7 < histogram.closest(everything).high < 11 < histogram.extremes().high


@pytest.mark.parametrize("bits", [8, 16])
@pytest.mark.parametrize("span", [(0, 1), (-1, 0), (-3, 1e-3), (-1e-3, 3), (2, 5), (-7e4, 9e4), (0, 0)])
def test_a_grid_holds_its_span_and_zero(span, bits):
    grid = Grid.holding(Span(*span), bits)
    assert Span(*span).within(grid.span) == pytest.approx(span, abs=grid.step / 100)
    assert grid.codes(np.float32([0])) == grid.zero


def test_a_kept_layer_stays_in_float():
    result = for_npu(model := perceptron(), feeds(), keep=["second"])
    [kept] = (tensor for tensor in result.graph.initializer if tensor.data_type == 1 and len(tensor.dims) == 2)
    assert kept.raw_data == model.graph.initializer[1].raw_data
    assert error_of(result, model, feeds(seed="unseen")) < 0.05


def test_a_model_in_float16():
    result = for_npu(model := perceptron(dtype=np.float16), feeds(dtype=np.float16))
    assert error_of(result, model, feeds(dtype=np.float16, seed="unseen")) < 0.05
    assert widths(result) == {8}


def test_a_size_buys_closeness():
    model = perceptron()
    small, large = (for_npu(model, feeds(), max_size=int(model.ByteSize() * share)) for share in (0.3, 0.6))
    assert small.ByteSize() < 0.3 * model.ByteSize() < large.ByteSize() < 0.6 * model.ByteSize()
    assert 10 * error_of(large, model, feeds()) < error_of(small, model, feeds()) < 0.02


LACKING = {
    "Resize with mode=cubic": single('[odd] y = Resize<mode="cubic">(c, "", s)', s=np.float32([1, 1, 2, 2])),
    "no whole size": single('[odd] y = Resize<mode="linear">(c, "", s)', s=np.float32([1, 1, 0.7, 1.3])),
    "an inner axis": single("[odd] y = CumSum(c, one)", one=np.int64(1)),
    "channels": single('[odd] y = Resize<mode="linear">(c, "", s)', s=np.float32([1, 2, 1, 1])),
}


@pytest.mark.parametrize("words", LACKING)
def test_what_the_npu_lacks_is_left_to_the_cpu(words):
    outcome = quantize_model(Model.from_proto(LACKING[words]), Request(feed=feeds(*IMAGES), target="npu"))
    [(name, is_on_cpu, reason)] = outcome.placement.floating
    assert (name, is_on_cpu, outcome.placement.narrow_share) == ("odd", True, 1)
    assert words in reason


def test_what_float16_cannot_hold_is_left_to_the_cpu():
    model, samples = single("[huge] m = Mul(c, x)  y = Tanh(m)"), [{"x": feed["x"] * 1000} for feed in feeds(*IMAGES)]
    request = Request(feed=samples, keep=["huge"], max_error=0.5, target="npu")
    outcome = quantize_model(Model.from_proto(model), request)
    assert [node[:2] for node in outcome.placement.floating] == [("huge", True)]
    assert "Compress" in operators(outcome.model.to_proto())


def branching(condition):
    branches = (
        "then_branch = a () => (float[1,N] p) { p = Relu(x) }, else_branch = b () => (float[1,N] q) { q = Neg(x) }"
    )
    text = f"(float[1,N] x) => (float[1,N] y) {{ {condition}  [fork] y = If<{branches}>(c) }}"
    return with_weights(text, zero=np.float32(0), four=np.int64(4))


def test_fixed_sizes_remove_control_flow():
    result = for_npu(branching("n = Size(x)  c = Greater(n, four)"), feeds("x", (1, 64)))
    assert "If" not in operators(result)
    assert run(result, {"x": -np.ones((1, 64), np.float32)})[0].max() == 0


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (perceptron(), {"feed": None}, "needs --feed"),
        (perceptron(), {"to": "int4"}, "takes int8, and not int4"),
        (perceptron(), {"target": "tpu"}, "choose cpu or npu"),
        (perceptron(), {"feed": feeds() + feeds(shape=(2, 8, WIDTH))}, "optimize .* --input-shape=x:2,64,256"),
        (perceptron(), {"feed": {"x": np.zeros((1, 8, WIDTH), np.float32)}}, "all 0, which shows no range"),
        (quantize(perceptron()), {}, "is quantised already"),
        (branching("s = ReduceSum<keepdims=0>(x)  c = Less(s, zero)"), {"feed": feeds("x", (1, 8))}, "fork.* control"),
    ],
)
def test_refusals(model, options, message):
    with pytest.raises(GraftError, match=message):
        quantize(model, **{"target": "npu", "feed": feeds()} | options)


def test_the_summary(cli):
    onnx.save(detector(), "m.onnx")
    for number, feed in enumerate(feeds(*IMAGES)):
        np.savez(f"{number}.npz", **feed)
    command = "quantize", "m.onnx", "-o", "small.onnx", "--target", "npu", *(f"--feed={n}.npz" for n in range(4))
    printed, figures = cli(*command).out, json.loads(cli(*command, "--json").out)
    assert "Nothing is left to the CPU" in printed
    assert "of the multiply-adds" in printed
    assert "Latency" not in printed
    assert figures["after"]["latency"] is None
    assert [node["is_on_cpu"] for node in figures["in_float"]] == [False]


def test_the_summary_of_a_folder_says_what_stays_in_float(cli):
    Path("two").mkdir()
    for name in ("a", "b"):
        onnx.save(detector(), f"two/{name}.onnx")
    for number, feed in enumerate(feeds(*IMAGES)):
        np.savez(f"{number}.npz", **feed)
    printed = cli("quantize", "two", "-o", "small", "--target", "npu", *(f"--feed={n}.npz" for n in range(4))).out
    assert all(
        words in printed for words in ("In float16 on the NPU", " in a.onnx and 1 more", "Nothing is left to the CPU")
    )


def in_the_emulator(model, samples):
    session = emulated(model.SerializeToString())
    return [session.run(None, feed) for feed in samples]


ELSEWHERE = {name: (model, feeds(*IMAGES, count=8)) for name, model in (ON_IMAGES | {"detector": detector()}).items()}
ELSEWHERE |= {name: (attention(masking), padded(11)) for name, masking in MASKINGS.items()}
ELSEWHERE |= {
    "perceptron": (perceptron(), feeds()),
    "shared keys": (
        with_weights(
            "(float[16,64] x) => (float[1,1,4,16,16] y) { k = MatMul(x, w)  r = Reshape(k, one)  y = Expand(r, four) }",
            w=(64, 16),
            one=np.int64([1, 1, 1, 16, 16]),
            four=np.int64([1, 1, 4, 16, 16]),
        ),
        feeds("x", (16, 64)),
    ),
    "negative indices": (
        with_weights("(int64[1,64] ids) => (float[1,64,32] y) { y = Gather(table, ids) }", table=(512, 32)),
        [{"ids": feed["ids"] - 256} for feed in feeds("ids", (1, 64), np.int64)],
    ),
}

ELSEWHERE |= {
    name: (single(body, k=np.int64([3])), feeds(*IMAGES))
    for name, body in {
        "ends in a MaxPool": "y = MaxPool<kernel_shape=[2,2], strides=[2,2]>(c)",
        "ends in a TopK": "y, places = TopK(c, k)",
        "ends in a Split": "y, z = Split<axis=1, num_outputs=2>(c)",
    }.items()
}


@pytest.mark.download
@pytest.mark.parametrize("runtime", [in_the_emulator, in_openvino])
@pytest.mark.parametrize("budget", [0.05, 0.005])
@pytest.mark.parametrize("name", ELSEWHERE)
def test_other_runtimes_have_about_the_same_error(name, budget, runtime):
    model, (*samples, unseen) = ELSEWHERE[name]
    result, [expected] = for_npu(model, samples, max_error=budget), run(model, unseen)
    here, there = (np.linalg.norm(got - expected) for [got] in (run(result, unseen), *runtime(result, [unseen])))
    assert there < 1.3 * here + 0.005 * np.linalg.norm(expected)


@pytest.mark.download
@pytest.mark.parametrize(
    "body",
    [
        "[odd] s = CumSum(c, three)  y = Tanh(s)",
        "e = Exp(c)  [odd] r = Reciprocal(e)  y = Tanh(r)",
        "r = Reshape(c, rows)  [odd] y = GRU<hidden_size=8, linear_before_reset=1>(r, u, v)",
    ],
)
def test_the_npu_does_not_claim_what_is_left_to_the_cpu(body):
    """It would claim these in float, and then fail to compile them."""
    model = single(body, three=np.int64(3), rows=np.int64([32, 1, 144]), u=(1, 24, 144), v=(1, 24, 8))
    result = for_npu(model, samples := feeds(*IMAGES), keep=["odd"])
    [got] = emulated(result.SerializeToString(), is_whole=False).run(None, samples[0])
    assert np.abs(got - run(result, samples[0])[0]).mean() < 0.02


@pytest.mark.parametrize("runtime", [optimised_run, pytest.param(in_the_emulator, marks=pytest.mark.download)])
@pytest.mark.parametrize("shape", [(8, 8), (1, 16, 24), (2, 1, 16, 8)], ids=str)
@pytest.mark.parametrize(
    "body",
    [
        "t = Tanh(x)  y = Mul(t, x)",
        "t = Tanh(x)  y = Where(c, t, low)",
        "m = MatMul(x, w)  y = Where(c, m, x)",
        "m = MatMul(x, w)  y = Where(row, m, x)",
    ],
)
def test_the_rows_of_a_single_matrix_stay_in_place(body, shape, runtime):
    sizes, row = ",".join(map(str, shape)), np.arange(shape[-1]) % 3 > 0
    text = f"(float[{sizes}] x, bool[{sizes}] c) => (float[{sizes}] y) {{ {body} }}"
    model = with_weights(text, w=(shape[-1],) * 2, low=np.float32(-3), row=row)
    samples = [feed | {"c": feed["x"][..., ::-1] > 0} for feed in feeds("x", shape)]
    result, [expected] = for_npu(model, samples, max_error=0.003), run(model, samples[0])
    assert not in_float(result)
    assert np.linalg.norm(runtime(result, samples[:1])[0] - expected) < 0.005 * np.linalg.norm(expected)


@pytest.mark.parametrize(("rows", "seen"), [(16, [16, 1, 24]), (12, [1, 12, 24])])
def test_only_a_matrix_that_the_npu_would_mix_is_turned(rows, seen):
    model = with_weights(f"(float[1,{rows},24] x) => (float[1,{rows},24] y) {{ t = Tanh(x)  y = Mul(t, x) }}")
    graph = onnx.shape_inference.infer_shapes(for_npu(model, feeds("x", (1, rows, 24)))).graph
    [name] = next(node.output for node in graph.node if node.op_type == "Tanh")
    assert [size.dim_value for x in graph.value_info if x.name == name for size in x.type.tensor_type.shape.dim] == seen


@pytest.mark.parametrize(("budget", "is_apart"), [(0.004, True), (0.2, False)])
def test_an_output_of_16_bits_is_not_one_of_several_results(budget, is_apart):
    result = for_npu(*ELSEWHERE["ends in a MaxPool"], max_error=budget)
    assert ("Reshape" in operators(result)) == is_apart


def test_a_few_numbers_may_come_at_any_level_too():
    model = with_weights("(float[1,48] x) => (float[1,64] y) { y = MatMul(x, w) }", w=(48, 64))
    samples = [{"x": feed["x"] * gain} for feed, gain in zip(feeds("x", (1, 48)), (1, 0.3, 0.8, 0.5), strict=False)]
    louder = [{"x": feed["x"] * 3} for feed in feeds("x", (1, 48), seed="unseen")]
    assert error_of(for_npu(model, samples), model, louder) < 0.05


@pytest.mark.parametrize("runtime", [optimised_run, pytest.param(in_the_emulator, marks=pytest.mark.download)])
def test_no_room_for_louder_inputs_costs_a_product_of_two_values_its_digits(runtime):
    text = """(float[1,64,256] x) => (float[1,64,64] y) {
        a = MatMul(x, w)  t = Transpose<perm=[0,2,1]>(x)  y = MatMul(a, t) }"""
    model, given = with_weights(text, w=(256, 256)), feeds("x", (1, 64, 256), count=8)
    samples = [{"x": feed["x"] * gain} for feed, gain in zip(given, (1, 0.15, 0.5, 0.2) * 2, strict=True)]
    result = for_npu(model, samples)
    assert not in_float(result)
    for feed, got in zip(samples[:4], runtime(result, samples[:4]), strict=True):
        [expected] = run(model, feed)
        assert np.linalg.norm(got - expected) < 0.05 * np.linalg.norm(expected)


@pytest.mark.parametrize("gains", [(1, 0.5, 0.9, 0.6), (1,)])
@pytest.mark.parametrize("later", [4, 0.1])
@pytest.mark.filterwarnings("ignore:with one sample")
def test_an_input_that_comes_at_any_level_has_room_for_others(gains, later):
    samples = [{"x": feed["x"] * gain} for feed, gain in zip(feeds(*IMAGES), gains, strict=False)]
    result, unseen = for_npu(model := residual_network(), samples), feeds(*IMAGES, seed="unseen")
    assert error_of(result, model, [{"x": feed["x"] * later} for feed in unseen]) < 0.05


@pytest.mark.download
def test_the_best_class_in_the_emulator():
    text = "(float[1,32,12,12] x) => (int64[1,1,12,12] y) { c = Conv(x, w)  y = ArgMax<axis=1>(c) }"
    result = for_npu(with_weights(text, w=(32, 32, 1, 1)), samples := feeds(*IMAGES))
    assert np.mean(in_the_emulator(result, samples[:1])[0][0] == run(result, samples[0])[0]) > 0.95
