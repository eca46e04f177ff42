"""Limits, epsilons and chains of operands on an NPU."""

import numpy as np
import pytest

from tests.precision.models import feeds, with_weights
from tests.precision.npu_models import (
    RUNTIMES,
    RUNTIMES_WITH_A_CPU,
    error_in,
    for_npu,
    in_float,
    widths,
)
from tests.support.oracle import operators
from tests.support.random_graphs.narrowing import optimised_run


def on_a_matrix(body):
    numbers = {"tiny": 1e-9, "micro": 1e-6, "small": 1e-3, "half": 0.5, "one": 1, "undefined": np.nan}
    floats = {name: np.float32(number) for name, number in numbers.items()}
    text = f"(float[12,12] x) => (float[12,12] y) {{ {body} }}"
    return with_weights(text, last=np.int64([1]), odd=np.arange(1, 24, 2), **floats)


@pytest.mark.parametrize("runtime", RUNTIMES)
@pytest.mark.parametrize(
    "limiting",
    [
        "m = Clip(e, tiny, one)",
        "n = Min(e, one)  m = Max(n, half)",
        "n = Clip(e, half, one)  m = Clip(n, tiny)",
        "n = Min(e, one)  m = Max(n, half, tiny)",
        "n = Min(e, one)  m = Clip(n, half, undefined)",
    ],
)
def test_a_divisor_keeps_its_upper_limit(limiting, runtime):
    model = on_a_matrix(f"a = Abs(x)  e = Add(a, half)  {limiting}  y = Div(x, m)")
    result = for_npu(model, samples := feeds("x", (12, 12)), max_error=0.003)
    assert operators(result)[::-1].index("Min") < operators(result)[::-1].index("Max")
    assert error_in(runtime, result, model, samples[0]) < 0.005


@pytest.mark.parametrize("runtime", RUNTIMES)
@pytest.mark.parametrize("name", ["Sum", "Mean", "Max", "Min"])
def test_many_operands_are_taken_two_at_a_time(name, runtime):
    model = on_a_matrix(f"s = Sigmoid(x)  t = Tanh(x)  y = {name}(x, s, t)")
    result = for_npu(model, samples := feeds("x", (12, 12)), max_error=0.003)
    assert not in_float(result)
    assert {len(node.input) for node in result.graph.node if node.op_type in (name, "Add")} == {2}
    assert error_in(runtime, result, model, samples[0]) < 0.005


@pytest.mark.parametrize("runtime", RUNTIMES_WITH_A_CPU)
@pytest.mark.parametrize(
    "body",
    [
        "m = Clip(e, tiny, small)  y = Div(x, m)",
        "s = Add(large, e)  y = Clip(s, tiny, one)",
        "s = ReduceSum(large, last)  m = Clip(s, half, one)  y = Mul(x, m)",
        "g = Greater(x, half)  s = Where(g, e, large)  y = Clip(s, tiny, one)",
    ],
)
def test_a_result_that_is_cut_to_a_sliver_is_computed_in_float(body, runtime):
    model = on_a_matrix(f"a = Abs(x)  e = Add(a, half)  large = Div(x, small)  {body}")
    result = for_npu(model, samples := feeds("x", (12, 12)))
    assert in_float(result)
    assert error_in(runtime, result, model, samples[0]) < 0.05


@pytest.mark.parametrize("runtime", RUNTIMES_WITH_A_CPU)
@pytest.mark.parametrize("dividing", ["y = Div(a, m)", "y = Reciprocal(m)", "[odd] y = Div(a, m)"])
def test_an_epsilon_is_no_floor_for_a_divisor_of_either_sign(dividing, runtime):
    model = on_a_matrix(f"a = Abs(x)  m = Add(x, tiny)  {dividing}")
    samples = [{"x": feed["x"] + np.sign(feed["x"])} for feed in feeds("x", (12, 12))]
    result = for_npu(model, samples, keep=["odd"] * ("odd" in dividing))
    assert error_in(runtime, result, model, samples[0]) < 0.05


@pytest.mark.parametrize("runtime", RUNTIMES_WITH_A_CPU)
@pytest.mark.parametrize(
    "guarding",
    [
        "m = Max(x, tiny, t)",
        "m = Max(tiny, x, t)",
        "m = Sum(x, tiny, t)",
        "m = Mean(x, t, tiny)",
        "n = Add(x, tiny)  m = Add(n, t)",
        "n = Add(x, tiny)  m = Div(n, small)",
        "n = Add(x, tiny)  m = Min(n, one)",
        "n = Add(x, tiny)  u = Max(t, tiny)  c = Concat<axis=0>(n, u)  m = Gather(c, odd)",
    ],
)
def test_an_epsilon_guards_from_any_place_in_a_chain(guarding, runtime):
    model = on_a_matrix(f"t = Tanh(x)  {guarding}  y = Log(m)")
    result = for_npu(model, [{"x": np.abs(feed["x"]) + 0.5} for feed in feeds("x", (12, 12))])
    assert widths(result)
    assert error_in(runtime, result, model, {"x": np.zeros((12, 12), np.float32)}) < 0.005


@pytest.mark.parametrize("runtime", RUNTIMES_WITH_A_CPU)
def test_an_epsilon_guards_a_variance_that_rounding_took_below_zero(runtime):
    model, samples = on_a_matrix("m = Add(x, micro)  y = Log(m)"), feeds("x", (12, 12))
    samples = [{"x": np.where(np.eye(12), np.float32(-1e-9), np.abs(feed["x"]) + 0.5)} for feed in samples]
    result = for_npu(model, samples)
    assert widths(result)
    assert error_in(runtime, result, model, {"x": np.zeros((12, 12), np.float32)}) < 0.005


@pytest.mark.parametrize("runtime", RUNTIMES)
@pytest.mark.parametrize("body", ["n = Add(e, tiny)  m = Min(n, one)  y = Div(x, m)", "m = Mul(x, large)  y = Tanh(m)"])
def test_a_guarded_divisor_and_a_steep_mul_stay_on_integers(body, runtime):
    model = on_a_matrix(f"a = Abs(x)  e = Max(a, tiny)  large = Div(a, small)  {body}")
    result = for_npu(model, samples := [{"x": feed["x"] + np.sign(feed["x"]) / 2} for feed in feeds("x", (12, 12))])
    assert not in_float(result)
    assert error_in(runtime, result, model, samples[0]) < 0.05


@pytest.mark.parametrize("runtime", RUNTIMES_WITH_A_CPU)
@pytest.mark.parametrize(
    "guarding",
    [
        "m = Add(a, micro)",
        "h = Mul(a, half)  m = Max(h, micro)",
        "n = Neg(a)  c = Concat<axis=0>(n, a)  e = Add(c, micro)  other, m = Split(e)",
    ],
)
def test_an_epsilon_guards_a_shifted_input_below_the_feeds_least(guarding, runtime):
    model = on_a_matrix(f"a = Add(x, one)  {guarding}  y = Log(m)")
    result = for_npu(model, [{"x": feed["x"].clip(-0.99, 0.99)} for feed in feeds("x", (12, 12))])
    assert widths(result)
    assert error_in(runtime, result, model, {"x": -np.ones((12, 12), np.float32)}) < 0.005


@pytest.mark.filterwarnings("ignore:there is nothing to gain")
def test_an_offset_is_no_floor_for_what_the_feed_shows_below_it():
    model = on_a_matrix("m = Add(x, one)  y = Log(m)")
    samples = [{"x": np.exp(3 * np.abs(feed["x"]).clip(0, 4.5)) - np.float32(1.9)} for feed in feeds("x", (12, 12))]
    assert error_in(optimised_run, for_npu(model, samples, max_error=0.01), model, samples[0]) < 0.01


def test_the_feeds_least_is_no_epsilon():
    model = on_a_matrix("[shift] m = Add(x, one)  l = Log(m)  y = Add(l, m)")
    samples = [{"x": np.where(np.eye(12), np.float32(-0.995), 300 * abs(feed["x"]))} for feed in feeds("x", (12, 12))]
    result = for_npu(model, samples, keep=["shift"])
    assert widths(result)
    assert "Clip" not in operators(result)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("runtime", RUNTIMES)
@pytest.mark.parametrize("limits", ["v", '"", v'])
def test_a_limit_that_varies_needs_no_other(limits, runtime):
    model = on_a_matrix(f"a = Abs(x)  v = ReduceMean<keepdims=0>(a)  y = Clip(x, {limits})")
    result = for_npu(model, samples := feeds("x", (12, 12)), max_error=0.003)
    assert not in_float(result)
    assert error_in(runtime, result, model, samples[0]) < 0.005
