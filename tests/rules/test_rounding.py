"""Where regrouping floats would change more than the last digits."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import onnxgraft
from tests.support.oracle import assert_same, operators, run
from tests.support.rule_cases import build

LENGTHS = {"x": np.arange(441, 441 * 40, 441, dtype=np.float32)}
SCALED = "a = Mul(x, 160.0)  b = Div(a, 441.0)"


@pytest.mark.parametrize(
    "step",
    [
        "y = Ceil(b)",
        "n = Neg(b)  u = Unsqueeze(n, [0])  y = Floor(u)",
        "y = Mod<fmod=1>(b, 160.0)",
        "i = Cast<to=7>(b)  y = Cast<to=1>(i)",
        "g = Greater(b, 480.0)  y = Cast<to=1>(g)",
        "y = If(true) <then_branch = t () => (float[] p) { p = Ceil(b) }, "
        "else_branch = e () => (float[] q) { q = Abs(b) }>",
    ],
)
def test_what_reaches_a_step_rounds_as_before(step):
    model = build(f"(float[N] x) => (float y) {{ {SCALED}  {step} }}", 18)
    result = onnxgraft.optimize(model)
    assert "Div" in operators(result)
    assert_same(run(result, LENGTHS), run(model, LENGTHS), exact=True)


def test_what_reaches_none_is_regrouped():
    assert operators(onnxgraft.optimize(build(f"(float[N] x) => (float y) {{ {SCALED}  y = Sin(b) }}", 18))) == [
        "Mul",
        "Sin",
    ]


@pytest.mark.parametrize(
    ("body", "x"),
    [
        ("a = Add(x, 1.0)  b = Div(a, 2.0)  c = Add(b, 1.0e-8)  y = Log(c)", -1),
        ("a = Add(x, 3.0)  b = Div(a, 7.0)  c = Mul(b, 5.0)  y = Sqrt(c)", -3),
        ("a = Sub(x, 1000.0)  b = Mul(a, 1000.0)  y = Add(b, 0.001)", 1000),
        ("a = Gemm(x, one, [1.0])  b = Add(a, 1.0e-8)  y = Reciprocal(b)", -1),
    ],
)
def test_a_small_part_of_a_constant_is_not_lost(body, x):
    model = build(f"(float[N,1] x) => (float y) {{ one = Reshape([1.0], [1,1])  {body} }}", 18)
    feed = {"x": np.full((1, 1), x, np.float32)}
    np.testing.assert_allclose(run(onnxgraft.optimize(model), feed), run(model, feed), rtol=1e-5)


def test_a_float16_channel_does_not_vanish_under_a_scale():
    text = """(float16[N,2] x) => (float16 y) { w = Reshape([1.0,0.001,1.0,0.001]h, [2,2])
        p = MatMul(x, w)  y = Mul(p, [1.0,0.00001]h) }"""
    model, feed = build(text, 18), {"x": np.full((1, 2), 20000, np.float16)}
    np.testing.assert_allclose(run(onnxgraft.optimize(model), feed), run(model, feed), rtol=2e-3)


def test_optimising_in_threads_leaves_the_warnings_alone():
    model, filters = build("() => (float y) { y = Elu(w[3]) }", 18), list(warnings.filters)
    with ThreadPoolExecutor(4) as pool:
        assert not any(result.graph.node for result in pool.map(onnxgraft.optimize, [model] * 100))
    assert warnings.filters == filters
