"""Each output is measured by what it means. `compare` shows the figures by which `quantize` decides."""

import numpy as np
import onnx
import pytest

from onnxgraft import GraftError, compare
from tests.precision.models import feeds, with_weights
from tests.support.oracle import noise, operators, run

ROWS = feeds(shape=(16, 8), count=8)


def pair(text, first, second, opset=18, **shared):
    """Two models that differ in the constant `k`."""
    return [with_weights(text, opset, k=np.float32(k), **shared) for k in (first, second)]


def only(a, b, feed=ROWS, **options):
    [output] = compare(a, b, feed=feed, **options).outputs
    return output.measure, output.error


@pytest.mark.parametrize("offset", [np.float32(100), np.arange(8, dtype="f") * 30, noise("o", (16, 8), "f") * 50])
def test_an_offset_is_no_signal(offset):
    models = pair("(float[16,8] x) => (float[16,8] y) { m = Mul(x, k)  y = Add(m, offset) }", 1, 1.1, offset=offset)
    assert only(*models) == ("numbers", pytest.approx(0.1, rel=0.1))


@pytest.mark.parametrize(
    "body",
    [
        "b = Mul(x, large)  s = Mul(x, k)  y = Concat<axis=1>(b, s)",
        "b = Mul(x, large)  s = Mul(x, k)  c = Concat<axis=0>(b, s)  t = Transpose(c)  y = Neg(t)",
        "b = Mul(x, large)  m = Mul(x, k)  s = Neg(m)  y = Concat<axis=0>(b, x, b, x, b, x, b, x, s)",
        "s = Mul(x, k)  l = Mul(x, large)  y = Where(half, l, s)",
    ],
)
def test_nothing_large_hides_something_small(body):
    text = f"(float[N,8] x) => (float[?,?] y) {{ {body} }}"
    assert only(*pair(text, 1, 0, large=np.float32(640), half=np.arange(8) < 4))[1] == pytest.approx(1, rel=0.1)


def test_the_tensors_of_a_sequence_are_measured_apart():
    text = "(float[N,8] x) => (seq(float[N,8]) y) { b = Mul(x, large)  s = Mul(x, k)  y = SequenceConstruct(b, s) }"
    assert only(*pair(text, 1, 0, large=np.float32(640)))[1] == pytest.approx(1)


def test_sound_of_16_bits_may_shift_its_phase():
    text = """(float[1,T] x) => (int16[1,?] audio) <int64[1] size = {20000}, int64[1] axis = {1}, float top = {32767}> {
        start = Cast<to=7>(k)  end = Add(start, size)  s = Slice(x, start, end, axis)  m = Mul(s, top)
        audio = Cast<to=5>(m) }"""
    tone = 0.3 * np.sin(np.arange(22050, dtype="f") * 0.05)[None]
    measure, error = only(*pair(text, [0], [7]), feed={"x": tone + 0.02 * noise("x", tone.shape, "f")})
    assert (measure, error < 0.05) == ("sound", True)


@pytest.mark.parametrize(
    ("name", "last", "measure"),
    [("logits", "Identity", "logits"), ("y", "LogSoftmax", "logits"), ("y", "Softmax", "probabilities")],
)
def test_the_share_of_the_probability_that_moves(name, last, measure):
    models = pair(
        f"(float[N,2] x) => (float[N,2] {name}) {{ a = Add(x, k)  {name} = {last}(a) }}", [0, 0], [100 + np.log(3), 100]
    )
    assert only(*models, feed={"x": np.zeros((3, 2), "f")}) == (measure, pytest.approx(0.25, abs=1e-5))


def test_sound_is_judged_by_its_spectra():
    text = "(float[1,T] x) => (float[1,S] audio) { s = Slice(x, start, end, axis)  audio = Mul(s, k) }"
    [same, louder], [flipped, _], [later, _] = (
        pair(text, *gains, start=np.int64([start]), end=np.int64([10**9]), axis=np.int64([1]))
        for gains, start in (((1, 10 ** (1.3 / 20)), 0), ((-1, 1), 0), ((1, 1), 256))
    )
    feed = {"x": noise("x", (1, 22050), "f") / 20}
    assert only(same, louder, feed) == ("sound", pytest.approx(0.05, rel=0.02))
    assert only(same, flipped, feed)[1] == pytest.approx(0, abs=1e-6)
    assert compare(same, later, feed=feed, max_error=0.01)
    assert not compare(same, later, feed=feed)


@pytest.mark.parametrize(
    "choice", ["y = ArgMax<axis=1>(m)", "v, y = TopK(m, two)", "g = Greater(m, far)  y = Cast<to=7>(g)"]
)
def test_a_choice_is_also_judged_by_its_floats(choice):
    text = f"(float[N,8] x) => (int64[N,?] y) {{ m = Mul(x, k)  {choice} }}"
    models = pair(text, 1, 1.25, two=np.int64([2]), far=np.float32(99))
    assert only(*models) == ("numbers", pytest.approx(0.25, rel=0.05))
    assert only(*models, measure="choices") == ("choices", 0)


def test_the_order_of_the_best_does_not_count():
    models = pair(
        "(float[1,4] x) => (int64[1,2] y) { m = Add(x, k)  v, y = TopK(m, two) }",
        [0] * 4,
        [0, 0, 0, 0.02],
        two=np.int64([2]),
    )
    assert compare(*models, feed={"x": np.float32([[1, 2, 9.01, 9]])}, max_error=0.01)


def test_state_is_judged_by_what_it_does_later():
    text = """(float[N,8] x, float[N,8] state) => (float[N,8] y, float[N,8] next_state) {
        used = Mul(state, shown)  y = Add(x, used)  next_state = Mul(x, k) }"""
    samples, shown = [feed | {"state": 0 * feed["x"]} for feed in ROWS], np.float32(np.arange(8) < 4)
    harmless, harmful = (
        compare(*pair(text, 1, k, shown=shown), feed=samples, max_error=0.05) for k in (5 - 4 * shown, 1 + shown)
    )
    assert [(output.measure, output.error) for output in harmless.outputs] == [("numbers", 0), ("state", 0)]
    assert (harmless.ok, harmful.ok, "in later steps" in harmful.outputs[1].detail) == (True, False, True)


def test_a_measure_of_ones_own():
    models = pair("(float[N,8] x) => (float[N,8] y) { y = Add(x, k) }", 0, 0.5)
    for measure in (largest := lambda a, b: abs(a - b).max(), {"y": largest}):
        assert only(*models, measure=measure) == ("own", pytest.approx(0.5))
    for measure, message in (
        ({"z": "sound"}, "no output 'z'"),
        ("loud", "choose choices, logits"),
        (lambda *_: "a", "must return"),
    ):
        with pytest.raises(GraftError, match=message):
            compare(*models, measure=measure)


@pytest.mark.parametrize(
    ("node", "mean"),
    [
        ("RandomNormalLike<mean=2.0>(x)", 2),
        ("RandomUniform<shape=[4000,2], low=1.0, high=2.0>()", 1.5),
        ("Bernoulli(p)", 0.25),
        ("Dropout(p, quarter, yes)", 0.25),
        ("Multinomial<sample_size=2>(odds)", 0.75),
    ],
)
def test_the_fixed_noise_has_the_operators_distribution(node, mean):
    text = f"""(float[4000,2] x) => (float[4000,2] y) {{
        p = Add(x, quarter)  odds = Add(x, bias)  n = {node}  f = Cast<to=1>(n)  y = Mul(f, k) }}"""
    models = pair(text, 1, 0, quarter=np.float32(0.25), yes=np.array(True), bias=np.log([1, 3], dtype="f"))
    feed = {"x": np.zeros((4000, 2), "f")}
    assert only(*models, feed=feed, measure=lambda a, _: a.mean())[1] == pytest.approx(mean, rel=0.05)
    assert compare(models[0], models[0], feed=feed)


def test_a_random_model_is_quantised_within_its_budget(cli):
    text = "(float[N,T,256] x) => (float[N,T,256] y) { r = RandomNormalLike(x)  s = Add(x, r)  y = MatMul(s, w) }"
    onnx.save(with_weights(text, w=(256, 256)), "m.onnx")
    np.savez("f.npz", **feeds(shape=(4, 64, 256))[0])
    assert "in y: the relative L2 error" in cli("quantize", "m.onnx", "-o", "q.onnx", "--feed", "f.npz").out
    assert {"RandomNormalLike", "MatMulInteger"} <= set(operators(onnx.load("q.onnx")))
    limits = ([], ["--max-error", "5%"], ["--max-error", "0.001"], ["--max-error", "0.001", "--measure", "y=Logits"])
    assert [cli("compare", "m.onnx", "q.onnx", "--feed", "f.npz", *flags).status for flags in limits] == [1, 0, 1, 1]


def test_a_quantised_model_may_differ_by_its_own_rounding_and_no_more():
    text = """(float[N,8] x) => (float[N,8] y) { m = Mul(x, k)  q = QuantizeLinear(m, step, zero)
        y = DequantizeLinear(q, step, zero) }"""
    feed, grid = {"x": noise("x", (9000, 8), "f")}, {"step": np.float32(0.05), "zero": np.uint8(128)}
    a, b = pair(text, 1, 1 + 4e-6, **grid)
    assert abs(run(a, feed)[0] - run(b, feed)[0]).max() > 0.04
    assert compare(a, b, feed=feed)
    assert not compare(*pair(text, 1, 1.02, **grid), feed=feed)


def test_only_what_sizes_the_noise_is_handed_over():
    text = "(float[N,8] x) => (float[N,8] y) { m = Mul(x, k)  d = Round(m)  n = RandomNormalLike(d)  y = Add(d, n) }"
    assert not compare(*pair(text, 10, -500), feed=ROWS, max_error=0.5)


def test_noise_is_matched_whatever_the_order_and_the_names():
    lines = ["{0} = RandomNormalLike(x)", "{1} = RandomUniformLike(x)"]
    a, b = (
        with_weights(
            f"(float[N,8] x) => (float[N,8] y) {{ {'  '.join([*order, 'y = Sub({0}, {1})']).format(*names)} }}"
        )
        for order, names in ((lines, "ab"), (lines[::-1], "cd"))
    )
    assert compare(a, b, feed=ROWS)


def test_numbered_inputs_and_outputs_are_no_state():
    text = """(float[N,8] input_1, float[N,8] input_2) => (float[N,8] output_1, float[N,8] output_2) {
        small = Mul(input_2, tiny)  output_1 = Add(input_1, small)  output_2 = Mul(input_1, k) }"""
    feed = [{"input_1": feed["x"], "input_2": -feed["x"]} for feed in ROWS]
    assert not compare(*pair(text, 1, 0, tiny=np.float32(0.01)), feed=feed, max_error=0.05)


@pytest.mark.parametrize(
    ("output", "body", "measure"),
    [
        ("float[1,2048] audio_embeds", "audio_embeds = Mul(x, k)", "numbers"),
        ("uint8[1,2048] y", "a = Abs(x)  m = Mul(a, k)  y = Cast<to=2>(m)", "numbers"),
        ("int16[1,T] pcm", "m = Mul(x, k)  pcm = Cast<to=5>(m)", "sound"),
    ],
)
def test_what_only_looks_like_another_kind(output, body, measure):
    gain = 1 if "embeds" in output else 200
    models = pair(f"(float[1,{'T' if 'T' in output else 2048}] x) => ({output}) {{ {body} }}", gain, gain)
    assert only(*models, feed={"x": noise("x", (1, 2048), "f") / 9})[0] == measure


def test_a_mask_is_no_signal():
    text = "(float[N,8] x) => (float[N,8] y) { m = Mul(x, k)  hidden = Greater(x, one)  y = Where(hidden, least, m) }"
    assert only(*pair(text, 1, 2, one=np.float32(1), least=np.float32(-1e9)))[1] > 0.5
