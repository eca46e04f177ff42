import json
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from onnxgraft import GraftError, GraftWarning, quantize
from onnxgraft.precision.scheme import Feedback, Scheme
from tests.precision.models import (
    WIDTH,
    error_of,
    feeds,
    perceptron,
    residual_network,
    tied_language_model,
    with_weights,
)
from tests.support.oracle import noise, operators, run
from tests.support.random_graphs.narrowing import optimised_run

ROWS = f"(float[N,T,{WIDTH}] x) => (float[N,T,{WIDTH}] y)"
IDS, IMAGES = ("ids", (1, 64), np.int64), ("x", (1, 32, 16, 16))


def checked(model, **options):
    result = quantize(model, **options)
    onnx.checker.check_model(result, full_check=True)
    assert (result.graph.input, result.graph.output) == (model.graph.input, model.graph.output)
    assert {entry.domain for entry in result.opset_import} == {""}
    return result


def share(result, model):
    return result.ByteSize() / model.ByteSize()


def test_without_a_feed_nothing_is_run(monkeypatch):
    model = perceptron(9)
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "onnxruntime", None)
        result = checked(model)
    assert (operators(result).count("MatMulInteger"), result.opset_import[0].version) == (2, 11)
    assert share(result, model) < 0.27
    assert error_of(result, model, feeds()) < 0.02
    assert np.isfinite(run(result, {"x": np.zeros((1, 2, WIDTH), np.float32)})[0]).all()
    assert run(result, {"x": np.zeros((1, 0, WIDTH), np.float32)})[0].shape == (1, 0, WIDTH)


@pytest.mark.parametrize(
    ("to", "budget", "size"), [("int8", 0.05, 0.29), ("int8", 0.012, 0.52), ("int4", 0.2, 0.18), ("int4", 0.13, 0.22)]
)
def test_the_budget_holds_on_other_samples(to, budget, size):
    result = checked(model := perceptron(), to=to, feed=iter(feeds()), max_error=budget)
    assert budget / 100 < error_of(result, model, feeds(seed="unseen")) <= budget
    assert share(result, model) < size


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
@pytest.mark.parametrize("to", ["int8", "int4"])
def test_other_floats(dtype, to):
    result = checked(model := perceptron(dtype=dtype), to=to, feed=feeds(dtype=dtype))
    assert error_of(result, model, feeds(dtype=dtype)) < (0.03 if to == "int8" else 0.2)
    assert share(result, model) < 0.55


def test_outliers_are_equalised_and_a_tied_weight_is_stored_once():
    model, unseen = tied_language_model(), feeds(*IDS, seed="unseen")
    result = checked(model, feed=feeds(*IDS), measure="numbers")
    assert max(error_of(one, model, unseen) for one in (result, quantize(model))) < 0.03
    assert (operators(result).count("MatMulInteger"), operators(result).count("DynamicQuantizeLinear")) == (3, 2)
    assert sum(np.prod(tensor.dims) == 512 * WIDTH for tensor in result.graph.initializer) == 1
    assert error_of(small := checked(model, to="int4", feed=feeds(*IDS)), model, unseen) < 0.2
    assert small.ByteSize() < result.ByteSize()


def test_the_harmful_layer_alone_stays_wide():
    """The first result is far larger than what the subtraction leaves of it."""
    text = f"{ROWS} {{ a = MatMul(x, w0)  d = Sub(a, x)  m = MatMul(d, w1)  y = MatMul(m, w2) }}"
    nearly_one = np.eye(WIDTH, dtype=np.float32) + noise("w", (WIDTH, WIDTH), np.float32) / 2000
    model = with_weights(text, w0=nearly_one, w1=(WIDTH, WIDTH), w2=(WIDTH, WIDTH))
    result = checked(model, feed=feeds())
    assert (operators(result).count("MatMulInteger"), error_of(result, model, feeds(seed="unseen")) < 0.05) == (2, True)


def test_convolutions_stay_integers_from_one_to_the_next():
    result = checked(model := residual_network(), feed=feeds(*IMAGES))
    assert (operators(result).count("QuantizeLinear"), "Relu" in operators(result)) == (5, False)
    assert result.opset_import[0].version == 13
    assert error_of(result, model, feeds(*IMAGES, seed="unseen")) < 0.05
    with pytest.warns(GraftWarning, match="nothing to gain"):
        assert sorted(operators(quantize(result))) == sorted(operators(result))


def test_a_resize_of_chosen_axes_loads_before_integer_convolutions():
    text = """(float[N,H,W,32] x) => (float[N,32,16,16] y) <int64[2] size = {16, 16}> {
        t = Transpose<perm=[0,3,1,2]>(x)  r = Resize<axes=[2,3], mode="linear">(t, , , size)
        y = Conv<pads=[1,1,1,1]>(r, w) }"""
    result = checked(with_weights(text, 18, w=(32, 32, 3, 3)), feed=feeds(shape=(1, 20, 20, 32)))
    assert "Resize" in operators(result)


@pytest.mark.parametrize("dilation", [1, 2])
def test_an_average_pool_with_dilations_loads_between_convolutions(dilation):
    text = f"""(float[N,64,24,24] x) => (float[N,64,H,W] y) {{
        a = Conv(x, w)  p = AveragePool<kernel_shape=[2,2], dilations=[{dilation},{dilation}]>(a)  y = Conv(p, v) }}"""
    model = with_weights(text, 19, w=(64, 64, 3, 3), v=(64, 64, 3, 3))
    result = checked(model, feed=feeds(shape=(1, 64, 24, 24)))
    assert ("QuantizeLinear" in operators(result)) == (dilation == 1)


@pytest.mark.parametrize("to", ["int8", "int4"])
@pytest.mark.parametrize("feed", [None, feeds(shape=(2, 8, 32))], ids=["no feed", "feed"])
@pytest.mark.parametrize(
    ("body", "weights"),
    [
        ("y = ConvTranspose(x, w)", {"w": (8, 16, 32)}),
        ("y = Conv<group=8>(x, w)", {"w": (64, 1, 32)}),
        ("y = LSTM<hidden_size=32>(x, w, r)", {"w": (1, 128, 32), "r": (1, 128, 32)}),
        ("y = GRU<hidden_size=32>(x, w, r)", {"w": (1, 96, 32), "r": (1, 96, 32)}),
        ("y = ConvTranspose<group=2>(x, w)", {"w": (8, 16, 32)}),
        ("y = MatMul(w, x)", {"w": (2, 256, 8)}),
        ("f = Flatten(x)  y = Gemm<transB=1>(f, w, b)", {"w": (256, 256), "b": (256,)}),
        ("f = Flatten(x)  y = Gemm<alpha=2.0>(f, w)", {"w": (256, 64)}),
        ("f = Flatten(x)  h = MatMul(f, w)  t = Transpose(w)  y = MatMul(h, t)", {"w": (256, 128)}),
    ],
)
def test_every_kind_of_weight_is_stored_small(body, weights, feed, to):
    model = with_weights(f"(float[N,8,32] x) => (float[] y) {{ {body} }}", **weights)
    result = quantize(model, to=to, feed=feed, max_error=feed and 0.5)
    assert share(result, model) < 0.4
    assert error_of(result, model, feeds(shape=(2, 8, 32))) < (0.04 if to == "int8" else 0.3)


def branching():
    then = f"t () => (float[N,T,{WIDTH}] p) {{ m = local.Layer(x, w0)  p = MatMul(m, w1) }}"
    body = f"""b (int64 i, bool go, float[N,T,{WIDTH}] s) => (bool on, float[N,T,{WIDTH}] n) {{
        on = Identity(go)  n = MatMul(s, w1) }}"""
    other = f"e () => (float[N,T,{WIDTH}] q) {{ q = Loop<body={body}>(two, , x) }}"
    text = f"""<ir_version: 10, opset_import: ["": 17, "local": 1]>
        g (float[N,T,{WIDTH}] x, bool c) => (float[N,T,{WIDTH}] y) {{
            y = If<then_branch={then}, else_branch={other}>(c) }}
        <domain: "local", opset_import: ["": 17]> Layer (a, w) => (r) {{ m = MatMul(a, w)  r = Tanh(m) }}"""
    samples = [feed | {"c": np.array(index % 4 < 2)} for index, feed in enumerate(feeds(count=8))]
    return with_weights(text, w0=(WIDTH, WIDTH), w1=(WIDTH, WIDTH), two=np.int64(2)), samples


@pytest.mark.parametrize(("to", "error", "size"), [("int8", 0.05, 0.3), ("int4", 0.2, 0.25), ("float16", 0.01, 0.52)])
def test_subgraphs_and_functions(to, error, size):
    model, samples = branching()
    for result in (checked(model, to=to), checked(model, to=to, feed=samples)):
        assert (error_of(result, model, samples) < error, share(result, model) < size) == (True, True)


def test_a_branch_that_never_ran_is_pointed_out():
    model, samples = branching()
    with pytest.warns(GraftWarning, match="1 of 3 products and convolutions never ran"):
        assert error_of(quantize(model, feed=samples[:2]), model, samples) < 0.05


def test_integer_outputs_are_judged_by_the_share_that_changes():
    text = f"(float[N,T,{WIDTH}] x) => (int64[N,T,1] y) {{ m = MatMul(x, w)  y = ArgMax<axis=2>(m) }}"
    model = with_weights(text, w=(WIDTH, WIDTH))
    rough, exact = (checked(model, feed=feeds(), max_error=budget) for budget in (0.2, 0.004))
    assert ("MatMulInteger" in operators(rough), "MatMulInteger" in operators(exact)) == (True, False)


@pytest.mark.parametrize(("keep", "left"), [(["first"], 1), ("sec*", 1), (["w1"], 1), (["Relu"], 2)])
def test_keep(keep, left):
    assert operators(checked(perceptron(), keep=keep)).count("MatMulInteger") == left


@pytest.mark.parametrize("options", [{}, {"reduce_range": False}])
def test_pairs_of_weights_cannot_saturate_by_default(options):
    tensors = checked(perceptron(), **options).graph.initializer
    codes = [onnx.numpy_helper.to_array(t).astype(int) for t in tensors if t.name.endswith(".codes")]
    assert [(abs(w).max(), abs(w[::2] + w[1::2]).max() > 128) for w in codes] == [(127, bool(options))] * 2


def test_masks_stay_as_they_are():
    mask = np.triu(np.full((64, 64), -3e38, np.float32), 1)
    model = with_weights("(float[64,64] x) => (float[64,64] y) { m = Add(x, mask)  y = Softmax(m) }", mask=mask)
    with pytest.warns(GraftWarning, match="nothing to gain"):
        assert quantize(model).graph.initializer == model.graph.initializer


def test_what_is_said_plainly():
    with pytest.warns(GraftWarning, match="nothing to gain within an error of 1e-06"):
        assert operators(quantize(perceptron(), feed=feeds(), max_error=1e-6)) == operators(perceptron())
    with pytest.warns(GraftWarning, match="with one sample"):
        quantize(perceptron(), feed=feeds()[0])
    quantize(perceptron(), feed=feeds(shape=(2, 64, WIDTH))[0])
    text = "(float[N,T,256] x) => (float[N,T,256] y) { m = MatMul(x, w)  a = Mul(m, k)  b = Mul(a, k)  y = Sin(b) }"
    with pytest.warns(GraftWarning, match="magnifies rounding"), pytest.warns(GraftWarning, match="nothing to gain"):
        quantize(with_weights(text, w=(256, 256), k=np.float32(900.1)), feed=feeds())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"to": "int3"}, "choose int8, int4, float16"),
        ({"max_error": 0.1}, "needs --feed"),
        ({"feed": feeds(), "max_error": -1}, "is a share"),
        ({"feed": []}, "`feed` is empty"),
        ({"feed": [*feeds(), {"x": np.full((1, 1, WIDTH), np.nan)}]}, "feed 5: the input 'x' holds NaN"),
        ({"feed": feeds(shape=(1, 3))}, "feed 1: the input 'x' is float"),
        ({"keep": ["frist"]}, "did you mean 'first'"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(GraftError, match=message):
        quantize(perceptron(), **options)


def test_feedback_lowers_the_error_on_correlated_inputs():
    matrix, rows = (
        noise("w", (64, 128), np.float32),
        noise("x", (512, 8), np.float32) @ noise("m", (8, 128), np.float32),
    )
    scheme = Scheme(4, (1, 32), has_zero_point=True)
    plain = scheme.rounded(matrix, scheme.grid(matrix)), scheme.grid(matrix)
    fed = scheme.rounded_in_blocks(matrix, Feedback.of(rows.T @ rows, len(rows)))
    errors = [np.linalg.norm(rows @ (matrix - scheme.decoded(*codes)).T) for codes in (plain, fed)]
    assert errors[1] < errors[0] / 2


def test_the_command(cli):
    onnx.save(perceptron(), "m.onnx")
    Path("samples").mkdir()
    assert "the folder has no .npz" in cli("quantize", "m.onnx", "-o", "o.onnx", "--feed", "samples").err
    assert not Path("o.onnx").exists()
    assert "The error is unmeasured" in cli("quantize", "m.onnx", "-o", "o.onnx").out
    for index, feed in enumerate(feeds()):
        np.savez(f"samples/{index}.npz", **feed)
    out = cli("quantize", "m.onnx", "-o", "o.onnx", "--feed", "samples", "--to", "INT4").out
    assert all(
        words in out for words in ("Size", "Latency", "Error", "relative L2", "Opset", "int4 in blocks", "second")
    )
    report = json.loads(cli("quantize", "m.onnx", "-o", "o.onnx", "--feed", "samples", "--json").out)
    assert (report["forms"], report["after"]["bytes"]) == (
        {"int8, dynamic by row": 2},
        Path("o.onnx").stat().st_size,
    )
    assert 1 < report["error"] / error_of(onnx.load("o.onnx"), perceptron(), feeds()[1:3]) < 1.3  # less its offset


@pytest.mark.parametrize(("rows", "blocks"), [(64, 2), (300, 0)])
def test_int4_is_decoded_at_loading_where_many_rows_would_make_it_slow(rows, blocks):
    result = checked(model := perceptron(), to="int4", feed=feeds(shape=(1, rows, WIDTH)))
    assert (operators(result).count("DequantizeLinear"), share(result, model) < 0.18) == (blocks, True)
    assert error_of(result, model, feeds(seed="unseen")) < 0.2


def block_sizes(graph):
    return {one.i for node in graph.node for one in node.attribute if one.name == "block_size"}


@pytest.mark.parametrize(("options", "block"), [({"feed": feeds(), "max_error": 0.5}, 128), ({}, 32)])
def test_blocks_are_as_large_as_the_budget_allows(options, block):
    assert block_sizes(checked(perceptron(), to="int4", **options).graph) == {block}


@pytest.mark.parametrize(("outputs", "lowest"), [("", (-8.5, -8)), (", float[N,32,H,W] a", (-200, -100))])
def test_no_codes_are_spent_far_below_0_before_a_swish(outputs, lowest):
    text = f"""(float[N,32,H,W] x) => (float[N,32,H,W] y{outputs}) {{
        a = Conv<pads=[1,1,1,1]>(x, w0, b)  g = Sigmoid(a)  s = Mul(a, g)  y = Conv<pads=[1,1,1,1]>(s, w1) }}"""
    model = with_weights(text, w0=(32, 32, 3, 3), w1=(32, 32, 3, 3), b=np.float32([-100] + [0] * 31))
    result = checked(model, feed=feeds(*IMAGES), max_error=0.9)
    constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in result.graph.initializer}
    _, of_a, *_ = (node for node in result.graph.node if node.op_type == "QuantizeLinear")
    assert lowest[0] < -constants[of_a.input[1]] * constants[of_a.input[2]] < lowest[1]
    assert outputs or error_of(result, model, feeds(*IMAGES, seed="unseen")) < 0.05


@pytest.mark.parametrize(("loudness", "most"), [((1, 1, 1, 2, 1, 1, 1, 1), 0.05), ((1,) * 8, 1)])
def test_a_range_that_varies_between_samples_gets_headroom(loudness, most, monkeypatch):
    monkeypatch.setattr("onnxgraft.precision.levels._STEADY", np.inf)
    samples = [{"x": feed["x"] * gain} for feed, gain in zip(feeds(*IMAGES, count=8), loudness, strict=True)]
    result = checked(model := residual_network(), feed=samples, max_error=0.9)
    louder = [{"x": feed["x"] * 3} for feed in feeds(*IMAGES, seed="unseen")]
    assert most / 10 < error_of(result, model, louder) < most


GAINS = (1, 0.5, 0.9, 1.1, 1, 0.6, 1.1, 0.9)


@pytest.mark.parametrize("gains", [GAINS, (1, 2)])
@pytest.mark.parametrize("kind", [np.positive, np.rint], ids=["floats", "counts"])
def test_an_input_that_comes_at_any_level_gets_no_fixed_scales(gains, kind):
    samples = [{"x": kind(feed["x"] * 8 * gain)} for feed, gain in zip(feeds(*IMAGES, count=8), gains, strict=False)]
    # A changed copy of the loudest shows no limit.
    loudest = max((sample["x"] for sample in samples), key=lambda x: abs(x).max())
    result = checked(model := residual_network(), feed=[*samples, {"x": loudest * (abs(loudest) > 1)}])
    assert error_of(result, model, [{"x": feed["x"] * 64} for feed in feeds(*IMAGES, seed="unseen")]) < 0.05


@pytest.mark.parametrize("gains", [(1,), (1, 1.1), (1, 1.2, 0.9)])
@pytest.mark.filterwarnings("ignore:with one sample")
def test_a_few_samples_may_be_alike_by_chance(gains):
    peaking = (feed["x"] / abs(feed["x"]).max() for feed in feeds(*IMAGES))
    samples = [{"x": x * gain} for x, gain in zip(peaking, gains, strict=False)]
    result = checked(model := residual_network(), feed=samples)
    assert error_of(result, model, [{"x": feed["x"] * 8} for feed in feeds(*IMAGES, seed="unseen")]) < 0.05


@pytest.mark.parametrize(("applied", "low", "high"), [("Mul", 0, 1), ("Max", -1e9, 0)])
def test_a_mask_that_is_the_same_in_all_samples_has_a_limit(applied, low, high):
    text = f"""(float[N,32,H,W] x, float[W] mask) => (float[N,32,H,W] y) {{ m = {applied}(x, mask)
        a = Conv<pads=[1,1,1,1]>(m, w0)  r = Relu(a)  y = Conv<pads=[1,1,1,1]>(r, w1) }}"""
    model = with_weights(text, w0=(32, 32, 3, 3), w1=(32, 32, 3, 3))
    mask = np.float32([low] + [high] * (IMAGES[1][-1] - 1))
    samples = [feed | {"mask": mask} for feed in feeds(*IMAGES)]
    assert "QuantizeLinear" in operators(checked(model, feed=samples, max_error=0.9))


@pytest.mark.parametrize(("count", "rows"), [(8, 64), (2, 160)])
def test_a_huge_channel_in_some_samples_warns_of_others(count, rows):
    def with_peak(feed, channel):
        x = feed["x"].clip(-2, 2)
        x[0, 0, channel] = 300
        return {"x": x}

    text = f"(float[1,T,{WIDTH}] x) => (float[1,T,{WIDTH}] y) {{ m = MatMul(x, w)  y = Tanh(m) }}"
    plain = [{"x": feed["x"].clip(-2, 2)} for feed in feeds(shape=(1, rows, WIDTH), count=count)]
    result = checked(model := with_weights(text, w=(WIDTH, WIDTH)), feed=[with_peak(plain[0], 7), *plain[1:]])
    assert "MatMulInteger" in operators(result)
    assert error_of(result, model, [with_peak(feed, 107) for feed in feeds(seed="unseen")]) < 0.05


@pytest.mark.parametrize(
    ("limited", "is_fixed"),
    [(lambda x: np.rint(x * 16) / 16, True), (lambda x: x.clip(-2, 2), True), (np.positive, False)],
    ids=["pixels", "clipped", "no limit"],
)
def test_an_input_with_a_limit_gets_fixed_scales_though_some_samples_are_faint(limited, is_fixed):
    text = """(float[N,3,H,W] x) => (float[N,32,H,W] y) {
        a = Conv<pads=[1,1,1,1]>(x, w0)  r = Relu(a)  y = Conv<pads=[1,1,1,1]>(r, w1) }"""
    model, pictures = with_weights(text, w0=(32, 3, 3, 3), w1=(32, 32, 3, 3)), feeds("x", (1, 3, 32, 32), count=8)
    samples = [{"x": limited(feed["x"] * gain)} for feed, gain in zip(pictures, GAINS, strict=True)]
    assert ("QuantizeLinear" in operators(checked(model, feed=samples, max_error=0.9))) == is_fixed


def test_headroom_ends_at_the_limit_of_a_clip(monkeypatch):
    monkeypatch.setattr("onnxgraft.precision.levels._STEADY", np.inf)
    text = """(float[N,32,H,W] x) => (float[N,32,H,W] y) {
        a = Conv<pads=[1,1,1,1]>(x, w0)  r = Clip(a, low, high)
        c = Conv<pads=[1,1,1,1]>(r, w1)  y = Clip(c, low, high) }"""
    model = with_weights(text, w0=(32, 32, 3, 3), w1=(32, 32, 3, 3), low=np.float32(0), high=np.float32(6))
    samples = [{"x": feed["x"] * (2 if at == 3 else 0.5)} for at, feed in enumerate(feeds(*IMAGES, count=8))]
    result, louder = checked(model, feed=samples, max_error=0.9), [{"x": samples[0]["x"] * 8}]
    assert "Clip" not in operators(result)
    assert run(result, louder[0])[0].max() == pytest.approx(6)
    assert error_of(result, model, louder) < 0.05


def test_a_branch_that_never_ran_keeps_small_blocks():
    text = f"""(float[N,T,{WIDTH}] x, bool c) => (float[N,T,{WIDTH}] y) {{ y = If(c) <
        then_branch = a () => (float[N,T,{WIDTH}] p) {{ p = MatMul(x, w0) }},
        else_branch = b () => (float[N,T,{WIDTH}] q) {{ q = MatMul(x, w1) }}> }}"""
    model = with_weights(text, w0=(WIDTH, WIDTH), w1=(WIDTH, WIDTH))
    with pytest.warns(GraftWarning, match="never ran"):
        result = checked(model, to="int4", feed=[feed | {"c": np.array(True)} for feed in feeds()], max_error=0.5)
    [choice] = (node for node in result.graph.node if node.op_type == "If")
    assert {one.name: block_sizes(one.g) for one in choice.attribute} == {"then_branch": {128}, "else_branch": {32}}


@pytest.mark.parametrize(("loud", "has_margin"), [((0,), True), ((), False)])
def test_the_summary_allows_for_hard_samples_among_those_that_were_fitted(cli, loud, has_margin):
    onnx.save(model := with_weights(f"{ROWS} {{ m = MatMul(x, w)  y = Tanh(m) }}", w=(WIDTH, WIDTH)), "m.onnx")
    samples = [{"x": feed["x"] * (100 if at in loud else 1)} for at, feed in enumerate(feeds(count=8))]
    Path("samples").mkdir()
    for at, feed in enumerate(samples):
        np.savez(f"samples/{at}.npz", **feed)
    words = "quantize", "m.onnx", "-o", "o.onnx", "--feed", "samples", "--max-error", "0.5"
    report, printed = json.loads(cli(*words, "--json").out), cli(*words).out
    assert 0.8 * error_of(onnx.load("o.onnx"), model, samples) < report["error"] < report["error_with_margin"]
    assert ("With a margin" in printed) == has_margin


@pytest.mark.parametrize(
    "middle",
    [
        "m = Conv(r, w)  s = Relu(m)",
        "m = ConvTranspose(r, w)  s = Clip(m, low, high)",
        "p = MaxPool<kernel_shape=[2,2]>(r)  m = Conv(p, w)  s = Transpose<perm=[0,1,3,2]>(m)",
    ],
)
def test_the_runtime_does_not_round_a_float_layer_between_integer_ones(middle):
    """With one scale, it would wipe out the small outputs, on which the last layer depends."""
    text = f"""(float[N,32,H,W] x) => (float[N,32,A,B] y) {{ a = Conv<pads=[1,1,1,1]>(x, w0)  r = Relu(a)
        {middle.replace("m = ", "[kept] m = ")}  y = Conv<pads=[1,1,1,1]>(s, w1) }}"""
    w = noise("w", (32, 32, 1, 1), np.float32) / 12
    w[0, 0] = -300
    model = with_weights(text, w0=(32, 32, 3, 3), w1=(32, 32, 3, 3), w=w, low=np.float32(0), high=np.float32(6))
    result, samples = checked(model, feed=feeds(*IMAGES), keep="kept", max_error=0.9), feeds(*IMAGES, seed="unseen")
    plain, fused = np.stack([run(result, feed)[0] for feed in samples]), optimised_run(result, samples)
    assert operators(result).count("QuantizeLinear") == 4
    assert np.linalg.norm(fused - plain) < 0.01 * np.linalg.norm(plain)


@pytest.mark.parametrize("target", ["cpu", "npu"])
def test_a_state_that_holds_sound_may_be_as_loud(target):
    def heard(gain):
        return {name: noise(f"{name}{gain}", (1, 1, 4096), np.float32) * gain / 20 for name in ("x", "context")}

    text = """(float[1,1,4096] x, float[1,1,4096] context) => (float[1,64,K] y, float[1,1,4096] new_context) {
        a = Conv<strides=[4]>(x, w0)  p = Relu(a)  c = Conv(p, w1)  new_context = Identity(x)
        b = Conv<strides=[4]>(context, w2)  q = Relu(b)  d = Conv(q, w3)  y = Add(c, d) }"""
    model = with_weights(text, w0=(64, 1, 16), w1=(64, 64, 3), w2=(64, 1, 16), w3=(64, 64, 3))
    result = quantize(model, feed=[heard(gain / 10) for gain in range(5, 11)], target=target)
    [expected, _], [got, _] = (run(one, heard(4)) for one in (model, result))
    assert np.linalg.norm(got - expected) < 0.05 * np.linalg.norm(expected)
