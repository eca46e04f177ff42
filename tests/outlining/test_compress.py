import json
import random

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper

import onnxgraft
from onnxgraft import GraftError, GraftWarning, compress, expand
from onnxgraft.io.storage import WeightFile
from onnxgraft.outlining import outliner
from tests.support import traps
from tests.support.layered import layered_model
from tests.support.oracle import assert_same, feed_for, graphs, operators, parse, run
from tests.support.random_graphs import assert_agrees, cases, quick
from tests.support.structure import structure


def transformer(layers=4, scope="/encoder/layer.{}/", width=16):
    """Layers with three projections and a residual each, which share a mask."""
    nodes, weights, x = [helper.make_node("Neg", ["mask"], ["bias"])], [], "x"
    numbers = np.random.default_rng(0)

    def add(op, *inputs, **attributes):
        name = f"{scope.format(layer)}{op}_{len(nodes)}"
        nodes.append(helper.make_node(op, inputs, [f"{name}_out"], name, **attributes))
        return nodes[-1].output[0]

    def project(x, role):
        for kind, shape in (("weight", (width, width)), ("bias", (width,))):
            data = numbers.standard_normal(shape, np.float32) / 4
            weights.append(numpy_helper.from_array(data, f"model.blocks.{layer}.{role}.{kind}"))
        return add("Tanh", add("Add", add("MatMul", x, weights[-2].name), weights[-1].name))

    for layer in range(layers):
        q, k, v = (project(x, role) for role in "qkv")
        scores = add("Softmax", add("Add", add("MatMul", q, add("Transpose", k)), "bias"))
        x = add("LeakyRelu", add("Add", add("MatMul", scores, v), x), alpha=layer / 8)
    nodes[-1].output[0] = "y"
    shapes = {"x": ["n", width], "mask": ["n"], "y": ["n", width]}
    *inputs, output = (helper.make_tensor_value_info(name, TensorProto.FLOAT, shapes[name]) for name in shapes)
    graph = helper.make_graph(nodes, "transformer", inputs, [output], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=7)


def ops_of(body):
    return [node.op_type for node in body.node]


def assert_faithful(model, feeds=None, **options):
    """The result is valid, runs as the original does, and expands to it."""
    before = model.SerializeToString()
    short = compress(model, **options)
    assert model.SerializeToString() == before
    onnx.checker.check_model(short)
    flat = expand(short)
    assert structure(flat.graph) == structure(expand(model).graph)
    assert flat.opset_import == expand(model).opset_import
    assert (short.graph.output, short.graph.initializer) == (model.graph.output, model.graph.initializer)
    for feed in feeds or [feed_for(model, 3)]:
        assert_same(run(flat if options.get("form") else short, feed), run(model, feed), exact=True)
    return short


@pytest.mark.parametrize("options", [{}, {"form": "attribute"}, {"blocks": False}, {"expressions": False}], ids=str)
def test_random_layers(options):
    results = [assert_faithful(layered_model(seed), **options) for seed in range(16)]
    assert sum(bool(result.functions) for result in results) > 12


@quick(60)
@given(cases(30), st.sampled_from(["function", "attribute"]))
def test_random_graphs(case, form):
    short = compress(case.model, form=form)
    flat, expected = expand(short), expand(case.model)
    assert_agrees(short if form == "function" else flat, case)
    if case.model.ir_version >= 4:  # or weights leave the inputs
        assert structure(flat.graph) == structure(expected.graph)


@pytest.mark.parametrize("path", sorted((traps.TRAPS / "optimize").glob("*.onnxtxt")), ids=lambda path: path.stem)
def test_traps(path):
    model, spec = traps.read_model(path), traps.read_spec(path.with_suffix(".json"))
    if model.ir_version < 4 or "random_outputs" in spec:
        assert sorted(operators(expand(compress(model)))) == sorted(operators(model))
    else:
        assert_faithful(model, traps.feeds(spec))


def test_a_layer_is_stored_once_with_a_block_inside():
    short = assert_faithful(transformer(), expressions=False)
    projection, layer = short.functions
    assert ops_of(short.graph) == ["Neg", "layer", "layer", "layer", "layer"]
    assert ops_of(projection) == ["MatMul", "Add", "Tanh"]
    assert ops_of(layer).count(projection.name) == 3
    assert list(layer.input[:4]) == ["x", "bias", "q.weight", "q.bias"]
    assert list(layer.attribute) == ["alpha"]
    assert [call.attribute[0].f for call in short.graph.node[1:]] == [0, 1 / 8, 2 / 8, 3 / 8]
    assert short.ir_version == 8
    assert {entry.domain: entry.version for entry in short.opset_import} == {"": 13, "onnxgraft": 1}


def test_blocks_are_found_whatever_the_names_and_the_order():
    model = transformer(scope="{}_")
    for tensor in model.graph.initializer:
        tensor.name = tensor.name.replace(".", "_")
    for node in model.graph.node:
        node.input[:] = [name.replace(".", "_") for name in node.input]
    nodes = random.Random(0).sample(list(model.graph.node), len(model.graph.node))
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    assert ops_of(compress(model).graph) == ["Neg", "layer", "layer", "layer", "layer"]


def test_without_scopes_a_block_is_named_after_its_weights():
    assert ops_of(compress(transformer(scope="{}_")).graph).count("blocks") == 4


def test_expanding_puts_nodes_back_in_their_scopes():
    scopes = [node.name.rpartition("/")[0] for node in expand(compress(transformer())).graph.node]
    assert sorted(scopes) == sorted(node.name.rpartition("/")[0] for node in transformer().graph.node)


def test_compressing_again_gives_the_same_structure():
    once = compress(transformer())
    assert sorted(operators(compress(once))) == sorted(operators(once))
    assert compress(transformer()) == once


def test_a_block_may_hand_on_two_values():
    steps = (
        f"g{i} = Sigmoid(h{i})  m{i} = Mul(g{i}, c{i})  c{i + 1} = Add(m{i}, h{i})"
        f"  t{i} = Tanh(c{i + 1})  h{i + 1} = Mul(t{i}, g{i})"
        for i in range(5)
    )
    model = parse(f"(float[N] h0, float[N] c0) => (float[N] h5, float[N] c5) {{ {' '.join(steps)} }}")
    calls = [node for node in assert_faithful(model).graph.node if node.op_type == "block"]
    assert [len(call.output) for call in calls] == [2] * 4


def test_a_result_read_once_is_fused_whatever_else_its_reader_takes():
    model = parse("""(float[N] x, float[N] y) => (float[N] z, float[N] kept) {
        twice = Exp(x)  a = Neg(twice)  b = Abs(y)  kept = Add(a, b)  c = Mul(twice, kept)  z = Sub(y, c) }""")
    short = assert_faithful(model)
    assert ops_of(short.graph) == ["Exp", "expression", "expression_1"]
    assert list(map(ops_of, short.functions)) == [["Neg", "Abs", "Add"], ["Mul", "Sub"]]
    assert compress(model, expressions=False) == model


def test_control_flow_and_what_it_captures_stay():
    model = parse("""(float[N] x, bool c) => (float[N] y) {
        a = Abs(x)  captured = Exp(a)  test = Not(c)
        r = If(test) <then_branch = t () => (float[N] u) { s = Neg(captured)  u = Relu(s) },
                      else_branch = e () => (float[N] v) { v = Neg(x) }>
        y = Neg(r) }""")
    main, then, _ = graphs(assert_faithful(model).graph)
    assert ops_of(main) == ["expression", "Not", "If", "Neg"]
    assert list(main.node[0].output) == ["captured"]
    assert ops_of(then) == ["expression_1"]


@pytest.mark.parametrize("form", [{}, {"form": "attribute"}])
def test_function_bodies_pass_on_their_attributes(form):
    body = " ".join(
        f"a{i} = LeakyRelu<alpha: float = @slope>(x{i})  b{i} = Neg(a{i})  x{i + 1} = Add(a{i}, b{i})" for i in range(3)
    )
    model = parse(
        f"""(float[N] x) => (float[N] y) {{ t = local.F<slope=0.5>(x)  y = local.F(t) }}
        <domain: "local", opset_import: ["": 18]> F <slope: float = 0.25> (x0) => (y) {{
            {body.replace("Add", "Max")}  e = Elu<alpha: float = @slope>(x3)  y = Neg(e) }}""",
        imports='"local": 1',
    )
    assert len(assert_faithful(model, **form).functions[0].node) == 4


def test_unknown_operators_stay_out_of_functions():
    steps = (f"a{i} = com.microsoft.Gelu(x{i})  b{i} = Neg(a{i})  x{i + 1} = Add(b{i}, x{i})" for i in range(3))
    model = parse(f"(float[N] x0) => (float[N] x3) {{ {' '.join(steps)} }}", imports='"com.microsoft": 1')
    model.graph.value_info.extend(
        helper.make_tensor_value_info(f"a{i}", TensorProto.FLOAT, [f"n{i}"]) for i in range(3)
    )
    short = assert_faithful(model)
    assert [node.op_type for node in short.graph.node] == ["Gelu", "Neg_Add"] * 3
    assert [info.type.tensor_type.elem_type for info in expand(short).graph.value_info] == [TensorProto.FLOAT] * 3


def test_no_weight_is_read(tmp_path, monkeypatch):
    model = transformer(width=32)
    as_node = model.graph.initializer.pop(0)
    model.graph.node.insert(0, helper.make_node("Constant", [], [as_node.name], value=as_node))
    onnx.save(model, tmp_path / "m.onnx")
    loaded = onnxgraft.load(tmp_path / "m.onnx")
    monkeypatch.setattr(WeightFile, "read", lambda *_: pytest.fail("a weight was read"))
    short = compress(loaded)
    assert [node.op_type for node in short.graph.nodes] == ["Constant", "Neg", *["layer"] * 4]
    assert len(expand(short).graph.nodes) == len(model.graph.node)


def test_no_more_functions_are_made_than_onnx_allows(monkeypatch):
    monkeypatch.setattr(outliner, "MAX_FUNCTIONS", 3)
    assert len(assert_faithful(transformer(6), blocks=False).functions) == 3


def test_a_newer_format_is_refused():
    short = compress(transformer())
    short.opset_import[1].version = 2
    with pytest.raises(GraftError, match="upgrade onnxgraft"):
        expand(short)


# The attribute form

CHAIN = "(float[N] x, float[N] y) => (float[N] z) { a = Add(x, x)  b = Mul(a, y)  z = Abs(b) }"


def test_the_attribute_form_is_mlprodicts():
    short = assert_faithful(parse(CHAIN), form="attribute")
    [node] = short.graph.node
    [attribute] = node.attribute
    assert (node.domain, node.op_type, attribute.name) == ("mlprodict", "Expression", "expression")
    assert ops_of(attribute.g) == ["Add", "Mul", "Abs"]
    assert [value.name for value in attribute.g.input] == list(node.input) == ["x", "y"]
    assert [value.name for value in attribute.g.output] == list(node.output) == ["z"]
    assert helper.make_opsetid("mlprodict", 1) in short.opset_import
    assert onnxgraft.Model.from_proto(short).to_proto() == short


def test_bare_graphs_and_functions():
    graph = parse(CHAIN).graph
    function = helper.make_function("d", "F", ["x", "y"], ["z"], graph.node, [helper.make_opsetid("", 18)])
    for body in (graph, function):
        short = compress(body, form="attribute")
        assert (type(short), ops_of(short)) == (type(body), ["Expression"])
        assert expand(short) == body
        with pytest.raises(GraftError, match="form='attribute'"):
            compress(body)
    assert helper.make_opsetid("mlprodict", 1) in short.opset_import
    with pytest.raises(GraftError, match="not 'graph'"):
        compress(graph, form="graph")


def test_expressions_as_mlprodict_writes_them():
    """It repeats inputs, lists only the first node's, and declares everything as a scalar of no type."""
    model = parse(CHAIN, imports='"mlprodict": 1')
    x, z = (helper.make_value_info(name, helper.make_tensor_type_proto(0, [])) for name in "xz")
    body = helper.make_graph(model.graph.node, "expression", [x, x], [z])
    del model.graph.node[:]
    model.graph.node.append(helper.make_node("Expression", ["x", "x"], ["z"], domain="mlprodict", expression=body))
    assert expand(model) == parse(CHAIN)


@pytest.mark.parametrize("form", ["function", "attribute"])
def test_optimize_expands_both_forms(form):
    model = transformer()
    result = onnxgraft.optimize(compress(model, form=form))
    assert structure(result.graph) == structure(onnxgraft.optimize(model).graph)
    assert (list(result.functions), result.opset_import) == ([], model.opset_import)


def test_expand_says_what_it_cannot_inline():
    model = parse(
        """(float[N] x) => (float[N] y) { y = local.F(x) }
        <domain: "local", opset_import: ["": 11]> F (x) => (y) { y = Softmax(x) }""",
        imports='"local": 1',
    )
    with pytest.warns(GraftWarning, match="kept the function 'F'"):
        assert expand(model) == model


def test_the_commands(cli):
    model = transformer()
    onnx.save(model, "m.onnx")
    done = cli("compress", "m.onnx", "-o", "short.onnx")
    assert (done.status, done.out.splitlines()[1].split()[-2:]) == (0, ["65", "5"])
    assert onnx.load("short.onnx") == compress(model)
    for flags, options in (
        (["--no-blocks"], {"blocks": False}),
        (["--no-expressions"], {"expressions": False}),
        (["--form", "attribute"], {"form": "attribute"}),
    ):
        assert cli("compress", "m.onnx", "-o", "short.onnx", "-q", *flags).out == ""
        assert onnx.load("short.onnx") == compress(model, **options)
    figures = json.loads(cli("expand", "short.onnx", "-o", "short.onnx", "--json").out)
    assert figures["after"] == {"main_graph_nodes": 65, "stored_nodes": 65, "functions": 0}
    assert structure(onnx.load("short.onnx").graph) == structure(model.graph)
