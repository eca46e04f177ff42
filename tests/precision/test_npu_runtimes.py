"""A result for an NPU in Qualcomm's emulator and in OpenVINO, and the ways around their faults."""

import numpy as np
import onnx
import pytest

from tests.precision.models import feeds, perceptron, with_weights
from tests.precision.npu_models import (
    IMAGES,
    MASKINGS,
    ON_IMAGES,
    RUNTIMES,
    RUNTIMES_WITH_A_CPU,
    attention,
    detector,
    error_in,
    for_npu,
    in_float,
    in_the_emulator,
    padded,
    partly_in_the_emulator,
    single,
)
from tests.support.oracle import operators, run
from tests.support.runtimes import in_openvino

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
    [[got]] = partly_in_the_emulator(result, samples[:1])
    assert np.abs(got - run(result, samples[0])[0]).mean() < 0.02


@pytest.mark.parametrize("runtime", RUNTIMES)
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
    result = for_npu(model, samples, max_error=0.003)
    assert not in_float(result)
    assert error_in(runtime, result, model, samples[0]) < 0.005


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


@pytest.mark.parametrize("runtime", RUNTIMES)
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


@pytest.mark.download
def test_the_best_class_in_the_emulator():
    text = "(float[1,32,12,12] x) => (int64[1,1,12,12] y) { c = Conv(x, w)  y = ArgMax<axis=1>(c) }"
    result = for_npu(with_weights(text, w=(32, 32, 1, 1)), samples := feeds(*IMAGES))
    assert np.mean(in_the_emulator(result, samples[:1])[0][0] == run(result, samples[0])[0]) > 0.95


@pytest.mark.parametrize("runtime", RUNTIMES_WITH_A_CPU)
@pytest.mark.parametrize(
    "moving",
    [
        "t = Transpose<perm=[0,1,3,2]>(e)",
        't = Resize<mode="nearest">(e, "", twice)',
        "t = Clip(e, low, high)",
        "c = Clip(e)  t = Transpose<perm=[0,1,3,2]>(c)",
    ],
)
def test_a_small_part_from_the_cpu_is_rescaled_for_a_concat(moving, runtime):
    text = f"(float[1,16,8,8] x) => (float[A,B,C,D] y) {{ e = Erf(x)  {moving}  y = Concat<axis=2>(t, x) }}"
    model = with_weights(text, twice=np.float32([1, 1, 2, 1]), low=np.float32(-0.5), high=np.float32(0.5))
    samples = feeds("x", (1, 16, 8, 8))
    result = for_npu(model, samples, max_error=0.003)
    assert in_float(result) == ["Compress", "Erf"]
    assert "Max" in operators(result)
    assert error_in(runtime, result, model, samples[0]) < 0.005


@pytest.mark.parametrize("runtime", RUNTIMES_WITH_A_CPU)
@pytest.mark.parametrize(
    ("dividend", "divisor", "is_on_cpu"),
    [
        ("m = Abs(n)  d = Sub(n, m)", 4, True),
        ("m = Abs(n)  d = Sub(n, m)", -4, True),
        ("m = Abs(n)  d = Sub(n, m)", 3, False),
        ("d = ReduceMin<keepdims=0>(n)", 4, True),
        ("d = ArgMax<axis=1>(n)", 4, False),
    ],
)
def test_a_negative_quotient_is_rounded_towards_zero(dividend, divisor, is_on_cpu, runtime):
    body = f"{dividend}  q = Div(d, k)  f = Cast<to=1>(q)  y = Add(f, x)"
    model = with_weights(f"(float[8,16] x, int64[8,16] n) => (float[8,16] y) {{ {body} }}", k=np.int64(divisor))
    samples = [feed | {"n": np.arange(-63, 65).reshape(8, 16)} for feed in feeds("x", (8, 16))]
    result = for_npu(model, samples, max_error=0.003)
    assert ("Compress" in operators(result)) == is_on_cpu
    assert error_in(runtime, result, model, samples[0]) < 0.005


@pytest.mark.parametrize("runtime", RUNTIMES_WITH_A_CPU)
@pytest.mark.parametrize("keepdims", [0, 1])
def test_a_type_that_compress_lacks_is_not_hidden(keepdims, runtime):
    mean = f"a = Abs(c)  s = ReduceMean<keepdims={keepdims}>(a)"
    model = single(f"{mean}  h = Cast<to=16>(s)  f = Cast<to=1>(h)  y = Mul(c, f)")
    assert error_in(runtime, for_npu(model, samples := feeds(*IMAGES)), model, samples[0]) < 0.05
