"""What the driver does with the kinds of rules, with their bugs and circles, and what it records."""

import dataclasses

import onnx
import pytest

import onnxgraft
from onnxgraft import GraftError, GraftWarning, Model
from onnxgraft.passes import selection
from onnxgraft.passes.optimizing import Options, optimized
from onnxgraft.rewrite import Kind, progress, simplification
from onnxgraft.rewrite.record import Record
from onnxgraft.rules import RULES
from tests.support.oracle import assert_equivalent, operators, parse
from tests.support.rule_cases import build

DIFFERENCE = parse("(float[N] a, float[N] b) => (float[N] y) { y = Sub(a, b) }")
EVERY_KIND_OF_STEP = build(
    """(float[N] x) => (float[N] y) {
        yes = Not(false)  a = Sin(x)  b = Sin(x)  i = Identity(b)  m = Max(a, 0.5)  n = Min(i, 0.5)
        y = If(yes) <then_branch = t () => (float[N] p) { p = Add(m, n) },
                     else_branch = e () => (float[N] q) { q = Sub(m, n) }> }""",
    18,
)


@pytest.fixture
def built_in(monkeypatch):
    return lambda *rules: monkeypatch.setattr(selection, "RULES", rules)


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.name)
def test_a_bug_in_a_rule_stops_the_run_and_is_named(rule, built_in):
    built_in(dataclasses.replace(rule, ops=("Sub",), since=0, off="", rewrite=lambda op, node: node.inputs + 1))
    with pytest.raises(TypeError, match=f"in the rule '{rule.name}', at Sub node 'y'"):
        onnxgraft.optimize(DIFFERENCE)


def as_sum(op, node):
    return op.Add(node.inputs[0], op.Neg(node.inputs[1]))


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"kind": Kind.SIMPLIFIES}, ["Sub"]),
        ({"kind": Kind.FUSES}, ["Sub"]),
        ({"kind": Kind.LOWERS}, ["Neg", "Add"]),
        ({"kind": Kind.LOWERS, "since": 19}, ["Sub"]),
        ({"kind": Kind.CUSTOM}, ["Neg", "Add"]),
    ],
)
def test_the_fields_of_a_rule_decide_whether_it_may_add_nodes(fields, expected, built_in):
    built_in(dataclasses.replace(simplification("Sub")(as_sum), **fields))
    assert operators(onnxgraft.optimize(DIFFERENCE)) == expected


def test_the_exact_rules_alone_keep_every_bit():
    text = "(float[N,2] x) => (float y) { m = MatMul(x, w[2,3])  a = Mul(m, 0.1)  b = Identity(a)  y = Mul(b, 0.3) }"
    result = onnxgraft.optimize(build(text, 18), skip=[rule.name for rule in RULES if not rule.exact])
    assert operators(result) == ["MatMul", "Mul", "Mul"]


@simplification("Max")
def commute(op, node):
    return op.Max(*reversed(node.inputs))


SUM = parse("(float[N] a, float[N] b) => (float[N] y) { i = Identity(a)  y = Max(i, b) }")


def test_a_tie_that_makes_no_progress_is_refused(built_in):
    built_in(commute)
    assert onnxgraft.optimize(SUM).graph.node == SUM.graph.node


def test_built_in_rules_that_go_round_warn_and_leave_a_valid_graph(built_in, monkeypatch):
    built_in(commute)
    monkeypatch.setattr(progress.Progress, "is_made", lambda *_: True)
    with pytest.warns(GraftWarning, match="commute go round at Max node"):
        assert_equivalent(onnxgraft.optimize(SUM), SUM)


def test_a_users_rule_that_goes_round_is_told_its_opponent():
    with pytest.raises(GraftError, match="'as-sum' never stops: its work is undone by 'absorb-negation'"):
        onnxgraft.optimize(DIFFERENCE, rules=[onnxgraft.rule("Sub")(as_sum)])


def recorded(limit=None):
    steps = []
    result = optimized(Model.from_proto(EVERY_KIND_OF_STEP).copy, Options(), Record(steps.append, limit))
    return [(step.number, step.name, getattr(step.subject, "op_type", "weight")) for step in steps], result.to_proto()


def test_a_listener_sees_every_step():
    assert recorded()[0] == [
        (1, "share-weights", "weight"),
        (2, "fold-constants", "Not"),
        (3, "share-nodes", "Sin"),
        (4, "drop-identity", "Identity"),
        (5, "fold-constants", "If"),
    ]


@pytest.mark.parametrize(("limit", "nodes"), list(enumerate([9, 9, 8, 7, 6, 4, 4])))
def test_a_run_stops_after_any_step_with_a_valid_model(limit, nodes):
    steps, result = recorded(limit)
    assert (steps, len(operators(result))) == (recorded()[0][:limit], nodes)
    assert_equivalent(result, EVERY_KIND_OF_STEP)


@pytest.mark.parametrize("names", [("scale", "shift", "last"), ("", "", "")])
def test_new_nodes_have_names_and_inherit_notes(names):
    model = build("(float[N] x) => (float y) { a = Mul(x, 2.0)  b = Add(a, 1.0)  y = Mul(b, 3.0) }", 18)
    for node, name in zip(model.graph.node, names, strict=True):
        node.name, node.doc_string = name, "line 7"
        onnx.helper.set_metadata_props(node, {"namespace": "model.norm"})
    nodes = onnxgraft.optimize(model).graph.node
    assert [node.name for node in nodes] == (["last/Mul", "last"] if names[0] else ["y/Mul", "y/Add"])
    assert {(node.doc_string, node.metadata_props[0].value) for node in nodes} == {("line 7", "model.norm")}
