import numpy as np
import onnx
import pytest

import onnxgraft
from onnxgraft import GraftError, GraftWarning, adapt
from tests.support.oracle import assert_same, feed_for, noise, operators, parse, run
from tests.support.random_graphs import random_case
from tests.support.random_graphs.properties import reopened_batch
from tests.support.rule_cases import build

TEXT = build(
    """(int64[N,T] ids, bool[1] cached) => (float[N,T,2] y) { e = Gather(w[10,2], ids)
        y = If<then_branch = t () => (float[] a) { a = Sin(e) },
            else_branch = f () => (float[] b) { b = Cos(e) }>(cached) }""",
    18,
)
IMAGE = build(
    "(float[N,3,H,W] x) => (float[N,2,H,W] y) { t = Transpose<perm=[0,2,3,1]>(x)  m = MatMul(t, w[3,2])"
    "  y = Transpose<perm=[0,3,1,2]>(m) }",
    18,
)


def interface(model):
    graph = onnxgraft.Model.from_proto(model).graph
    return [f"{value.name}: {value.known}" for value in (*graph.inputs, *graph.outputs)]


def test_renaming_retyping_and_setting():
    result = adapt(
        TEXT,
        rename={"ids": "e", "N": "batch"},
        types={"ids": np.int32, "y": "float16"},
        values={"cached": True},
        check=True,
    )
    assert interface(result) == ["e: int32[batch, T]", "y: float16[batch, T, 2]"]
    assert operators(result) == ["Gather", "Sin", "Cast"]
    ids = np.array([[1, 9, 3]])
    expected = run(TEXT, {"ids": ids, "cached": np.array([True])})[0]
    assert_same(run(result, {"e": ids.astype(np.int32)})[0], expected.astype(np.float16))


def test_names_may_be_swapped():
    assert (
        interface(adapt(IMAGE, rename={"x": "y", "y": "x", "H": "W", "W": "H"}, check=True))[0]
        == "y: float[N, 3, W, H]"
    )


def test_layouts():
    result = adapt(IMAGE, channels_last=["x", "y"], types={"x": "uint8"}, check=True)
    assert (interface(result), operators(result)) == (
        ["x: uint8[N, H, W, 3]", "y: float[N, H, W, 2]"],
        ["Cast", "MatMul"],
    )
    pixels = noise("x", (1, 4, 5, 3), np.uint8)
    [expected] = run(IMAGE, {"x": pixels.transpose(0, 3, 1, 2).astype(np.float32)})
    assert_same(run(result, {"x": pixels})[0], expected.transpose(0, 2, 3, 1))
    assert interface(adapt(result, channels_first="y"))[1] == "y: float[N, 2, H, W]"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rename": {"idz": "a"}}, "did you mean 'ids'"),
        ({"rename": {"ids": "y"}}, "would both be called 'y'"),
        ({"rename": {"N": "T"}}, "would both be called 'T'"),
        ({"types": {"ids": "int33"}}, "did you mean 'int3"),
        ({"values": {"cached": 2}}, "cannot be 2"),
        ({"values": {"cached": [True, False]}}, r"is bool\[1\]"),
        ({"values": {"ids": [[1.5]]}}, "cannot be"),
        ({"values": {"y": 1}}, "no input 'y'"),
        ({"values": {"cached": True}, "rename": {"cached": "c"}}, "becomes a constant"),
        ({"channels_last": ["ids"]}, "no batch, channels and space"),
        ({"dynamic_batch": True}, "is not fixed"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(GraftError, match=message):
        adapt(TEXT, **options)


TRACED = {
    "heads merged with the batch": """(float[1,3,8] x, float[1,1,3] m) => (float y) { r = Reshape(x, [1,3,2,4])
        t = Transpose<perm=[0,2,1,3]>(r)  h = Reshape(t, [2,3,4])  k = Transpose<perm=[0,2,1]>(h)  s = MatMul(h, k)
        a = Add(s, m)  b = Add(a, w[2,3,3])  p = Softmax(b)  v = MatMul(p, h)  y = Reshape(v, [1,24]) }""",
    "the batch second": """(float[1,3,8] x) => (float y) { t = Transpose<perm=[1,0,2]>(x)  r = Reshape(t, [3,8])
        a = Relu(r)  g = Gemm(a, w[8,4], w[4])  u = Reshape(g, [3,1,4])  y = Transpose<perm=[1,0,2]>(u) }""",
    "a class token": "(float[1,3,4] x) => (float y) { c = Concat<axis=1>(w[1,1,4], x)  y = Gather<axis=1>(c, 0) }",
    "initial states": """(float[1,3,4] x) => (float y) { t = Transpose<perm=[1,0,2]>(x)
        o, h = LSTM<hidden_size=2>(t, w[1,8,4], w[1,8,2], , , w[1,1,2], w[1,1,2])  y = Reshape(h, [1,2]) }""",
    "sizes": """(float[1,2,2,2] x) => (float y) { r = Resize(x, , , [1,2,4,4])  s = Slice(r, [0,1], [1,2], [0,1])
        e = Expand(s, [1,3,4,4])  y = Flatten<axis=0>(e) }""",
    "an open length": """(float[1,T,4] x) => (float y) { s = Shape(x)  n = Gather(s, [1])
        t = Concat<axis=0>([1], n, [2,2])  r = Reshape(x, t)  m = ReduceMax(r, [3])  y = Reshape(m, [1,-1]) }""",
    "a batch of two": "(float[2,6] x) => (float y) { o = Expand(w[3], [4,3])  r = Reshape(x, [4,3])  y = Mul(r, o) }",
    "an einsum": '(float[1,3,4] x) => (float y) { y = Einsum<equation="bij,bkj->bik">(x, x) }',
}


@pytest.mark.parametrize("name", TRACED)
def test_a_traced_batch_is_opened(name):
    model = build(TRACED[name], 18)
    result = adapt(model, dynamic_batch=True, check=True)
    items = [{key: noise(f"{key}{i}", x.shape, x.dtype) for key, x in feed_for(model, 5).items()} for i in range(3)]
    [got] = run(result, {key: np.concatenate([item[key] for item in items]) for key in items[0]})
    assert_same(got, np.concatenate([run(model, item)[0] for item in items]))
    assert interface(result)[0].startswith("x: float[batch, ")


@pytest.mark.parametrize(
    "node",
    [
        "ReduceMean(x, [0])",
        "Softmax<axis=0>(x)",
        "Gather(x, 0)",
        "Concat<axis=0>(x, x)",
        "Gemm<transA=1>(x, x)",
        "NonZero(x)",
    ],
)
def test_where_items_would_mix_the_node_is_named(node):
    with pytest.raises(GraftError, match=r"cannot be made dynamic at \w+ node 'mixer'"):
        adapt(build(f"(float[1,4] x) => (float y) {{ [mixer] y = {node} }}", 18), dynamic_batch=True)


def test_a_random_graph_with_its_batch_opened_is_right_or_refused():
    assert sum(reopened_batch(random_case(seed, 1 + seed % 4)) for seed in range(250)) > 25


def test_input_shape_points_to_adapt():
    with pytest.warns(GraftWarning, match="adapt --dynamic-batch"):
        onnxgraft.optimize(parse("(float[1,2] x) => (float[1,2] y) { y = Neg(x) }"), input_shapes={"x": [-1, 2]})


def test_the_command(cli):
    onnx.save(TEXT, "m.onnx")
    np.save("no.npy", [False])
    for value, op in (("TRUE", "Sin"), ("no.npy", "Cos"), ("[0]", "Cos")):
        done = cli(
            "adapt", "m.onnx", "-o", "o.onnx", "--set", f"cached={value}", "--rename", "ids=tokens,y=z", "--check"
        )
        assert operators(onnx.load("o.onnx")) == ["Gather", op]
    assert done.out.index("cached") < done.out.index("After") < done.out.index("tokens")
    assert "no number" in cli("adapt", "m.onnx", "-o", "o.onnx", "--set", "cached=yes").err
    assert cli("adapt", "m.onnx", "-o", "o.onnx", "--rename", "ids").status == 2


def opened(text, opset=18):
    return onnxgraft.adapt(parse(text, opset, 10), dynamic_batch=True)


@pytest.mark.parametrize(
    "drawn", ["s = Shape(x)  z = ConstantOfShape(s)  r = RandomNormalLike(z)", "r = RandomUniform<shape=[1,4]>()"]
)
def test_each_item_gets_noise_of_its_own(drawn):
    result = opened(f"(float[1,4] x) => (float[1,4] y) {{ {drawn}  y = Add(x, r) }}")
    assert not np.array_equal(*run(result, {"x": np.zeros((2, 4), "f")})[0])


def test_an_output_made_from_the_shape_gets_the_batch():
    result = opened(
        "(float[1,T] x) => (float[1,T] y, float[1,T] m) { y = Relu(x)  s = Shape(x)  m = ConstantOfShape(s) }"
    )
    assert run(result, {"x": np.zeros((3, 5), "f")})[1].shape == (3, 5)


def test_the_lengths_of_an_attention_are_repeated():
    text = "(float[1,2,3,4] x) => (float[1,2,3,4] y) <int64[1] n = {2}> { y = Attention(x, x, x, , , , n) }"
    assert run(opened(text, 24), {"x": np.ones((3, 2, 3, 4), "f")})[0].shape == (3, 2, 3, 4)


def test_what_cannot_be_opened_or_typed_is_refused():
    norm = """(float[1,2,3] x) => (float[1,2,3] y) <float[2] w = {1, 2}> {
        y, a, b, c, d = BatchNormalization(x, w, w, w, w) }"""
    with pytest.raises(onnxgraft.GraftError, match="over the whole batch"):
        opened(norm, 12)
    with pytest.raises(onnxgraft.GraftError, match="optimize --input-shape x:1,-1"):
        opened("(float[N,4] x) => (float[N,4] y) { y = Relu(x) }")
    with pytest.raises(onnxgraft.GraftError, match="opset 11 does not have it from bfloat16"):
        onnxgraft.adapt(parse("(float[2] x) => (float[2] y) { y = Relu(x) }", 11), types={"x": "bfloat16"})
