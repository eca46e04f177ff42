"""What is known inside a branch, and what is stored once."""

import numpy as np
import onnx
import pytest

import onnxgraft
from tests.support.oracle import assert_equivalent, assert_same, noise, operators, parse, run
from tests.support.rule_cases import build


def branching(then, other, after="y = Identity(i)", condition=""):
    """Each branch computes an int64 vector, `a` or `b`."""
    branches = f"then_branch = t () => (int64[] a) {{ {then} }}, else_branch = e () => (int64[] b) {{ {other} }}"
    head = "(float[N,K] x, bool c) => (int64 y)"
    return build(f"{head} {{ {condition}  i = If<{branches}>({'d' if condition else 'c'})  {after} }}", 18)


def agrees(result, model):
    runs = 0
    for taken, width in np.ndindex(2, 5):
        feed = {"x": np.ones((2, width), np.float32), "c": np.array(bool(taken))}
        try:
            expected = run(model, feed)
        except Exception:
            continue
        assert_same(run(result, feed), expected)
        runs += 1
    return runs > 1


def summed(name):
    return f"p{name} = MatMul(x, w[3,2])  r{name} = ReduceSum<keepdims=0>(p{name})  s{name} = Cast<to=7>(r{name})"


def test_a_size_that_one_branch_proves_holds_in_all_of_it_and_nowhere_else():
    model = branching(
        f"k = Shape<start=1>(x)  {summed('a')}  a = Add(k, sa)",
        "b = Shape<start=1>(x)",
        "n = Shape<start=1>(x)  y = Sub(i, n)",
    )
    result = onnxgraft.optimize(model)
    assert "Shape" not in _then(result)
    assert (agrees(result, model), "Shape" in operators(result)) == (True, True)


def _then(model):
    [node] = [node for node in model.graph.node if node.op_type == "If"]
    return [inner.op_type for inner in onnx.helper.get_node_attr_value(node, "then_branch").node]


def test_what_both_branches_prove_holds_after_them():
    sides = f"{summed('a')}  a = Neg(sa)", f"{summed('b')}  b = Abs(sb)"
    result = onnxgraft.optimize(model := branching(*sides, "n = Shape<start=1>(x)  y = Sub(i, n)"))
    assert (agrees(result, model), "Shape" in operators(result)) == (True, False)


@pytest.mark.parametrize(
    ("condition", "decided"), [("d = Equal(n, [2])", True), ("e = Equal(n, [2])  d = Not(e)", False)]
)
def test_a_condition_on_a_size(condition, decided):
    model = branching(
        "k = Shape<start=1>(x)  a = Neg(k)", "b = Abs(n)", condition=f"n = Shape<start=1>(x)  {condition}"
    )
    result = onnxgraft.optimize(model)
    assert (agrees(result, model), "Neg" not in _then(result)) == (True, decided)


def test_a_branch_knows_its_condition():
    model = branching("a = Where(c, [1], [2])", "n = Shape<start=1>(x)  b = Where(d, [3], n)", condition="d = Not(c)")
    result = onnxgraft.optimize(model)
    assert (agrees(result, model), "Where" in operators(result)) == (True, False)


@pytest.mark.parametrize(("change", "copies"), [(0, 1), (1, 2)])
def test_a_weight_and_its_transpose_are_stored_once(change, copies):
    table = noise("table", (64, 32), np.float32)
    head = table.T.copy()
    head[9, 9] += change
    model = parse("(int64[N] i) => (float[N,64] y) { e = Gather(table, i)  y = MatMul(e, head) }")
    model.graph.initializer.extend(map(onnx.numpy_helper.from_array, (table, head), ("table", "head")))
    result = onnxgraft.optimize(model)
    assert (len(result.graph.initializer), onnxgraft.optimize(result)) == (copies, result)
    assert_equivalent(result, model)


@pytest.mark.parametrize(("last", "nodes"), [("y = Add(x, b)", 1), ("c = Add(x, b)  y = Mul(c, w)", 5)])
def test_a_chain_of_constants_is_judged_by_where_it_ends(last, nodes):
    body = f"e = Equal(w, 0.0)  a = Where(e, w, -100.0)  b = Where(e, 1.0, a)  {last}"
    model = build(f"(float[N,80,80] x) => (float y) {{ {body} }}", 18)
    model.graph.initializer.append(onnx.numpy_helper.from_array(noise("w", (80, 80), np.float32).round(), "w"))
    result = onnxgraft.optimize(model)
    assert (len(result.graph.node), result.ByteSize() < model.ByteSize() + 4096) == (nodes, True)
    assert_equivalent(result, model)
