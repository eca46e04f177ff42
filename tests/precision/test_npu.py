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
from tests.precision.npu_models import (
    IMAGES,
    MASKINGS,
    ON_IMAGES,
    attention,
    detector,
    for_npu,
    grids,
    in_float,
    padded,
    single,
    uneven_channels,
    widths,
)
from tests.support.oracle import operators, run
from tests.support.random_graphs.narrowing import optimised_run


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


def test_a_few_numbers_may_come_at_any_level_too():
    model = with_weights("(float[1,48] x) => (float[1,64] y) { y = MatMul(x, w) }", w=(48, 64))
    samples = [{"x": feed["x"] * gain} for feed, gain in zip(feeds("x", (1, 48)), (1, 0.3, 0.8, 0.5), strict=False)]
    louder = [{"x": feed["x"] * 3} for feed in feeds("x", (1, 48), seed="unseen")]
    assert error_of(for_npu(model, samples), model, louder) < 0.05


@pytest.mark.parametrize("gains", [(1, 0.5, 0.9, 0.6), (1,)])
@pytest.mark.parametrize("later", [4, 0.1])
@pytest.mark.filterwarnings("ignore:with one sample")
def test_an_input_that_comes_at_any_level_has_room_for_others(gains, later):
    samples = [{"x": feed["x"] * gain} for feed, gain in zip(feeds(*IMAGES), gains, strict=False)]
    result, unseen = for_npu(model := residual_network(), samples), feeds(*IMAGES, seed="unseen")
    assert error_of(result, model, [{"x": feed["x"] * later} for feed in unseen]) < 0.05


def test_the_scores_of_attention_have_room_for_louder_inputs():
    text = """(float[1,64,256] x) => (float[1,64,256] y) {
        q = MatMul(x, wq)  k = MatMul(x, wk)  v = MatMul(x, wv)  t = Transpose<perm=[0,2,1]>(k)  p = MatMul(q, t)
        s = Mul(p, small)  a = Softmax(s)  o = MatMul(a, v)  y = Add(o, x) }"""
    model = with_weights(text, small=np.float32(1 / 64), **dict.fromkeys(("wq", "wk", "wv"), (256, 256)))
    samples = [{"x": feed["x"] * gain} for feed, gain in zip(feeds(), (1, 0.15, 0.5, 0.2), strict=True)]
    assert error_of(for_npu(model, samples), model, [{"x": feed["x"] * 2.5} for feed in feeds(seed="unseen")]) < 0.05
