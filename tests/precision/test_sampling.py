import warnings

import numpy as np
import pytest

import onnxgraft
from onnxgraft import GraftError, GraftWarning
from tests.precision.models import error_of, feeds, perceptron, with_weights
from tests.support.rule_cases import build


def quantized(nodes, number):
    feed = [{"x": np.random.default_rng(seed).normal(size=(4, 64)).astype("f")} for seed in range(3)]
    feed[1]["x"][0, 3] = number
    return onnxgraft.quantize(build(f"(float[4,64] x) => (float[4,64] y) {{ {nodes} }}", 18), feed=feed)


def test_an_infinity_that_reaches_a_product_is_named():
    with pytest.warns(GraftWarning) as said:
        quantized("a = Relu(x)  b = MatMul(a, w[64,64])  y = Tanh(b)", np.inf)
    assert str(said[0].message).startswith("feed 2: the infinity in 'x' reaches a product")


def test_an_infinity_that_gives_nan_is_named():
    with pytest.raises(GraftError, match="feed 2: the input 'x' holds infinity, and the model gives NaN"):
        quantized("a = Softmax(x)  y = MatMul(a, w[64,64])", np.inf)


def test_a_mask_is_no_fault():
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        quantized("a = Softmax(x)  y = MatMul(a, w[64,64])", -np.inf)
    assert not [warning for warning in said if "infinity" in str(warning.message)]


def test_copies_of_a_sample_count_once():
    [sample] = feeds(count=1)
    with pytest.warns(GraftWarning, match="with one sample"):
        onnxgraft.quantize(perceptron(), to="int4", feed=[sample, {"x": np.asfortranarray(sample["x"])}])


@pytest.mark.parametrize("to", ["int8", "int4", "float16"])
def test_a_sequence_may_hold_tensors_of_several_sizes(to):
    text = """(seq(float[N,256]) rows, optional(float[3]) unused) => (float[N,256] y) {
        x = SequenceAt(rows, first)  y = MatMul(x, w) }"""
    model = with_weights(text, w=(256, 256), first=np.array(0))
    samples = [{"rows": [feed["x"], feed["x"][:3]], "unused": None} for feed in feeds("x", (8, 256))]
    result = onnxgraft.quantize(model, to=to, feed=samples)
    assert (result.ByteSize() < 0.6 * model.ByteSize(), error_of(result, model, samples) < 0.2) == (True, True)
