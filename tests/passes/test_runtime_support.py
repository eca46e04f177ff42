"""What ONNX Runtime runs and fuses in an original, it runs and fuses in the result."""

import itertools
from collections import Counter

import numpy as np
import onnx
import onnxruntime as ort
import pytest

import onnxgraft
from onnxgraft import GraftError, GraftWarning
from onnxgraft.ops import agreed
from onnxgraft.targets.cpu import kernels
from tests.support import agreed_table, kernel_table
from tests.support.oracle import assert_equivalent, assert_same, feed_for, operators, parse, run
from tests.support.rule_cases import build

GELU = "d = Div(a, 1.4142135)  e = Erf(d)  f = Add(e, 1.0)  g = Mul(a, f)  b = Mul(g, 0.5)"
NORM = """m = ReduceMean<axes=[-1]>(a)  c = Sub(a, m)  q = Pow(c, 2.0)  v = ReduceMean<axes=[-1]>(q)
    e = Add(v, 0.00001)  r = Sqrt(e)  n = Div(c, r)"""
INT8 = "k = Cast<to=3>(w[32,32])  z = Cast<to=3>(0)  u = DequantizeLinear(k, 0.5, z)"
ZEROS, ONES = (str([number] * 32).replace(" ", "") for number in (0.0, 1.0))
# Each computes `b` from `a`, and the runtime makes one node of it.
FUSED = {
    "gelu": GELU,
    "normalisation": f"{NORM}  s = Mul(n, w[32])  b = Add(s, w[32])",
    "normalisation with a zero bias": f"{NORM}  s = Mul(n, w[32])  b = Add(s, {ZEROS})",
    "normalisation with a scale of one": f"{NORM}  s = Mul(n, {ONES})  b = Add(s, w[32])",
    "int8 weights": f"{INT8}  p = MatMul(a, u)  b = Add(p, w[32])",
    "transposed int8 weights": f"{INT8}  t = Transpose(u)  p = MatMul(a, t)  b = Add(p, w[32])",
}
BEFORE = ["a = Sin(x)", "h = Sin(x)  a = Mul(h, 3.0)", "h = MatMul(x, w[32,32])  a = Mul(h, w[32])"]
AFTER = ["y = Cos(b)", "y = Mul(b, 1.7)", "o = Mul(b, 2.0)  y = MatMul(o, w[32,32])", "y = MatMul(b, w[32,32])"]
KERNELS = {"Gelu", "BiasGelu", "LayerNormalization", "MatMulNBits", "MatMulIntegerToFloat", "QLinearMatMul"}


def fused_by_the_runtime(model, folder):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(folder / "fused.onnx")
    ort.InferenceSession(model.SerializeToString(), options)
    return Counter(op for op in operators(onnx.load(folder / "fused.onnx")) if op in KERNELS)


@pytest.mark.parametrize("pattern", FUSED)
def test_what_the_runtime_fuses_stays_fusable(pattern, tmp_path):
    found = 0
    for before, after in itertools.product(BEFORE, AFTER):
        spelled = build(f"(float[N,32] x) => (float y) {{ {before}  {FUSED[pattern]}  {after} }}", 14)
        model = onnxgraft.fold_constants(spelled)
        result, expected = onnxgraft.optimize(model), fused_by_the_runtime(model, tmp_path)
        assert fused_by_the_runtime(result, tmp_path).total() >= expected.total(), (before, after)
        found += expected.total()
    assert found


def test_weights_that_training_has_marked_as_quantised_stay_so():
    text = """(float[N,4] x) => (float y) { q = QuantizeLinear(w[4,4], 0.1)  u = DequantizeLinear(q, 0.1)
        y = MatMul(x, u) }"""
    assert operators(onnxgraft.optimize(build(text, 13))) == ["QuantizeLinear", "DequantizeLinear", "MatMul"]


@pytest.mark.skipif(not kernels.RUNTIME.endswith(ort.__version__.rpartition(".")[0]), reason="another runtime")
def test_the_tables_are_what_their_scripts_write():
    assert kernels.TABLE.read_text("utf-8").splitlines()[1:] == kernel_table.table().splitlines()[1:]
    cases, table = agreed_table.cases_by_operator(), agreed.TABLE.read_text("utf-8").splitlines()
    for op in ("TopK", "QuantizeLinear", "Elu", "CumSum"):
        assert agreed_table.lines(op, cases[op]) == [line for line in table if line.startswith(f"{op} ")]


def test_no_rule_brings_in_an_operator_that_the_runtime_lacks_or_gets_wrong():
    text = """(string[3,2] x) => (string[2] y) <int64[1] a = {1}, int64[1] b = {2}, int64[1] z = {0}> {
        s = Slice(x, a, b, z)  y = Squeeze(s, z) }"""
    feed = {"x": np.array([["a", "b"], ["c", "d"], ["e", "f"]], object)}
    assert run(onnxgraft.optimize(parse(text)), feed)[0].tolist() == ["c", "d"]
    integers = parse("(int32[N,2] x, int32[2,2] w, int32[2] b) => (int32[N,2] y) { p = MatMul(x, w)  y = Add(p, b) }")
    assert_equivalent(onnxgraft.optimize(integers), integers)


@pytest.mark.parametrize(
    ("text", "opset", "lacking"),
    [
        ("(double[N] x) => (double[N] y) <double a = {0}> { y = Clip(x, a) }", 11, "Clip for double"),
        ("(float16[N] x) => (float16[N] y) { y = Softplus(x) }", 21, "Softplus for float16"),
    ],
)
def test_a_conversion_warns_of_a_missing_or_faulty_kernel(text, opset, lacking):
    with pytest.warns(GraftWarning, match=f"lacks {lacking} in opset {opset}; the lowest opset"):
        onnxgraft.optimize(parse(text, 22, 10), opset=opset)


def test_a_conversion_warns_where_the_runtime_no_longer_takes_a_definition():
    with pytest.warns(GraftWarning, match="lacks Swish for float in opset 25; the highest opset .* is 24"):
        onnxgraft.optimize(parse("(float[N] x) => (float[N] y) { y = Swish(x) }", 24, 12), opset=25)


def test_an_output_declared_with_minus_one_gets_its_number():
    model = parse("(float[1,8] x) => (float[1,-1,4] y) <int64[3] sizes = {1,-1,4}> { y = Reshape(x, sizes) }")
    onnx.checker.check_model(onnxgraft.optimize(model), full_check=True)


def test_an_old_opset_gets_an_old_ir_version():
    assert onnxgraft.optimize(parse("(float[N] x) => (float[N] y) { y = Neg(x) }", 21, 10), opset=11).ir_version == 6


def test_quantising_in_half_precision_keeps_its_precision():
    text = "(float16[N] x, float16 s) => (uint8[N] y) { y = QuantizeLinear(x, s) }"
    [node] = onnxgraft.optimize(parse(text, 21, 10), opset=23).graph.node
    assert onnx.helper.get_node_attr_value(node, "precision") == onnx.TensorProto.FLOAT


@pytest.mark.parametrize(
    "node",
    [
        "ImageScaler<scale=0.5, bias=[1.0,2.0]>(x)",
        "Affine<alpha=2.0, beta=1.0>(x)",
        "Crop<border=[1,0,0,1]>(x)",
        "ScaledTanh<alpha=2.0, beta=0.5>(x)",
        "ParametricSoftplus<alpha=2.0, beta=0.5>(x)",
        "ThresholdedRelu<alpha=0.5>(x)",
        "Scale<scale=3.0>(x)",
        "MeanVarianceNormalization<normalize_variance=0>(x)",
    ],
)
def test_withdrawn_operators_are_spelled_out(node):
    model = parse(f"(float[N,2,3,3] x) => (float[N,2,H,W] y) {{ y = {node} }}", 8, 4)
    result = onnxgraft.optimize(model, opset=13)
    onnx.checker.check_model(result, full_check=True)
    assert_equivalent(result, model)


def test_an_early_layer_normalization_may_mix_types():
    model = parse("(float[N,4] x, float16[4] s) => (float16[N,4] y) { y = LayerNormalization(x, s) }", 13)
    feed = feed_for(model, 2)
    assert_same(run(onnxgraft.optimize(model, opset=17), feed), run(model, feed))


def test_the_names_in_a_private_operators_subgraph_stay():
    body = "step (float[N] x) => (float[N] y) { y = Neg(x) }"
    model = parse(f"(float[N] x) => (float[N] y) {{ y = other.Search<decoder={body}>(x) }}", imports='"other": 1')
    for job in (onnxgraft.optimize, onnxgraft.compress, onnxgraft.infer_shapes):
        inner = job(model).graph.node[0].attribute[0].g
        assert (inner.input[0].name, inner.output[0].name) == ("x", "y")


def test_a_constant_that_is_defined_twice():
    text = """(float[N] x) => (float[N] y) {{
        k = Constant<value_float=2.0>()  k = Constant<value_float={}>()  y = Mul(x, k) }}"""
    assert_equivalent(onnxgraft.optimize(same := parse(text.format(2.0))), same)
    with pytest.warns(GraftWarning, match="'k' is defined twice"):
        assert_equivalent(onnxgraft.optimize(other := parse(text.format(3.0))), other)


@pytest.mark.parametrize(
    "node", ["Reshape(x, [-1,4])", "Conv(x, w[1,1,4])", "Gather<axis=2>(x, 3)", "MatMul(x, w[4,2])"]
)
def test_sizes_at_which_the_model_cannot_run_are_refused(node):
    model = build(f"(float[N,1,T] x) => (float y) {{ y = {node} }}", 18)
    with pytest.raises(GraftError, match=f"cannot run at these input sizes: in {node[:4]}"):
        onnxgraft.optimize(model, input_shapes={"x": [1, 1, 3]})
    onnxgraft.optimize(model, input_shapes={"x": [1, 1, 4]})
