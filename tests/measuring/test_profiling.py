import importlib.util
import json

import numpy as np
import onnx
import pytest

from onnxgraft import profile
from onnxgraft.runtime.session import Session
from tests.measuring.test_tracing import layers
from tests.support.rule_cases import build


def test_counts_and_times_by_operator_layer_and_node():
    found = profile(layers(), dims={"N": 5}, threads=1)
    assert (found.multiply_adds, found.weight_bytes, found.peak_bytes) == (6 * 5 * 64, 6 * 256, 3 * 5 * 8 * 4)
    assert {share.name: share.count for share in found.operators} == {"MatMul": 6, "Tanh": 6, "Add": 6}
    assert [(share.count, share.multiply_adds) for share in found.layers] == [(6, found.multiply_adds)]
    assert {share.name for share in found.nodes} >= {"m0 (MatMul)", "x6 (Add)"}
    totals = [sum(share.seconds for share in shares) for shares in (found.operators, found.layers, found.nodes)]
    assert totals == pytest.approx([totals[0]] * 3)
    assert min(totals[0], found.latency) > 0


def test_a_fused_kernel_gets_the_work_of_its_parts():
    model = build("(float[1,16,8,8] x) => (float y) { c = Conv(x, w[16,16,3,3])  r = Relu(c)  y = Sin(r) }", 18)
    [conv] = [share for share in profile(model).operators if share.multiply_adds]
    assert ("Conv" in conv.name, conv.multiply_adds, conv.weight_bytes) == (True, 16 * 36 * 144, 4 * 16 * 144)


@pytest.mark.parametrize(
    ("node", "count"),
    [
        ("MatMul(x, w[4,5])", 2 * 3 * 4 * 5),
        ("ConvTranspose(x, w[3,5,2])", 2 * 3 * 4 * 5 * 2),
        ("LSTM<hidden_size=2>(x, w[1,8,4], w[1,8,2])", 2 * 3 * 8 * 6),
        ('Einsum<equation="bik,bjk->bij">(x, x)', 2 * 3 * 3 * 4),
    ],
)
def test_multiply_adds(node, count):
    assert profile(build(f"(float[2,3,4] x) => (float y) {{ y = {node} }}", 18)).multiply_adds == count


def test_the_command_with_one_model_or_two(cli):
    onnx.save(layers(), "a.onnx")
    onnx.save(layers(count=2), "b.onnx")
    assert json.loads(cli("profile", "a.onnx", "--dim", "N=2", "--json").out)["multiply_adds"] == 768
    rows = [line.split() for line in cli("profile", "a.onnx", "b.onnx", "--dim", "N=2").out.splitlines()]
    assert ["Multiply-adds", "768", "256"] in rows


def test_without_the_runtime_there_are_counts(cli, monkeypatch):
    onnx.save(layers(), "a.onnx")
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    found, done = profile(layers()), cli("profile", "a.onnx")
    assert (found.latency, found.operators[0].name, found.operators[0].seconds) == (None, "MatMul", None)
    assert (done.status, "100%" in done.out, "install onnxruntime" in done.err) == (0, True, True)


@pytest.mark.parametrize(
    ("nodes", "count"),
    [
        ("k = Compress<axis=0>(x, c)  y = MatMul(k, w[4,5])", 2 * 4 * 5),
        ("k = Compress<axis=1>(x, c)  t = Transpose(k)  y = Gemm(k, t)", 3 * 2 * 3),
        (
            "k = Compress<axis=0>(x, c)  a = Constant<value_ints=[1]>()  u = Unsqueeze(k, a)"
            "  s, y = LSTM<hidden_size=2>(u, w[1,8,4], w[1,8,2])",
            2 * 8 * 6,
        ),
        (
            "y = If(b) <then_branch = t() => (float[3,?] p) { p = MatMul(x, w[4,5]) },"
            " else_branch = e() => (float[3,?] q) { q = MatMul(x, w[4,50]) }>",
            3 * 4 * 5,
        ),
        (
            "y = Loop(n, b, x) <body = g(int64 i, bool go, float[?,4] s) => (bool on, float[?,4] t) {"
            " on = Identity(go)  p = MatMul(s, w[4,4])  t = Concat<axis=0>(s, p) }>",
            (3 + 6 + 12) * 4 * 4,
        ),
    ],
    ids=["packed weights", "no weights", "recurrent", "branch", "growing loop"],
)
def test_what_really_ran_is_counted(nodes, count):
    model = build(f"(float[3,4] x, bool[3] c, bool b, int64 n) => (float y) {{ {nodes} }}", 18)
    feed = {"x": np.ones((3, 4), "f"), "c": [True, False, True], "b": True, "n": 3}
    assert profile(model, feed=feed, threads=1).multiply_adds == count


def test_many_feeds_are_all_timed_and_evenly_profiled_in_one_session(monkeypatch):
    sizes, run = {}, Session.run_interruptibly

    def noting(session, inputs):
        sizes.setdefault(session, []).append(len(inputs["x"]))
        return run(session, inputs)

    monkeypatch.setattr(Session, "run_interruptibly", noting)
    model = build("(float[N] x) => (float y) { y = Sin(x) }", 18)
    profile(model, feed=[{"x": np.ones(size, "f")} for size in range(1, 25)], threads=1)
    timed, profiled = sizes.values()
    assert (set(timed), set(profiled), len(profiled)) == (set(range(1, 25)), set(range(2, 25, 3)), 8 * 4)
