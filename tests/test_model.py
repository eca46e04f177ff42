"""Edits by hand reach all that is derived from what they change."""

import copy
import pickle

import numpy as np
import onnx
import pytest
from onnx import helper

import onnxgraft
from onnxgraft import Builder, DType, Graph, Model, Node, Tensor
from tests.ir.test_graph import NESTED, PLAIN, X, model_of, result
from tests.support.oracle import noise, operators, parse, run

TWICE = "(float[N] x) => (float[N] y) { two = Constant<value=float{2}>()  y = Mul(x, two) }"


@pytest.mark.parametrize(
    "edit",
    [
        lambda node, data: node.attributes.__setitem__("value", Tensor(data)),
        lambda node, data: node.attributes.update(value=data),
        lambda node, data: node.__setitem__("value", data),
        lambda node, data: setattr(node, "attributes", {"value_floats": data.tolist()}),
        lambda node, data: setattr(node.output, "const", Tensor(data)),
    ],
)
def test_a_new_value_for_a_constant_node(edit):
    model = model_of(TWICE)
    edit(node := model.graph.nodes[0], np.array([10, 20], np.float32))
    assert (node.output.shape, node.output.numpy().tolist()) == ((2,), [10, 20])
    assert result(model) == result(onnxgraft.optimize(model)) == [[-10, 40]]


def test_a_new_branch_is_walked_and_the_old_one_reads_nothing():
    model = model_of(NESTED)
    neg, choice = model.graph.nodes
    branch = Graph("new")
    branch.outputs = [branch.add(Node("Relu", [model.graph.value("x")])).output]
    choice.attributes["then_branch"] = branch
    assert [node.op for node in model.walk()] == ["Neg", "If", "Abs", "Relu"]
    assert (branch.owner, branch.opsets) == (choice, model.opsets)
    model.graph.remove(neg)
    assert result(model, X | {"c": np.array(True)}) == [[0, 2]]


def test_swapped_branches_still_read_what_they_did():
    model = model_of(NESTED)
    choice, feed = model.graph.nodes[1], X | {"c": np.array(False)}
    choice["then_branch"], choice["else_branch"] = choice["else_branch"], choice["then_branch"]
    assert model.graph.value("a").is_used
    assert result(onnxgraft.optimize(model), feed) == [pytest.approx(np.sin(X["x"]).tolist())]


def test_defaults_follow_the_opset():
    model = model_of("(float[N,2,2] x) => (float[N,2,2] y) { y = Softmax(x) }", opset=11)
    [node] = model.graph.nodes
    assert node["axis"] == 1
    model.opsets[""] = 13
    assert node["axis"] == -1


def test_like_keeps_the_overload():
    graph = model_of(PLAIN).graph
    call = Node("F", graph.inputs, domain="local", overload="fast")
    assert Builder(graph).like(call, *graph.inputs).overload == "fast"


def test_saving_types_a_new_output():
    model = model_of(PLAIN)
    model.graph.outputs += (model.graph.add(Node("Shape", [model.graph.value("a")])).output, model.graph.value("b"))
    types = [helper.printable_type(value.type) for value in model.to_proto().graph.output]
    assert types == ["FLOAT, N", "INT64, 1", "FLOAT, N"]
    assert result(model) == result(onnxgraft.optimize(model)) == [[-2, 8], [2], [0, 4]]
    assert model.graph.value("b").dtype is None


def test_saving_types_an_output_that_was_replaced():
    model = model_of(PLAIN)
    y = model.graph.value("y")
    y.replace_with(model.graph.add(Node("ArgMax", [y], {"keepdims": 0})).output)
    assert result(model) == result(onnxgraft.optimize(model)) == [1]


@pytest.mark.parametrize(("op_type", "domain"), [("FastGelu", "com.microsoft"), ("Binarizer", "ai.onnx.ml")])
def test_saving_imports_the_domain_of_a_node(op_type, domain):
    model = model_of(PLAIN)
    b = model.graph.value("b")
    b.replace_with(model.graph.add(Node(op_type, [b], domain=domain)).output)
    assert domain in [entry.domain for entry in model.to_proto().opset_import]
    assert result(model)[0][0] == -2


@pytest.mark.parametrize("strides", [np.array([2, 2]), [np.int64(2), np.int32(2)], (2.0, 2.0)])
def test_saving_stores_an_attribute_as_the_schema_asks(strides):
    model = model_of("(float[1,1,4,4] x) => (float[1,1,A,B] y) { y = LpPool<kernel_shape=[1,1]>(x) }")
    [node] = model.graph.nodes
    node["strides"], node["p"] = strides, np.array(1)
    assert result(model, {"x": np.ones((1, 1, 4, 4), np.float32)}) == [[[[[1, 1], [1, 1]]]]]


def deep_model():
    """A long chain, with a large weight, at the bottom of many branches."""
    steps = " ".join(f"v{i + 1} = Sin(v{i})" for i in range(3000))
    body = f"v0 = Add(x, w) {steps} r0 = Neg(v3000)"
    for depth in range(20):
        other = f"e () => (float[N] s{depth}) {{ s{depth} = Abs(x) }}"
        body = f"r{depth + 1} = If(c) <then_branch = t () => (float[N] r{depth}) {{ {body} }}, else_branch = {other}>"
    proto = parse(f"(float[N] x, bool c) => (float[N] r20) {{ {body} }}")
    proto.graph.initializer.append(onnx.numpy_helper.from_array(noise("w", [1000], np.float32), "w"))
    helper.set_model_props(proto, {"key": "text"})
    return proto


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_deep_copies_and_pickles_of_any_depth(duplicate, tmp_path):
    Model.from_proto(deep_model()).save(tmp_path / "m.onnx")
    model = onnxgraft.load(tmp_path / "m.onnx")
    twin = duplicate(model)
    assert twin.to_proto() == model.to_proto()
    next(node for node in twin.walk() if node.op == "Neg").op_type = "Exp"
    assert "Exp" in operators(twin.to_proto())
    assert "Exp" not in operators(model.to_proto())


def test_a_pickle_outlives_the_file(tmp_path):
    Model.from_proto(proto := deep_model()).save(tmp_path / "m.onnx")
    data = pickle.dumps(onnxgraft.load(tmp_path / "m.onnx"))
    (tmp_path / "m.onnx").unlink()
    assert pickle.loads(data).to_proto().graph.initializer == proto.graph.initializer


def test_a_rule_sees_what_is_proven_and_the_model_keeps_what_is_declared():
    seen = []

    @onnxgraft.rule("Neg")
    def look(op, node):
        seen.append((node.inputs[0].dtype, str(node.inputs[0].shape)))

    model = model_of("(float[N,4] x) => (float[rows,4] y) <float[1,4] h> { h = Relu(x)  y = Neg(h) }")
    optimized = onnxgraft.optimize(model, rules=[look])
    assert set(seen) == {(DType.FLOAT, "(N, 4)")}
    assert (model.graph.value("h").shape, str(optimized.graph.outputs[0].shape)) == ((1, 4), "(rows, 4)")
    assert all(value.proven is None for value in optimized.graph.values())
    assert run(optimized.to_proto(), {"x": np.ones((2, 4), np.float32)})[0].shape == (2, 4)
