"""Nodes that are unknown, malformed or could never run pass through every job, and the work goes on around them."""

import pytest

import onnxgraft
from onnxgraft.ops.effects import has_side_effects
from tests.support import damage
from tests.support.oracle import operators
from tests.support.rule_cases import build


@pytest.mark.parametrize("first", range(0, 1200, 300))
def test_no_job_raises(first):
    for seed in range(first, first + 300):
        damage.check(seed)


@pytest.mark.parametrize(
    "malformed",
    [
        'Transpose<perm="text">(t)',
        "Transpose<perm=[0,0]>(t)",
        "Transpose<perm=[1,0],colour=1>(t)",
        "Transpose(t, t)",
        "Reshape(t, [2.5])",
        'Reshape(t, "")',
        "Concat(t)",
        "Cast<to=99>(t)",
    ],
)
def test_no_rule_touches_a_malformed_node_or_looks_through_it(malformed):
    body = f"t = Identity(x)  m = {malformed}  u = Transpose<perm=[1,0]>(m)  y = Identity(u)"
    text = f"(float[N,2] x) => (float y) {{ {body} }}"
    assert operators(onnxgraft.optimize(build(text, 18))) == [
        malformed.partition("(")[0].partition("<")[0],
        "Transpose",
    ]


def test_a_shape_of_floats_gives_no_sizes():
    model = build("(float[N] x) => (float[A] y) { e = Expand(x, [2.5])  y = Add(e, x) }", 18)
    assert not onnxgraft.infer_shapes(model).graph.value_info


def test_unknown_malformed_and_random_are_told_apart():
    text = "(float[N] x) => (float y) { a = example.Op(x)  b = Relu(a, a)  c = RandomNormalLike(b)  y = Relu(c) }"
    nodes = onnxgraft.Model.from_proto(build(text, 18)).graph.nodes
    assert [(node.is_unknown, bool(node.defect), has_side_effects(node)) for node in nodes] == [
        (True, False, True),
        (False, True, False),
        (False, False, True),
        (False, False, False),
    ]


def test_a_users_rule_may_repair_a_malformed_node():
    @onnxgraft.rule("Relu")
    def first_only(op, node):
        return op.Relu(node.inputs[0]) if len(node.inputs) > 1 else None

    result = onnxgraft.optimize(build("(float[N] x) => (float y) { y = Relu(x, x) }", 18), rules=[first_only])
    assert result.graph.node[0].input == ["x"]
