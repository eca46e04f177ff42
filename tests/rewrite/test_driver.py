"""What the driver promises whatever the rules: folding, growth, users' rules, scale."""

import numpy as np
import onnx
import pytest

import onnxgraft
from onnxgraft import GraftError, Node, Value
from onnxgraft.io import views
from tests.support.oracle import assert_equivalent, noise, operators, parse


def with_weights(text, **weights):
    model = parse(text)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(data, name) for name, data in weights.items())
    return model


def counting_loop(turns):
    return parse(f"""(float[N] x) => (float[N] y) <int64 n = {{{turns}}}, float one = {{1}}, bool go = {{1}}> {{
        total = Loop(n, go, one) <body = turn (int64 i, bool c, float s) => (bool d, float t) {{
            d = Identity(c)  t = Add(s, one) }}>
        y = Mul(x, total) }}""")


def test_a_short_constant_loop_is_folded_and_a_long_one_left_alone():
    short = counting_loop(5)
    assert operators(onnxgraft.optimize(short)) == ["Mul"]
    assert_equivalent(onnxgraft.optimize(short), short)
    assert "Loop" in operators(onnxgraft.optimize(counting_loop(10**15)))


def test_a_constant_scan_is_folded_in_its_directions_and_axes():
    model = parse("""(float[N,1,1] x) => (float[N,2,3] y) <float[2] s0 = {0, 1}, float[2,3] rows = {1,2,3,4,5,6}> {
        last, all = Scan(s0, rows) <num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
            scan_output_axes = [-1], body = turn (float[2] s, float[2] r) => (float[2] t, float[2] o) {
                t = Add(s, r)  o = Mul(t, s) }>
        y = Add(x, all) }""")
    assert operators(onnxgraft.optimize(model)) == ["Add"]
    assert_equivalent(onnxgraft.optimize(model), model)


def test_many_small_folds_do_not_add_up_to_a_larger_model():
    steps = "".join(
        f"c{i} = ConstantOfShape<value=float[1]{{{i + 2}}}>(size)  v{i + 1} = Concat<axis=0>(v{i}, c{i})\n"
        for i in range(20)
    )
    model = parse(f"(float[N] v0) => (float[M] v20) <int64[1] size = {{256}}> {{ {steps} }}")
    result = onnxgraft.optimize(model)
    assert result.ByteSize() <= model.ByteSize() + 4096
    assert onnxgraft.optimize(result) == result
    assert_equivalent(result, model)


def test_weights_quantised_by_hand_stay_quantised():
    model = with_weights(
        "(float[N,16] x) => (float[N,16] y) { f = Cast<to=1>(q)  y = MatMul(x, f) }", q=np.ones((16, 16), np.int8)
    )
    assert operators(onnxgraft.optimize(model)) == ["Cast", "MatMul"]


def test_equal_weights_are_stored_once_across_branches():
    weights = "<float[4] w = {1, 2, 3, 4}>"
    model = parse(f"""(float[4] x, bool c) => (float[4] y) {{ y = If(c) <
        then_branch = a () => (float[4] p) {weights} {{ p = Add(x, w) }},
        else_branch = b () => (float[4] q) {weights} {{ q = Mul(x, w) }}> }}""")
    result = onnxgraft.optimize(model)
    assert sum(len(graph.initializers) for graph in onnxgraft.Model.from_proto(result).graphs()) == 1
    assert_equivalent(result, model, sizes=range(6))


def test_a_constraint_from_one_branch_does_not_hold_in_the_other():
    model = parse("""(float[N] a, float[M] b, bool c) => (int64[1] n, float y) {
        y = If(c) <then_branch = t () => (float p) { p = MatMul(a, b) },
                   else_branch = e () => (float q) { q = ReduceSum<keepdims=0>(a) }>
        n = Shape(b) }""")
    (shape,) = (node for node in onnxgraft.optimize(model).graph.node if node.op_type == "Shape")
    assert shape.input == ["b"]


def test_a_users_rule_may_add_nodes_and_match_other_domains():
    @onnxgraft.rule("com.microsoft.BiasGelu")
    def spell_out(op, node):
        return op.Gelu(op.Add(*node.inputs))

    text = "(float[N,2] x, float[2] b) => (float[N,2] y) { y = com.microsoft.BiasGelu(x, b) }"
    model = parse(text, opset=20, imports='"com.microsoft": 1')
    result = onnxgraft.optimize(model, rules=[spell_out])
    assert operators(result) == ["Add", "Gelu"]
    assert_equivalent(result, model)
    assert operators(onnxgraft.optimize(model, rules=[spell_out], skip=["spell-out"])) == ["BiasGelu"]


def test_a_users_rule_matches_by_pattern_and_its_mistakes_are_not_hidden():
    @onnxgraft.rule("Relu")
    def relu_of_abs(op, node):
        match node:
            case Node("Relu", [Value("Abs", [_]) as size]):
                return size
        return node.inputs[5]

    assert operators(
        onnxgraft.optimize(parse("(float[N] x) => (float[N] y) { a = Abs(x)  y = Relu(a) }"), rules=[relu_of_abs])
    ) == ["Abs"]
    with pytest.raises(IndexError):
        onnxgraft.optimize(parse("(float[N] x) => (float[N] y) { y = Relu(x) }"), rules=[relu_of_abs])


def test_a_rule_that_never_stops_is_named():
    @onnxgraft.rule("Sub")
    def swap(op, node):
        return op.Sub(*reversed(node.inputs))

    with pytest.raises(GraftError, match="'swap' never stops"):
        onnxgraft.optimize(parse("(float[N] a, float[N] b) => (float[N] y) { y = Sub(a, b) }"), rules=[swap])


def test_nothing_recurses_along_a_chain_even_in_reverse_order():
    nodes = [onnx.helper.make_node("Identity" if i % 2 else "Sin", [f"v{i}"], [f"v{i + 1}"]) for i in range(6000)]
    model = parse("(float[N] v0) => (float[N] v6000) { v6000 = Sin(v0) }")
    del model.graph.node[:]
    model.graph.node.extend(reversed(nodes))
    assert operators(onnxgraft.optimize(model)) == ["Sin"] * 3000


def test_large_weights_are_transposed_and_reshaped_from_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(views, "BLOCK_BYTES", 3000)
    monkeypatch.setattr(views, "_READ_BYTES", 500)
    text = """(float[N,37] x) => (float[1,N,61] y) <int64[1] first = {0}> {
        t = Transpose(w)  u = Unsqueeze(t, first)  y = MatMul(x, u) }"""
    model = with_weights(text, w=noise("w", [61, 37], np.float32))
    onnx.save(model, tmp_path / "in.onnx")
    result = onnxgraft.optimize(onnxgraft.load(tmp_path / "in.onnx"))
    (weights,) = result.graph.initializers
    assert views.is_large(weights.const)
    result.save(tmp_path / "out.onnx")
    assert_equivalent(onnx.load(tmp_path / "out.onnx"), model)


def test_a_branch_that_folding_shows_cannot_run_is_removed():
    model = parse("""(float[N,3] x) => (float[N] y) <int64[1] many = {77}, int64[1] two = {2}, int64[1] one = {1}> {
        n = Shape<end=1>(x)  rare = Equal(n, many)  width = Shape<start=1>(x)  axes = Sub(width, two)
        y = If(rare) <then_branch = a () => (float[N] p) { p = Squeeze(x, axes) },
                      else_branch = b () => (float[N] q) { q = ReduceSum<keepdims=0>(x, one) }> }""")
    result = onnxgraft.optimize(model)
    assert operators(result) == ["ReduceSum"]
    assert_equivalent(result, model)


def test_a_rescaled_weight_keeps_its_name():
    model = with_weights(
        "(float[N,2] x) => (float[N,3] y) <float two = {2}> { p = MatMul(x, query)  y = Mul(p, two) }",
        query=noise("query", [2, 3], np.float32),
    )
    assert [tensor.name for tensor in onnxgraft.optimize(model).graph.initializer] == ["query"]
