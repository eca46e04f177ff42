import numpy as np
import onnx
import pytest

from onnxgraft.precision.min_cut import smaller_side
from tests.precision.models import WIDTH, error_of, feeds, perceptron, residual_network, with_weights
from tests.precision.test_integers import IMAGES, ROWS, checked, share
from tests.support.oracle import operators
from tests.support.random_graphs.narrowing import run_in_half

SQUARE = (WIDTH, WIDTH)


def error_on_a_gpu(result, model, samples):
    a, b = (run_in_half(one, samples).astype(float) for one in (model, result))
    return np.linalg.norm(a - b) / np.linalg.norm(a)


def half_products(model):
    values = onnx.shape_inference.infer_shapes(model).graph.value_info
    halves = {value.name for value in values if value.type.tensor_type.elem_type == onnx.TensorProto.FLOAT16}
    return [node.output[0] in halves for node in model.graph.node if node.op_type in ("MatMul", "Conv")]


@pytest.mark.parametrize(("model", "samples"), [(perceptron(), feeds()), (residual_network(), feeds(*IMAGES))])
def test_only_the_interface_needs_casts(model, samples):
    for result in (checked(model, to="float16"), checked(model, to="float16", feed=samples)):
        assert (operators(result).count("Cast"), all(half_products(result))) == (2, True)
        assert (share(result, model) < 0.51, result.opset_import) == (True, model.opset_import)
        assert 0 < error_on_a_gpu(result, model, samples) < 0.002


PATTERNS = {
    "the squares of a norm": (
        "h = MatMul(x, w)  q = Mul(h, h)  m = ReduceMean<axes=[-1]>(q)  e = Add(m, tiny)  r = Sqrt(e)  n = Div(h, r)",
        {"w": np.eye(WIDTH, dtype=np.float32) * 300, "tiny": np.float32(1e-12)},
    ),
    "a mask": (
        "h = MatMul(x, w)  g = Greater(x, low)  c = Cast<to=1>(g)  m = Mul(c, low)  a = Add(h, m)  n = Softmax(a)",
        {"w": SQUARE, "low": np.float32(-3e38)},
    ),
    "positions": (
        """s = Size(x)  r = Range(zero, s, one)  f = Cast<to=1>(r)  p = Mul(f, rate)  a = Sin(p)  z = Shape(x)
        e = Reshape(a, z)  h = MatMul(x, w)  n = Add(h, e)""",
        {"w": SQUARE, "zero": np.int64(0), "one": np.int64(1), "rate": np.float32(0.7)},
    ),
    "logarithms that are nearly alike": (
        """h = MatMul(x, w)  t = Tanh(h)  p = Mul(t, faint)  e = Add(p, floor)  l = Log(e)  a = MatMul(x, w)
        b = Mul(a, faint)  c = MatMul(t, w)  d = Mul(c, faint)  f = Add(l, b)  g = Add(f, d)
        m = ReduceMean<axes=[-1]>(g)  n = Sub(g, m)""",
        {"w": SQUARE, "faint": np.float32(1e-4), "floor": np.float32(1e-3)},
    ),
    "an exponential": (
        "h = MatMul(x, w)  b = Add(h, big)  e = Exp(b)  n = Log(e)",
        {"w": SQUARE, "big": np.float32(20)},
    ),
}


@pytest.mark.parametrize("feed", [None, feeds()], ids=["no feed", "feed"])
@pytest.mark.parametrize("pattern", PATTERNS)
def test_what_float16_cannot_hold_stays_in_float(pattern, feed):
    body, weights = PATTERNS[pattern]
    model = with_weights(f"{ROWS} {{ {body}  y = MatMul(n, last) }}", 14, last=SQUARE, **weights)
    result = checked(model, to="float16", feed=feed)
    assert error_on_a_gpu(result, model, feeds(seed="unseen")) < 0.003
    assert half_products(result)[-1]


def test_an_overflow_that_only_the_feed_shows():
    text = f"{ROWS} {{ a = MatMul(x, w0)  h = MatMul(a, large)  t = Tanh(h)  y = MatMul(t, w1) }}"
    model = with_weights(text, w0=SQUARE, w1=SQUARE, large=np.eye(WIDTH, dtype=np.float32) * 20000)
    result = checked(model, to="float16", feed=feeds(), max_error=0.2)
    assert half_products(result) == [True, False, True]
    assert error_on_a_gpu(result, model, feeds()) < 0.2
    assert share(result, model) < 0.51


def test_a_part_that_loses_too_much_is_found():
    text = f"{ROWS} {{ a = MatMul(x, w0)  d = Sub(a, x)  y = MatMul(d, w1) }}"
    model = with_weights(text, w0=np.eye(WIDTH, dtype=np.float32) * np.float32(1.0123), w1=SQUARE)
    result = checked(model, to="float16", feed=feeds())
    assert (half_products(result), error_on_a_gpu(result, model, feeds()) < 0.01) == ([False, True], True)


def test_the_rounding_of_results_is_measured():
    """Here the weights are exact in float16, and only the sum between the products loses digits."""
    text = f"""{ROWS} {{ a = MatMul(x, w)  b = Add(a, offset)  c = MatMul(b, w)  m = ReduceMean<axes=[-1]>(c)
        y = Sub(c, m) }}"""
    model = with_weights(text, w=np.eye(WIDTH, dtype=np.float32)[::-1] / 16, offset=np.float32(30))
    assert error_on_a_gpu(checked(model, to="float16"), model, feeds()) > 0.02
    assert error_on_a_gpu(checked(model, to="float16", feed=feeds()), model, feeds(seed="unseen")) < 0.01


def test_keep_and_operands_that_must_be_float():
    assert half_products(checked(perceptron(), to="float16", keep=["first"])) == [False, True]
    text = "(float[N,32,H,W] x) => (float[N,32,A,B] y) { c = Conv(x, w)  r = Resize(c, , s)  y = Conv(r, w) }"
    model = with_weights(text, w=(32, 32, 3, 3), s=np.float32([1, 1, 2, 2]))
    assert error_of(result := checked(model, to="float16"), model, feeds(*IMAGES)) < 0.002
    assert operators(result).count("Cast") == 2


def test_the_cut_is_the_smallest():
    groups = ["sa", "sb", "ac", "bc", "cde", "dt", "et"]
    assert smaller_side(groups, "s", "t") & set("sabcdet") == set("sabc")
