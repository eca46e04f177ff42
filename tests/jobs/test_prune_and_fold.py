import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from onnxgraft import GraftError, Model, fold_constants, infer_shapes, load, optimize, prune
from tests.io.samples import everything
from tests.support.oracle import assert_equivalent, graphs, operators, parse

JOBS = optimize, prune, fold_constants, infer_shapes


def weights(model):
    return [tensor.name for graph in graphs(model.graph) for tensor in graph.initializer]


def test_prune_removes_all_that_is_unused_at_every_depth():
    model = parse(
        """(float[N] x, bool c, float idle) => (float[N] y, float kept)
        <float deep = {1}, float kept = {2}, float spare = {3}, float[N] dead, float[N] a> {
            k = Constant<value_float=1.0>()  dead = local.Unused(x, k)  a = Neg(x)
            y = If(c) <then_branch = t () => (float[N] u) <float own = {4}> { gone = Add(x, own)  u = Add(a, deep) },
                       else_branch = e () => (float[N] v) { v = local.Used(x) }> }
        <domain: "local", opset_import: ["": 18]> Unused (p, q) => (r) { r = Mul(p, q) }
        <domain: "local", opset_import: ["": 18]> Used (p) => (r) { gone = Exp(p)  r = Sin(p) }""",
        imports='"local": 1',
    )
    values, indices = numpy_helper.from_array(np.ones(1, np.float32), "thin"), numpy_helper.from_array(np.array([0]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [4]))
    result = prune(model)
    assert [node.op_type for node in result.graph.node] == ["Neg", "If"]
    assert operators(result) == ["Neg", "If", "Add", "Used", "Sin"]
    assert (weights(result), list(result.graph.sparse_initializer)) == (["deep", "kept"], [])
    assert [info.name for info in result.graph.value_info] == ["a"]
    assert result.graph.input == model.graph.input
    assert_equivalent(result, model)


def test_folding_uses_outer_constants_and_decides_branches():
    model = parse("""(float[N] x, bool c) => (float[N] y) <float one = {1}, bool yes = {1}> {
        two = Add(one, one)
        y = If(c) <then_branch = t () => (float[N] u) { four = Mul(two, two)  u = Div(x, four) },
                   else_branch = e () => (float[N] v) {
                       v = If(yes) <then_branch = a () => (float[N] p) { p = Sin(x) },
                                    else_branch = b () => (float[N] q) { q = Cos(x) }> }> }""")
    result = fold_constants(model)
    assert operators(result) == ["If", "Div", "Sin"]
    assert_equivalent(result, model)


def test_folding_reaches_functions_and_keeps_them():
    model = parse(
        """(float[N] x) => (float[N] y) { y = local.F(x) } <domain: "local", opset_import: ["": 18]>
        F (a) => (b) { k = Constant<value_float=2.0>()  n = Neg(k)  b = Mul(a, n) }""",
        imports='"local": 1',
    )
    result = fold_constants(model)
    assert operators(result) == ["F", "Mul"]
    assert_equivalent(result, model)


@pytest.mark.parametrize(
    "text",
    [
        "() => (float[2] y) { y = RandomNormal<shape=[2]>() }",
        "(float w = {1}) => (float y) { y = Neg(w) }",
        "() => (float[2] y) <int8[2] w = {1, 2}, float s = {0.5}> { y = DequantizeLinear(w, s) }",
        "() => (float[A] y) <int64[1] s = {2000}> { y = ConstantOfShape(s) }",
    ],
)
def test_what_is_never_folded(text):
    assert operators(fold_constants(parse(text))) == operators(parse(text))


@pytest.mark.parametrize("job", JOBS)
def test_a_job_returns_the_kind_that_it_is_given_and_leaves_it_alone(job):
    text = "(float[N] x) => (float[N] y) <float k = {1}> { dead = Abs(x)  n = Neg(k)  m = Sub(x, n)  y = Exp(m) }"
    proto = parse(text, opset=17)
    model = Model.from_proto(proto)
    result = job(proto)
    assert result != proto
    assert job(model).to_proto() == result
    assert job(proto.graph) == result.graph
    assert proto == model.to_proto() == parse(text, opset=17)
    with pytest.raises(GraftError, match=r"onnxgraft\.load"):
        job("model.onnx")


def test_a_bare_graph_is_read_in_the_given_opset():
    graph = parse("() => (float[1,2,2] y) <float[1,2,2] w = {0, 0, 0, 0}> { y = Softmax<axis=1>(w) }").graph
    for options, share in (({}, 1 / 2), ({"opset": 11}, 1 / 4)):
        for job in (fold_constants, optimize):
            [folded] = job(graph, **options).initializer
            assert set(numpy_helper.to_array(folded).flat) == {share}
    with pytest.raises(GraftError, match="for bare graphs"):
        prune(parse("(float x) => (float x) {}"), opset=11)


@pytest.mark.parametrize("job", JOBS)
def test_jobs_keep_what_they_do_not_understand(job, tmp_path):
    onnx.save(model := everything(), tmp_path / "m.onnx")
    result = job(load(tmp_path / "m.onnx")).to_proto()
    for field in ("training_info", "metadata_props", "doc_string", "producer_name", "model_version"):
        assert getattr(result, field) == getattr(model, field)
    for field in ("input", "sparse_initializer", "quantization_annotation", "metadata_props", "doc_string"):
        assert getattr(result.graph, field) == getattr(model.graph, field)
    assert [a.name for a in result.graph.node[0].attribute] == [a.name for a in model.graph.node[0].attribute]
    assert result.graph.output[0].type.tensor_type.elem_type == TensorProto.FLOAT
