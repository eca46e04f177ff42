"""The graph classes, as users handle them for surgery."""

import numpy as np
import onnx
import pytest
from onnx import helper

from onnxgraft import DType, GraftError, Graph, Model, Node, Tensor, Value, optimize, rule
from tests.support.oracle import operators, parse, run

X = {"x": np.array([-1, 2], np.float32)}
PLAIN = "(float[N] x) => (float[N] y) <float two = {2}> { a = Mul(x, two)  b = Relu(a)  y = Add(a, b) }"
NESTED = """(float[N] x, bool c) => (float[N] y) {
    a = Neg(x)
    y = If(c) <else_branch = e () => (float[N] v) { v = Abs(x) }, then_branch = t () => (float[N] u) {
        own = Sin(x)
        u = If(c) <then_branch = tt () => (float[N] p) { p = Add(a, own) },
                   else_branch = te () => (float[N] q) { q = Identity(own) }> }> }"""


def model_of(text, **options):
    return Model.from_proto(parse(text, **options))


def names(values):
    return [value.name for value in values]


def result(model, feed=X):
    onnx.checker.check_model(proto := model.to_proto(), full_check=True)
    return [output.tolist() for output in run(proto, feed)]


def test_values_and_nodes_know_their_neighbours():
    graph = model_of(PLAIN).graph
    mul, relu, add = graph.nodes
    a, two, x = map(graph.value, ("a", "two", "x"))
    assert (a.producer, a.readers, x.producer) == (mul, [relu, add], None)
    assert (mul.children, add.parents) == ([relu, add], [mul, relu])
    assert (two.numpy(), two.dtype, two.shape, x.const) == (2, DType.FLOAT, (), None)
    assert (x.dtype, str(x.shape[0]), x.type) == (DType.FLOAT, "N", parse(PLAIN).graph.input[0].type)
    with pytest.raises(GraftError, match="did you mean 'two'"):
        graph.value("tow")


def test_attributes_have_their_defaults():
    [node] = model_of("(float[N] x) => (float[N] y) { y = Selu<alpha=2.0>(x) }").graph.nodes
    assert (node["alpha"], round(node["gamma"], 2), node.attributes) == (2, 1.05, {"alpha": 2})


def test_reads_from_a_subgraph_are_edges():
    graph = model_of(NESTED).graph
    neg, outer = graph.nodes
    then = outer["then_branch"]
    inner = then.nodes[1]
    assert graph.value("a").readers == inner["then_branch"].nodes
    assert (neg.children, outer.parents) == ([outer], [neg])
    assert names(then.captures()) == ["x", "c", "a"]
    assert names(inner["then_branch"].captures()) == ["a", "own"]
    assert graph.captures() == []


def test_one_walk_visits_every_node():
    proto = parse(
        """(float[N] x) => (float[N] y) { y = local.Odd(x) }
        <domain: "local", opset_import: ["": 18]> F (a) => (b) { b = Cos(a) }""",
        imports='"local": 1',
    )
    bodies = [parse(f"() => (float[N] r) {{ r = {op}(x) }}").graph for op in ("Sin", "Tan", "Exp")]
    proto.graph.node[0].attribute.extend(map(helper.make_attribute, ("one", "many"), (bodies[0], bodies[1:])))
    model = Model.from_proto(proto)
    assert [node.op_type for node in model.walk()] == ["Odd", "Sin", "Tan", "Exp", "Cos"]
    assert len(model.graph.value("x").readers) == 4


def test_nodes_are_sorted_and_need_no_names_of_their_own():
    proto = parse('(float[N] x) => (float[N] y) { ["n"] y = Add(a, b)  ["n"] b = Relu(a)  a = Neg(x) }')
    assert operators(Model.from_proto(proto).to_proto()) == ["Neg", "Relu", "Add"]
    assert run(optimize(proto), X)[0].tolist() == [2, -2]


def test_nothing_recurses_along_a_chain():
    steps = [helper.make_node("Sin", [f"v{i}"], [f"v{i + 1}"]) for i in range(3000)]
    proto = parse("(float[N] v0) => (float[N] v3000) {}")
    proto.graph.node.extend(reversed(steps))
    assert list(optimize(Model.from_proto(proto)).to_proto().graph.node) == steps


def test_building_a_model():
    graph = Graph()
    graph.inputs = [x := Value("x", DType.FLOAT, ("n",))]
    clipped = graph.add(Node("Clip", [x, None, graph.add_constant(np.float32(1))])).output
    graph.add(Node("LeakyRelu", [clipped], {"alpha": 3}, outputs=[y := Value("y", DType.FLOAT, (None,))]))
    graph.outputs = [y]
    assert result(Model(graph)) == result(optimize(Model(graph))) == [[-3, 1]]


def test_inserting_a_node():
    model = model_of(PLAIN)
    a = model.graph.value("a")
    a.replace_with(model.graph.add(Node("Neg", [a])).output)
    assert result(model) == [[4, -4]]


def test_rewiring_a_node_with_many_inputs():
    model = model_of(f"(float[N] x) => (float[N] y) {{ a = Neg(x)  b = Abs(x)  y = Sum({', '.join('ab' * 50)}) }}")
    a, b, x = map(model.graph.value, "abx")
    total = model.graph.nodes[-1]
    a.replace_with(b)
    assert (total.input(0), a.readers) == (b, [])
    b.replace_with(x)
    assert (total.inputs, result(model)) == ((x,) * 100, [[-100, 200]])
    total.inputs = [a]
    assert (len(x.readers), result(model)) == (2, [[1, -2]])


def test_an_output_keeps_its_name():
    model = model_of(PLAIN)
    y = model.graph.value("y")
    y.replace_with(model.graph.add(Node("Neg", [y])).output)
    assert (result(model), model.to_proto().graph.output) == ([[2, -8]], parse(PLAIN).graph.output)
    model.graph.outputs[0].replace_with(model.graph.value("x"))
    assert (result(model), model.to_proto().graph.input) == ([[-1, 2]], parse(PLAIN).graph.input)


def test_removing_a_node():
    model = model_of(PLAIN)
    a, b = map(model.graph.value, "ab")
    with pytest.raises(GraftError, match="'b' is still used"):
        model.graph.remove(b.producer)
    b.replace_with(a)
    model.graph.remove(b.producer)
    assert (result(model), len(a.readers)) == ([[-4, 8]], 1)
    with pytest.raises(GraftError, match="is not in graph"):
        model.graph.remove(b.producer)


def test_changing_weights_operators_and_attributes():
    model = model_of(PLAIN)
    copy = model.copy()
    _, relu, _ = model.graph.nodes
    model.graph.value("two").const = Tensor(np.float32(10))
    relu.op_type, relu["alpha"] = "LeakyRelu", 0.5
    assert (result(model), result(copy)) == ([[-15, 40]], [[-2, 8]])


def test_renaming_reaches_subgraphs_and_never_captures_another_value():
    model, feed = model_of(NESTED), {"c": np.array(True)}
    expected = result(model, feed | X)
    model.graph.value("a").name = "own"
    model.graph.value("x").name = "audio"
    assert result(model, feed | {"audio": X["x"]}) == expected


def test_exposing_a_value():
    model = model_of(PLAIN)
    a = model.graph.value("a")
    a.dtype, a.shape = DType.FLOAT, model.graph.inputs[0].shape
    model.graph.outputs += (a,)
    assert result(optimize(model)) == [[-2, 8], [-2, 4]]


@pytest.mark.parametrize("job", [Model.to_proto, optimize])
def test_surgery_gone_wrong_is_named(job):
    model = model_of(PLAIN)
    model.graph.nodes[0].inputs = [model.graph.value("b")] * 2
    with pytest.raises(GraftError, match="cycle"):
        job(model)
    model.graph.nodes[0].inputs = [Value("stray")] * 2
    with pytest.raises(GraftError, match="reads 'stray', which is not defined"):
        job(model)
    model = model_of(PLAIN)
    model.graph.inputs = []
    with pytest.raises(GraftError, match="reads 'x', which is not defined"):
        job(model)
    model = model_of(PLAIN)
    model.graph.outputs = Node("Neg", model.graph.inputs, outputs=[Value("forgotten")]).outputs
    with pytest.raises(GraftError, match=r"output 'forgotten'.* is not defined"):
        job(model)


def test_tensors_are_immutable_and_equal_bit_for_bit():
    tensor = Tensor(data := np.array([0.0, np.nan]))
    data[0] = 1
    assert tensor == Tensor([0.0, np.nan]) != Tensor([-0.0, np.nan])
    with pytest.raises(ValueError, match="read-only"):
        tensor.numpy()[0] = 1


def test_a_rule_of_ones_own_reaches_subgraphs():
    @rule("Sin")
    def small_angles(op, node):
        return op.Tanh(node.inputs[0])

    assert {"Sin", "Tanh"}.intersection(operators(optimize(parse(NESTED), rules=[small_angles]))) == {"Tanh"}
