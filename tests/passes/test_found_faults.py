"""Each fault that random graphs have shown, as the smallest model that shows it."""

import numpy as np
import onnx
import pytest

import onnxgraft
from tests.support.oracle import assert_equivalent, assert_same, feed_for, operators, parse, run
from tests.support.random_graphs.properties import passes_full_check

LOCAL = '<domain: "local", opset_import: ["": 18]>'
IMAGE = "float[1,2,2,3] k = {1,-2,3,4,0,-1,2,5,-3,1,7,2}"
CELL = "float[2,1,1] k = {1,2}, float[1,1,1] w = {0.75}"

# The opset, the options of `optimize`, and the model.
OPTIMIZE = {
    "negated shift shows the sign of zero": (
        18,
        {},
        "(float[1] x) => (float[1] y) <float one = {1}> { u = Div(x, x) a = Sub(one, u) b = Neg(a) y = Reciprocal(b) }",
    ),
    "a sequence drops the axis of its parts": (
        18,
        {},
        """(float[2,N] x) => (float[N] y) <int64 one = {1}> {
            s = SplitToSequence<keepdims=0>(x, one) y = SequenceAt(s, one) }""",
    ),
    "normalising over no elements": (
        17,
        {},
        """(float[N,0] x) => (float[N,0] y) <float e = {0.1}> {
            m = ReduceMean<axes=[1]>(x) c = Sub(x, m) q = Mul(c, c) v = ReduceMean<axes=[1]>(q)
            a = Add(v, e) r = Sqrt(a) y = Div(c, r) }""",
    ),
    "a reversal up to the largest integer": (
        18,
        {},
        """(float[4] x) => (float[4] y) <int64[1] last = {-1}, int64[1] most = {9223372036854775807}> {
            e = Abs(most) s = Slice(x, last, e, , last) y = Add(s, x) }""",
    ),
    "a filling without axes": (
        18,
        {},
        """(float[1] x) => (float y) <int64[1] z = {0}> { s = Shape(x) f = Expand(x, s) m = Cast<to=7>(f) k = Sub(m, m)
            o = Add(k, s) c = ConstantOfShape(o) y = Squeeze(c, z) }""",
    ),
    "a scale of no elements": (
        18,
        {},
        "(float[N,0] x) => (float[N,2] y) <float[0] s = {}, float[0,2] w = {}> { m = Mul(x, s) y = MatMul(m, w) }",
    ),
    "a slope enlarges the result": (
        18,
        {},
        "(float[1] x, float[3] s) => (int64[1] y) { p = PRelu(x, s) y = Shape(p) }",
    ),
    "a function's constant result": (
        18,
        {"keep_functions": True},
        f"""(float[N] x) => (float[1] y) {{ y = local.F(x) }}
            {LOCAL} F (v) => (r) {{ k = Constant<value = float[1] {{2}}>() r = Neg(k) }}""",
    ),
    "scales of a function's untyped input": (
        18,
        {"keep_functions": True},
        f"""(float[N] x) => (float[N] y) {{ y = local.F(x) }}
            {LOCAL} F (v) => (r) {{ k = Constant<value = float {{3}}>() a = Sub(k, v) b = Mul(k, a) r = Mul(k, b) }}""",
    ),
    "an empty part that does not fit": (
        18,
        {},
        """(float[3,N] x) => (float[3,M] y) <int64[1] none = {0}> {
            z = Abs(none) s = Concat<axis=0>(z, z) e = ConstantOfShape(s) y = Concat<axis=1>(e, x) }""",
    ),
    "an old Squeeze wants its axes in order": (
        9,
        {},
        "(float[1,N,1] x) => (float[N] y) { y = ReduceSum<axes=[2,0], keepdims=0>(x) }",
    ),
    "default axes that onnx's checker overlooks": (
        9,
        {"opset": 13},
        "(float[N,2,2,2] x) => (float[N,2,2,2] y) { y = MeanVarianceNormalization(x) }",
    ),
}

# The opset, the constants, and a node on which onnx's reference differs from ONNX Runtime.
FOLD = [
    (18, IMAGE, "p, y = MaxPool<kernel_shape=[2,2], pads=[1,1,1,1]>(k)"),
    (18, IMAGE, "y = MaxPool<kernel_shape=[3,2], strides=[2,2]>(k)"),
    (18, IMAGE, "y = MaxPool<kernel_shape=[2,2], pads=[1,1,1,1], ceil_mode=1>(k)"),
    (11, IMAGE, "y = AveragePool<kernel_shape=[2,2], strides=[2,2], ceil_mode=1, count_include_pad=1>(k)"),
    (18, "float[1,1,6] k = {1,2,3,4,5,6}", "y = LpPool<kernel_shape=[3], strides=[3], pads=[1,0], ceil_mode=1>(k)"),
    (18, IMAGE + ", float[2,1,1,1] w = {1,2}, float[2] b = {3,5}", "y = ConvTranspose<group=2>(k, w, b)"),
    (20, IMAGE + ", float[1,1,1,2] g = {1.25,-0.75}", 'y = GridSample<mode="cubic", padding_mode="border">(k, g)'),
    (18, "float[1,7] k = {0,1,2,3,4,5,6}, float[2] s = {1,0.6}", 'y = Resize<nearest_mode="floor">(k, , s)'),
    (18, CELL, "y = RNN<hidden_size=1, clip=0.5>(k, w, w)"),
    (18, CELL + ", int32[1] n = {1}", "y = RNN<hidden_size=1>(k, w, w, , n)"),
    (18, "float k = {2}", "y = NonZero(k)"),
    (21, "float[3] k = {2.7,-2.7,0.9}", "a = Cast<to=22>(k)  y = Cast<to=1>(a)"),
    (21, "float[2] k = {1000,-500}", "a = Cast<to=17, saturate=0>(k)  y = Cast<to=1>(a)"),
    (13, "float[2] k = {-9000,9000}, float s = {0.000001}", "y = QuantizeLinear(k, s)"),
    (13, "uint8[1,1,1,2] k = {0,1}, float[4] s = {1,1,1,2}", 'y = Resize<mode="linear">(k, , s)'),
    (18, "float[5] k = {1,5,3,4,2}, int64[1] n = {3}", "y, i = TopK<sorted=0>(k, n)"),
    (20, 'string[1] k = {"\u0663"}', r'y = RegexFullMatch<pattern="\\d">(k)'),
    (18, "float[1] k = {1.5}, int64 n = {3}, int64[2] v = {0,1}", "y = OneHot(k, n, v)"),
    (
        18,
        "uint8[1,1,1,1] k = {1}, float h = {0.5}, uint8 z = {0}, uint8 o = {1}",
        "y = QLinearConv(k, h, z, k, h, z, h, o)",
    ),
]


@pytest.mark.parametrize("name", OPTIMIZE)
def test_optimize(name):
    opset, options, text = OPTIMIZE[name]
    model = parse(text, opset, imports='"local": 1' if LOCAL in text else "")
    result = onnxgraft.optimize(model, **options)
    onnx.checker.check_model(result, full_check=passes_full_check(model))
    assert onnxgraft.optimize(result, **options) == result
    for feed in (feed_for(model, size) for size in (1, 3)):
        assert_same(run(result, feed), run(model, feed))


@pytest.mark.parametrize(("opset", "constants", "node"), FOLD)
def test_fold(opset, constants, node):
    model = parse(f"() => (y) <{constants}> {{ {node} }}", opset)
    assert_same(run(onnxgraft.fold_constants(model), {}), run(model, {}))


def test_a_space_that_may_be_empty_is_not_normalised_by_the_runtime():
    opset, _, text = OPTIMIZE["normalising over no elements"]
    model = parse(text.replace("[N,0]", "[N,2,T]").replace("axes=[1]", "axes=[2]"), opset)
    assert "InstanceNormalization" not in operators(onnxgraft.optimize(model))


def test_a_half_precision_normalisation_stays_out_of_functions():
    text = "(float16[N,2,2,2] x) => (float16[N,2,2,2] y) { n = MeanVarianceNormalization<axes=[3]>(x) y = Neg(n) }"
    assert_equivalent(onnxgraft.compress(parse(text, 14)), parse(text, 14))


def test_default_axes_stay_out_of_functions():
    body = " ".join(
        f"{b}0 = MeanVarianceNormalization({a}) {b}1 = Relu({b}0) {b} = Neg({b}1)" for a, b in ("xa", "ab", "by")
    )
    model = parse(f"(float[N,2,2,2] x) => (float[N,2,2,2] y) {{ {body} }}")
    assert_equivalent(onnxgraft.compress(model), model)


def test_transposes_of_one_element_do_not_sink_for_ever():
    model = parse("""(float[1,1,1] x) => (float[1,1,1] y, float[1,1,1] z) {
        t = Transpose<perm=[1,0,2]>(x)  z = Mul(t, t)  u = Transpose<perm=[1,0,2]>(z)  y = Sub(u, t) }""")
    result = onnxgraft.optimize(model)
    assert len(result.graph.node) <= 4
    assert_equivalent(result, model)


def test_spelled_out_attention_has_no_nan_of_its_own():
    model = parse(
        "(float[1,1,2,1] q, float[1,1,2,1] k) => (float[1,1,2,1] y) { y = Attention<is_causal=1>(q, k, q) }", 23, 10
    )
    feed = {"q": np.float32([[[[1], [2]]]]), "k": np.float32([[[[-np.inf], [1]]]])}
    assert_same(run(onnxgraft.optimize(model, opset=21), feed), run(model, feed))
