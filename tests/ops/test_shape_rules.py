"""Runs the cases in `shapes.txt`: against the shapes written there, and those against ONNX Runtime."""

import re
from pathlib import Path

import pytest

import onnxgraft
from onnxgraft.ir import Unknown
from onnxgraft.ops.registry import SHAPES
from tests.support.oracle import feed_for, run
from tests.support.rule_cases import build


def read_cases():
    for line in Path(__file__).with_name("shapes.txt").read_text("utf-8").splitlines():
        if line and not line.startswith("#"):
            head, inputs, body, shapes = line.split(" | ")
            operators, _, opset = head.partition(" @")
            expected = re.findall(r"\[(.*?)\]", shapes)
            results = ", ".join(f"y{index}" for index in range(len(expected)))
            for op in operators.split():
                text = f"({inputs}) => () {{ {body.replace('OP', f'{results} = {op}')} }}"
                model = build(text, int(opset or 18))
                for name in results.split(", "):
                    model.graph.output.add(name=name)
                yield pytest.param(op, model, expected, id=op)


CASES = list(read_cases())


def inferred(model):
    outputs = onnxgraft.infer_shapes(onnxgraft.Model.from_proto(model), trust_dim_names=True).graph.outputs
    return [None if v.shape is None else re.sub(r"size\w*", "?", ", ".join(map(str, v.shape))) for v in outputs]


@pytest.mark.parametrize(("op", "model", "expected"), CASES)
def test_shape_rule(op, model, expected, monkeypatch):
    assert inferred(model) == expected
    for sizes in ({"N": 2, "T": 7}, {"N": 3, "T": 4}):
        for text, result in zip(expected, run(model, feed_for(model, sizes)), strict=True):
            shape = eval(f"[{text.replace('?', 'None')}]", dict(sizes))
            assert shape == [size and actual for size, actual in zip(shape, result.shape, strict=True)]

    def knows_nothing(node, facts):
        raise Unknown

    monkeypatch.setitem(SHAPES, op, knows_nothing)
    assert inferred(model) != expected


def test_every_shape_rule_has_a_case():
    """Those of other domains are in test_private.py."""
    assert {case.values[0] for case in CASES} == {op for op in SHAPES if "." not in op}


@pytest.mark.parametrize("job", [onnxgraft.optimize, onnxgraft.infer_shapes])
def test_a_bug_in_a_shape_rule_stops_the_run_and_is_named(job, monkeypatch):
    def gather_shape(node, facts):
        return node.inputs[0].dims + 1

    monkeypatch.setitem(SHAPES, "Gather", gather_shape)
    with pytest.raises(TypeError, match="in the shape rule 'gather_shape', at Gather node 'y'"):
        job(build("(float[N] x) => (float y) { y = Gather(x, 0) }", 18))
