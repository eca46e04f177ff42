import onnx
import pytest

import onnxgraft
from tests.support.oracle import graphs, parse

PAIR = "(float[N] a, float[M] b) => (float[] y)"


def shapes(text, **options):
    model = onnxgraft.infer_shapes(parse(text, imports='"local": 1, "example": 1'), **options)
    infos = [
        info
        for root in (model.graph, *model.functions)
        for graph in graphs(root)
        for info in (*graph.value_info, *(graph.output if isinstance(graph, onnx.GraphProto) else ()))
    ]
    return {
        info.name: [dim.dim_param or dim.dim_value for dim in info.type.tensor_type.shape.dim]
        for info in infos
        if info.type.tensor_type.HasField("shape")
    }


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (PAIR + "{ y = Add(a, b) }", ["broadcast(N, M)"]),
        (PAIR + "{ y = Concat<axis=0>(a, b, a) }", ["2*N + M"]),
        (PAIR + "<int64[1] s = {0}, int64[1] e = {5}> { y = Slice(a, s, e) }", ["min(5, N)"]),
        (PAIR + "<int64[2] s = {-1, 2}> { c = Concat<axis=0>(a, a)  y = Reshape(c, s) }", ["N", 2]),
        (PAIR + "{ d = MatMul(a, b)  y = Add(a, b) }", ["N"]),
        (
            "(float[N,1,T] x) => (float[] y) <float[1,1,3] w = {1,1,1}> { y = Conv<strides=[2]>(x, w) }",
            ["N", 1, "((T + 1)//2) - 1"],
        ),
        ("(float[N,4] x) => (float[] y) <float[1,4] h> { h = Relu(x)  y = Neg(h) }", ["N", 4]),
        (
            """(float[N,T,8] x) => (float[] y) <int64[2] lead = {0, 1}, int64[2] tail = {2, 4}> {
                s = Shape(x)  g = Gather(s, lead)  t = Concat<axis=0>(g, tail)  y = Reshape(x, t) }""",
            ["N", "T", 2, 4],
        ),
        (
            """(float[N] x) => (float[] y) { y = local.Twice(x) }
            <domain: "local", opset_import: ["": 18]> Twice (v) => (r) { r = Concat<axis=0>(v, v) }""",
            ["2*N"],
        ),
        (
            """(float[N,2] x, bool c) => (float[] y) { y = If(c) <
                then_branch = a () => (float[] p) { p = Abs(x) },
                else_branch = b () => (float[] q) { q = Concat<axis=1>(x, x) }> }""",
            ["N", "size"],
        ),
        (
            """(float[N,2] x, int64 n) => (float[] y) { y = Loop(n, "", x) <
                body = turn (int64 i, bool c, float[] s) => (bool d, float[] t) {
                    d = Identity(c)  t = Concat<axis=0>(s, x) }> }""",
            ["size", 2],
        ),
    ],
)
def test_shape_of_the_output(text, expected):
    found = shapes(text)["y"]
    assert [size.partition("_")[0] if isinstance(size, str) else size for size in found] == expected


def test_equal_names_are_different_sizes_unless_trusted():
    text = "(float[N] a, float[N] b) => (float[] y) { y = Concat<axis=0>(a, b) }"
    assert shapes(text)["y"] == ["N + N_1"]
    assert shapes(text, trust_dim_names=True)["y"] == ["2*N"]


def test_a_declaration_behind_an_unknown_operator_is_kept_but_not_relied_on():
    found = shapes("(float[N] x) => (float[] y) <float[1] h> { h = example.Op(x)  y = Neg(h) }")
    assert found == {"h": [1]}


def test_the_interface_keeps_its_names():
    model = parse("(float[N,?] x) => (float[rows,columns] y) { t = Neg(x)  y = Abs(t) }")
    result = onnxgraft.infer_shapes(model)
    assert (result.graph.input, result.graph.output) == (model.graph.input, model.graph.output)
    onnx.checker.check_model(result, full_check=True)


def test_a_bare_graph_comes_back_as_one():
    graph = parse("(float[N,1] x) => (float[N] y) { t = Squeeze<axes=[1]>(x)  y = Abs(t) }").graph
    result = onnxgraft.infer_shapes(graph, opset=11)
    assert [dim.dim_param for dim in result.value_info[0].type.tensor_type.shape.dim] == ["N"]
