"""Only what a trait allows is narrowed, a feed takes nothing from what stays wide, and what stays is explained."""

import numpy as np
import pytest

import onnxgraft
import onnxgraft.audio
from onnxgraft import GraftError, GraftWarning, quantize
from onnxgraft.precision.search import Ladder, Rung, Search, refinements
from tests.precision.models import WIDTH, error_of, feeds, with_weights
from tests.precision.test_integers import IMAGES, ROWS, checked, share
from tests.support.oracle import noise, operators, run
from tests.support.random_graphs.narrowing import optimised_run

SQUARE = (WIDTH, WIDTH)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("y = Div(x, w)", "Div reads it, and not as weights"),
        ("m = MatMul(x, w)  y = Mul(m, m)", "basis of a spectrum"),
        ("m = MatMul(x, w)  a = Abs(m)  y = Log(a)", "go into a logarithm"),
        ("m = MatMul(x, w)  y = Sin(m)", "an angle"),
        ("y = com.microsoft.FusedMatMul(x, w)", "--avoid com.microsoft"),
    ],
)
def test_what_is_no_weight_stays_and_says_why(body, reason):
    model = with_weights(f"(float[256,256] x) => (float[256,256] y) {{ {body} }}", w=SQUARE)
    model.opset_import.add(domain="com.microsoft", version=1)
    with pytest.warns(GraftWarning) as warned:
        assert quantize(model).graph.initializer == model.graph.initializer
    assert any(reason in str(warning.message) for warning in warned)


def test_our_own_front_end_stays_exact():
    with pytest.warns(GraftWarning, match="nothing to gain"):
        result = quantize(model := onnxgraft.audio.log_mel(16000, 400, 160, 80))
    feed = {"waveform": noise("x", (1, 4000), "f") / 9}
    np.testing.assert_array_equal(run(result, feed)[0], run(model, feed)[0])


def test_a_constant_that_float16_holds_exactly_is_stored_so():
    model = with_weights(f"{ROWS} {{ y = Add(x, w) }}", w=noise("w", (64, WIDTH), np.float16).astype("f"))
    with pytest.warns(GraftWarning, match="nothing to gain"):
        result = checked(model)
    assert (share(result, model) < 0.51, error_of(result, model, feeds())) == (True, 0)


@pytest.mark.parametrize(
    ("body", "weights"),
    [
        ("y = MatMul(x, w)", {"w": noise("w", (1, *SQUARE), "f")}),
        ('y = Einsum<equation="btd,dhk->bthk">(x, w)', {"w": (WIDTH, 4, 64)}),
        ('y = Einsum<equation="kd,btd->btk">(w, x)', {"w": SQUARE}),
        ("v = Cast<to=1>(w)  y = MatMul(x, v)", {"w": noise("w", SQUARE, np.float16)}),
        (
            "u = Gather(w, i)  v = Gather(w, j)  a = MatMul(x, u)  y = MatMul(a, v)",
            {"w": (2, *SQUARE), "i": np.int64(0), "j": np.int64(1)},
        ),
    ],
)
def test_other_spellings_of_a_matrix_run_on_integers(body, weights):
    result = quantize(model := with_weights(f"(float[N,T,{WIDTH}] x) => (float[] y) {{ {body} }}", **weights))
    assert ("MatMulInteger" in operators(result), error_of(result, model, feeds()) < 0.03) == (True, True)


def test_weights_that_training_has_marked_become_their_codes():
    text = f"{ROWS} {{ q = QuantizeLinear(w, step, zero)  v = DequantizeLinear(q, step, zero)  y = MatMul(x, v) }}"
    model = with_weights(text, w=SQUARE, step=np.full(WIDTH, 0.002, "f"), zero=np.zeros(WIDTH, np.int8))
    with pytest.warns(GraftWarning, match="nothing to gain"):
        result = checked(model)
    assert (share(result, model) < 0.3, error_of(result, model, feeds())) == (True, 0)


def test_bfloat16_becomes_float16():
    w = noise("w", SQUARE, "f").astype(onnxgraft.DType.BFLOAT16.numpy)
    result = checked(
        with_weights(f"{ROWS} {{ h = Cast<to=16>(x)  m = MatMul(h, w)  y = Cast<to=1>(m) }}", w=w), to="float16"
    )
    assert error_of(result, with_weights(f"{ROWS} {{ y = MatMul(x, w) }}", w=w.astype("f")), feeds()) < 0.002


def test_sums_that_could_overflow_stay_in_float():
    model = with_weights(
        "(float[1,70016] x) => (float[1,64] y) { y = MatMul(x, w) }", w=np.full((70016, 64), 0.01, "f")
    )
    assert error_of(checked(model), model, [{"x": np.ones((1, 70016), "f")}]) < 0.01


def test_a_call_that_is_kept_keeps_its_weights():
    text = f"""<ir_version: 10, opset_import: ["": 17, "local": 1]>
        g {ROWS} {{ [body] a = local.Dense(x, v)  [head] y = local.Dense(a, w) }}
        <domain: "local", opset_import: ["": 17]> Dense (a, k) => (r) {{ t = Transpose(k)  r = MatMul(a, t) }}"""
    result = checked(with_weights(text, v=SQUARE, w=SQUARE), keep=["head"])
    assert operators(result).count("MatMulInteger") == 1
    assert [t.data_type for t in result.graph.initializer if np.prod(t.dims) == WIDTH**2].count(1) == 1
    assert b"kept" not in result.SerializeToString()


def test_a_waveform_gets_no_fixed_scale():
    text = """(float[1,1,T] x) => (float[1,64,S] y) { a = Conv<strides=[16]>(x, w)
        n = InstanceNormalization<epsilon=1e-9>(a, one, zero)  b = Conv(n, v)  r = Relu(b)  y = Conv(r, v) }"""
    model = with_weights(text, w=(64, 1, 127), v=(64, 64, 7), one=np.ones(64, "f"), zero=np.zeros(64, "f"))
    result = checked(model, feed=(samples := feeds(shape=(1, 1, 4000))))
    assert ("QuantizeLinear" in operators(result), error_of(result, model, [{"x": samples[0]["x"] / 99}]) < 0.05) == (
        True,
        True,
    )


def test_a_choice_that_the_feed_never_makes_is_no_proof():
    text = (
        "(float[N,32,H,W] x) => (bool[N,32,A,B] y) { a = Conv(x, w)  r = Relu(a)  c = Conv(r, w)  y = Greater(c, far) }"
    )
    with pytest.warns(GraftWarning, match="'y' is empty or 0 for every sample"):
        result = checked(with_weights(text, w=(32, 32, 3, 3), far=np.float32(20)), feed=feeds(*IMAGES))
    assert run(result, {"x": feeds(*IMAGES)[0]["x"] * 20})[0].any()


def test_an_operator_that_the_runtime_lacks_needs_no_feed():
    model = with_weights(f"{ROWS} {{ m = MatMul(x, w)  y = local.Filter(m) }}", w=SQUARE)
    model.opset_import.add(domain="local", version=1)
    with pytest.raises(GraftError, match="Without a feed nothing is run"):
        quantize(model, feed=feeds())
    assert share(quantize(model), model) < 0.3


def test_a_fourier_basis_stays_whatever_is_done_with_it():
    waves = np.cos(2 * np.pi * np.outer(np.arange(256), np.arange(128)) / 256) * np.hanning(256)[:, None]
    with pytest.warns(GraftWarning, match="basis of a spectrum"):
        quantize(with_weights("(float[N,256] x) => (float[N,128] y) { y = MatMul(x, w) }", w=waves.astype("f")))


@pytest.mark.parametrize("last", ["y = Div(x, rows)", "s = Add(x, rows)  y = Softmax(s)"])
def test_a_table_of_divisors_or_masks_is_no_embedding(last):
    text = f"(float[N,64] x, int64[N] i) => (float[N,64] y) {{ rows = Gather(w, i)  {last} }}"
    with pytest.warns(GraftWarning, match="a table of operands"):
        quantize(with_weights(text, w=(64, 64)))


@pytest.mark.parametrize("to", ["int4", "float16"])
def test_tiny_rows_that_a_gain_brings_back(to):
    gains = np.float32([1e7] * 32 + [1] * 224)
    text = f"{ROWS} {{ m = MatMul(x, w)  r = Relu(m)  s = Mul(r, gains)  y = MatMul(s, v) }}"
    model = with_weights(text, w=noise("w", SQUARE, "f") / 32 / gains, v=SQUARE, gains=gains)
    assert error_of(checked(model, to=to), model, feeds()) < (0.2 if to == "int4" else 0.01)


def test_a_signed_pair_still_loads_when_the_opset_rises():
    text = f"""(float[64,{WIDTH}] x) => (float[2,32,{WIDTH}] y) {{ q = QuantizeLinear(x, step, zero)
        d = DequantizeLinear(q, step, zero)  r = Reshape(d, shape)  y = MatMul(r, w) }}"""
    model = with_weights(text, w=SQUARE, step=np.float32(0.05), zero=np.int8(0), shape=np.int64([2, 32, WIDTH]))
    got, expected = (optimised_run(one, feeds(shape=(64, WIDTH))) for one in (checked(model, to="int4"), model))
    assert np.linalg.norm(got - expected) < 0.2 * np.linalg.norm(expected)


def test_a_chain_of_convolutions_is_given_up_from_its_ends():
    """One in the middle would gain little, since its neighbours go on rounding its input and its result."""
    ladders = [Ladder(str(n), [Rung("integers", 1, 1, 1, is_chained=True), Rung("floats", 3, 1, 0)]) for n in range(5)]
    path = refinements(ladders, np.array([[1.1], [1], [2], [1], [0.9]]), 1)
    assert path[1:4] == [(1, 0, 0, 0, 0), (1, 1, 0, 0, 0), (1, 1, 1, 0, 0)]


def test_a_harm_that_the_probes_missed_costs_no_other_layer():
    class Known(Search):
        def bound(self, choice):
            return np.hypot(0.01 * choice.count(0) ** 0.5, 0.2 * (choice[30] == 0))

    path = [(1,) * count + (0,) * (40 - count) for count in range(41)]
    choice = Known(None, None, (), print, list).earliest(path, 0.0505)
    assert (choice[30], choice.count(0)) == (1, 25)
