import numpy as np
import pytest

import onnxgraft
from onnxgraft.measuring.values import giving, hoisted
from tests.support.oracle import operators, parse, run

X = np.array([[1, -2], [3, -4]], np.float32)


def test_a_model_gives_inner_values_with_only_the_nodes_needed():
    model = onnxgraft.Model.from_proto(parse("(float[2,2] x) => (float y) { a = Neg(x)  b = Relu(a)  y = Exp(b) }"))
    result = giving(model, ["b", "a"]).to_proto()
    assert operators(result) == ["Neg", "Relu"]
    np.testing.assert_array_equal(run(result, {"x": X}), [np.maximum(-X, 0), -X])


IF = """y = If(c) <then_branch = t () => (float[2,2] a) { v = Reshape(x, flat)  a = Neg(x) },
                   else_branch = e () => (float[2,2] b) { b = Abs(x) }>"""
LOOP = """y, all = Loop(two, "", x) <body = b (int64 i, bool go, float[2,2] s) => (bool on, float[2,2] t, int64 j) {
    on = Identity(go)  v = Reshape(s, flat)  t = Neg(s)  j = Identity(i) }>"""
SCAN = """y = Scan(x) <num_scan_inputs = 1, scan_output_axes = [0],
    body = b (float[2] row) => (float[2] out) { v = Neg(row)  out = Neg(v) }>"""


@pytest.mark.parametrize(
    ("body", "taken", "expected"),
    [
        (IF, True, [1, -2, 3, -4]),
        (IF, False, []),
        (LOOP, True, [1, -2, 3, -4, -1, 2, -3, 4]),
        (SCAN, True, [-1, 2, -3, 4]),
    ],
)
def test_a_vector_is_led_out_of_its_subgraph(body, taken, expected):
    proto = parse(f"(float[2,2] x, bool c) => (float[2,2] y) <int64[1] flat = {{-1}}, int64 two = {{2}}> {{ {body} }}")
    model = onnxgraft.Model.from_proto(proto)
    (inner,) = (node.output for node in model.walk() if node.output.name == "v")
    model.graph.outputs += (hoisted(inner),)
    feed = {"x": X, "c": np.array(taken)}
    y, found = run(model.to_proto(), feed)
    np.testing.assert_array_equal(y, run(proto, feed)[0])
    assert found.tolist() == expected
