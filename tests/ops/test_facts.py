"""Shape constraints belong to one inference, and those of a scope end with it."""

import numpy as np

import onnxgraft
from onnxgraft.ir import dim as dims
from onnxgraft.ops.facts import Facts
from tests.support.oracle import assert_same, operators, run
from tests.support.rule_cases import build


def test_what_a_scope_learns_ends_with_it():
    facts = Facts()
    facts.learning = True
    n, m = facts.symbol("n"), facts.symbol("m")
    half = n // 2
    with facts.scope():
        facts.at_least(half, 3)
        with facts.scope():
            facts.equal(m, 5)
            third = n // 3
            assert facts.symbol("m") == 5
        assert (dims.low(n), dims.low(third), facts.symbol("m")) == (6, 2, m)
    assert (dims.low(n), dims.low(half), dims.low(third), facts.learnt) == (0, 0, 0, 0)
    assert third == n // 3


def test_a_least_size_holds_in_the_branch_that_demands_it_and_nowhere_else():
    model = build(
        """(float[1,1,T] x, bool c) => (float y, float z) {
            y = If(c) <then_branch = t () => (float[] p) {
                           a = Conv(x, w[1,1,3])  f = Slice(x, [0], [3], [2])  n = Size(f)  k = Cast<to=1>(n)
                           p = Mul(a, k) },
                       else_branch = e () => (float[] q) { q = Neg(x) }>
            g = Slice(x, [0], [3], [2])  m = Size(g)  z = Cast<to=1>(m) }""",
        18,
    )
    result = onnxgraft.optimize(model)
    assert operators(result).count("Size") == 1
    for length, condition in ((2, False), (5, True)):
        feed = {"x": np.ones((1, 1, length), np.float32), "c": np.array(condition)}
        assert_same(run(result, feed), run(model, feed))
