"""Runs the text tests in this folder. docs/architecture.md describes their form."""

import numpy as np
import onnx
import pytest
from onnx import helper

import onnxgraft
from onnxgraft.rules import RULES
from tests.support.oracle import assert_same, feed_for, parse, session
from tests.support.rule_cases import CASES, build, render, rendered


def feeds(model):
    """All sizes 0, all 1, mixed ones, and NaN and infinity among the numbers."""
    names = sorted({dim.dim_param for value in model.graph.input for dim in value.type.tensor_type.shape.dim} - {""})
    varied = {name: 3 + index for index, name in enumerate(names)}
    for sizes in (0, 1, 4, varied, *(varied | {name: size} for name in names for size in (0, 1))):
        yield feed_for(model, sizes)
    for special in (np.nan, np.inf, -np.inf):
        feed = feed_for(model, varied)
        first = next(iter(feed.values()))
        if first.dtype.kind == "f":
            first.flat[0] = special
            yield feed


@pytest.mark.parametrize(("rules", "opset", "text", "after"), CASES)
def test_rule(rules, opset, text, after):
    model = build(text, opset)
    result = onnxgraft.optimize(model, only=rules)

    assert rendered(result) == (after or rendered(model))
    assert after != rendered(model)
    assert onnxgraft.optimize(result, only=rules) == result

    original, optimized, runs = session(model), session(result), 0
    keeps_promises = not any(rule.off for rule in RULES if rule.name in rules)
    for feed in feeds(model) if keeps_promises else [feed_for(model, 1), feed_for(model, 4)]:
        try:
            expected = original(feed)
        except Exception:
            continue
        assert_same(optimized(feed), expected)
        runs += 1
    assert runs >= 2


def in_a_subgraph(model, operator):
    """The model's nodes as the branch of an If or the body of a Loop of one turn. They capture all else."""
    wrapped = onnx.ModelProto.FromString(model.SerializeToString())
    graph, outputs = wrapped.graph, [f"{value.name}_outside" for value in model.graph.output]
    graph.input.append(helper.make_tensor_value_info("chosen", onnx.TensorProto.BOOL, []))
    inner = helper.make_graph(graph.node, "inner", [], graph.output)
    if operator == "If":
        casts = [helper.make_node("Cast", ["chosen"], [v.name], to=v.type.tensor_type.elem_type) for v in graph.output]
        other = helper.make_graph(casts, "other", [], [onnx.ValueInfoProto(name=v.name) for v in graph.output])
        owner = helper.make_node("If", ["chosen"], outputs, then_branch=inner, else_branch=other)
    else:
        head = parse("(int64 turn, bool going) => (bool stop) { stop = Not(going) }").graph
        body = helper.make_graph([*inner.node, *head.node], "body", head.input, [*head.output, *inner.output])
        owner = helper.make_node("Loop", ["", "chosen"], outputs, body=body)
    del graph.node[:]
    graph.node.append(owner)
    for value, name in zip(graph.output, outputs, strict=True):
        value.name = name
        value.type.tensor_type.ClearField("shape")
    return wrapped


@pytest.mark.parametrize("operator", ["If", "Loop"])
@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.name)
def test_rule_inside_a_subgraph(rule, operator):
    """Not every case fires there, as the sign of a zero may matter to what follows the subgraph."""
    fired = 0
    for rules, opset, text, after in firing_cases(rule):
        if opset < 11:  # whose branches must give one shape
            continue
        model = in_a_subgraph(build(text, opset), operator)
        result = onnxgraft.optimize(model, only=rules)
        owner = onnxgraft.Model.from_proto(result).graph.nodes[-1]
        outputs = owner["then_branch"].outputs if operator == "If" else owner["body"].outputs[1:]
        # An output of a subgraph cannot be an outer value itself.
        fired += "; ".join(render(v.operands[0] if v.op == "Identity" else v) for v in outputs) == after
        feed = feed_for(model, 4) | {"chosen": np.array(True)}
        assert_same(session(result)(feed), session(model)(feed))
    assert fired


def firing_cases(rule):
    return [case.values for case in CASES if case.values[0][0] == rule.name and case.values[3]]


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.name)
def test_every_rule_has_a_case_that_fails_without_it_and_a_near_miss(rule):
    rules, opset, text, after = firing_cases(rule)[0]
    assert rendered(onnxgraft.optimize(build(text, opset), only=rules[1:])) != after
    assert any(case.values[0][0] == rule.name and not case.values[3] for case in CASES)
