import numpy as np
import onnx
import pytest

from onnxgraft import GraftError, GraftWarning, extract
from tests.passes.merging.test_merge import X, dims, interface, names
from tests.support import traps
from tests.support.oracle import assert_same, operators, parse, run

CHAIN = parse(
    """(float[N] x, float[N] mask, float[1] gain) => (float[N] y) <float[1] gain = {2}, float[1] w = {3}> {
        [first] a = Mul(x, w)  b = Mul(a, gain)  y = Mul(b, mask) }"""
)


@pytest.mark.parametrize("path", sorted((traps.TRAPS / "extract").glob("*.onnxtxt")), ids=lambda path: path.stem)
def test_trap(path):
    model, spec = traps.read_model(path), traps.read_spec(path.with_suffix(".json"))
    if spec.get("refuse"):
        with pytest.raises(GraftError, match="the output 'y' needs the input 'mask'"):
            extract(model, spec["inputs"], spec["outputs"])
        return
    part = extract(model, spec["inputs"], spec["outputs"])
    assert model == traps.read_model(path)
    assert interface(part) == (spec["inputs"], spec["outputs"])
    assert (part.metadata_props, part.doc_string) == (model.metadata_props, model.doc_string)
    assert sorted(f"{function.domain}.{function.name}" for function in part.functions) == spec.get("functions", [])
    assert len(operators(part)) <= spec.get("max_nodes", len(operators(model)))
    del model.graph.output[:]
    model.graph.output.extend([*part.graph.input, *part.graph.output])
    for feed in traps.feeds(spec):
        values = run(model, feed)
        assert_same(run(part, dict(zip(spec["inputs"], values, strict=False))), values[len(spec["inputs"]) :])


def test_a_side_left_out_is_the_models_own():
    assert interface(extract(CHAIN, outputs=["b"])) == (["x", "gain"], ["b"])
    assert interface(extract(CHAIN, ["b", "mask"])) == (["b", "mask"], ["y"])
    assert extract(CHAIN.graph, "x", "a", opset=18) == extract(CHAIN, ["x"], ["a"]).graph


def test_a_default_left_out_is_a_constant_and_a_weight_can_be_an_input():
    part = extract(CHAIN, ["x", "w"], ["b"])
    assert (interface(part), names(part.graph.initializer)) == ((["x", "w"], ["b"]), ["gain"])
    assert_same(run(part, {"x": X, "w": X[1:2]}), [X * -4])


def test_a_value_can_be_on_both_sides():
    assert_same(run(extract(CHAIN, ["a"], ["a", "b"]), {"a": X}), [X, 2 * X])


def test_one_result_of_a_node_can_be_cut_while_another_is_computed():
    model = parse("(float[2] x) => (float[1] y) { a, b = Split<num_outputs=2>(x) y = Sub(a, b) }")
    part = extract(model, ["x", "a"])
    assert interface(part) == (["x", "a"], ["y"])
    assert_same(run(part, {"x": X[:2], "a": X[2:]}), [np.float32([5])])


def test_shapes_are_those_of_the_part():
    """Neither a stale declaration counts, nor what the nodes after the cut demand."""
    model = parse(
        """(float[N] x) => (float y) <float[7] a, float[3] w = {1, 2, 3}> { a = Relu(x)  y = MatMul(a, w) }"""
    )
    assert dims(extract(model, outputs=["a"]).graph.output[0]) == ["N"]


def test_behind_an_unknown_operator_declarations_are_all_there_is():
    text = "(float[N] x) => (float[N] y) {} {{ a = my.Op(x)  y = Relu(a) }}"
    assert dims(extract(parse(text.format("<float[K,2] a>"), imports='"my": 1'), ["a"]).graph.input[0]) == ["K", 2]
    bare = parse(text.format(""), imports='"my": 1')
    with pytest.raises(GraftError, match=r"'a' cannot be an input.*value_info"):
        extract(bare, ["a"])
    with pytest.warns(GraftWarning, match="the type of 'a' cannot be inferred"):
        extract(bare, outputs=["a"])


def test_training_info_is_dropped_with_a_warning():
    model = onnx.ModelProto.FromString(CHAIN.SerializeToString())
    model.training_info.add().update_binding.add(key="w", value="y")
    with pytest.warns(GraftWarning, match="training info"):
        part = extract(model, outputs=["a"])
    assert (operators(part), len(part.training_info)) == (["Mul"], 0)


@pytest.mark.parametrize(
    ("outputs", "message"),
    [(["masc"], "did you mean 'mask'"), (["first"], "that is a node, which gives 'a'"), ([], "at least one output")],
)
def test_refusals(outputs, message):
    with pytest.raises(GraftError, match=message):
        extract(CHAIN, outputs=outputs)


def test_a_value_inside_a_subgraph_is_refused_as_such():
    model = parse(
        """(bool c, float[N] x) => (float[N] y) { y = If(c) <
            then_branch = t () => (float[N] inner) { inner = Neg(x) },
            else_branch = e () => (float[N] other) { other = Abs(x) }> }"""
    )
    with pytest.raises(GraftError, match="inside a subgraph of If node 'y'"):
        extract(model, outputs=["inner"])
