"""No rule or shape rule stumbles over a node that lacks facts, or that could never run."""

import onnx
import pytest
from onnx import helper

import onnxgraft
from tests.rules.test_rules import CASES, build

MODELS = [build(text, opset) for _, opset, text, after in (case.values for case in CASES) if after]


def behind_unknown_operators(graph, _):
    for value in graph.input:
        graph.node.append(helper.make_node("Odd", [f"{value.name}_in"], [value.name], domain="private"))
        value.name += "_in"


def with_types_but_no_shapes(graph, _):
    for value in graph.input:
        value.type.tensor_type.ClearField("shape")


def with_an_extra_output(_, node):
    node.output.append("extra")


def with_an_input_left_out(_, node):
    node.input[-1:] = [""]


def with_no_attributes(_, node):
    del node.attribute[:]


def with_attributes_of_another_type(_, node):
    for attribute in node.attribute:
        attribute.CopyFrom(helper.make_attribute(attribute.name, "text"))


def with_swapped_inputs(_, node):
    node.input.reverse()


WHOLE = [behind_unknown_operators, with_types_but_no_shapes]
EACH = [
    with_an_extra_output,
    with_an_input_left_out,
    with_no_attributes,
    with_attributes_of_another_type,
    with_swapped_inputs,
]


@pytest.mark.parametrize("damage", WHOLE + EACH)
def test_the_interface_comes_through(damage):
    for number, original in enumerate(MODELS):
        model = onnx.ModelProto.FromString(original.SerializeToString())
        damage(model.graph, model.graph.node[number % len(model.graph.node)])
        assert [value.name for value in onnxgraft.optimize(model).graph.output] == [v.name for v in model.graph.output]


def test_a_shape_of_floats_gives_no_sizes():
    model = build("(float[N] x) => (float[A] y) { e = Expand(x, [2.5])  y = Add(e, x) }", 18)
    [info] = onnxgraft.infer_shapes(model).graph.value_info
    assert not any(dim.HasField("dim_value") for dim in info.type.tensor_type.shape.dim)
