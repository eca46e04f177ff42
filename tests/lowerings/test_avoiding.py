"""`optimize(avoid=...)`. ONNX Runtime, which has all these operators, judges."""

import numpy as np
import onnx
import pytest

import onnxgraft
from onnxgraft import GraftError, GraftWarning, optimize
from onnxgraft.lowerings import LOWERINGS
from onnxgraft.lowerings.lowering import lowering
from tests.lowerings.edges import assert_agrees_at_the_edges
from tests.rules.test_rules import in_a_subgraph
from tests.support.oracle import assert_equivalent, assert_same, feed_for, operators, run
from tests.support.private_operators import CASES, private_model, with_codes
from tests.support.rule_cases import build

X, IMAGE = "(float[N,4] x) => (float y)", "(float[N,4,2,2] x) => (float y)"
# The opset, and a model whose last operator is to be avoided.
STANDARD = [
    *(
        (13, f"{X} {{ b = Mul(x, 40.0)  y = {op}(b) }}")
        for op in "Softplus Elu Selu Celu HardSigmoid LogSoftmax".split()
    ),
    (20, f"{X} {{ y = Gelu(x) }}"),
    (20, f'{X} {{ y = Gelu<approximate="tanh">(x) }}'),
    (18, f"{X} {{ y = Mish(x) }}"),
    (14, f"{X} {{ y = HardSwish(x) }}"),
    (9, f"{X} {{ y = Clip<min=-0.5>(x) }}"),
    (13, f"{X} {{ y = Clip(x, , 0.5) }}"),
    (13, "(int64[N] x) => (int64 y) { y = Clip(x, -2) }"),
    (13, "(float[N] x) => (bool y) { y = IsNaN(x) }"),
    (13, "(float[N] x) => (bool y) { y = IsInf<detect_negative=0>(x) }"),
    (13, "(int64[N] x) => (int64 y) { y = Mod(x, -4) }"),
    (18, "(float[N,T] x) => (float y, float z) { y, z = Split<axis=1, num_outputs=2>(x) }"),
    (13, f'{IMAGE} {{ y = DepthToSpace<blocksize=2, mode="CRD">(x) }}'),
    (13, f"{IMAGE} {{ y = SpaceToDepth<blocksize=2>(x) }}"),
    (14, "(float[N,T] x) => (float y) { y = Trilu<upper=0>(x, 1) }"),
    (13, "(int64[N] x) => (float y) { y = OneHot(x, 4, [2.0,3.0]) }"),
    (13, "(float[2,3,N] x) => (float y) { i = Reshape([1,-1,0,2], [2,2])  y = GatherND(x, i) }"),
    (17, f"{X} {{ b = Add(x, 100.0)  y = LayerNormalization(b, w[4], w[4]) }}"),
    (23, f"{X} {{ y = RMSNormalization(x, w[4]) }}"),
    (13, f"{IMAGE} {{ y = InstanceNormalization(x, w[4], w[4]) }}"),
    (21, f"{IMAGE} {{ y = GroupNormalization<num_groups=2>(x, w[4], w[4]) }}"),
    (15, f"{IMAGE} {{ y = BatchNormalization(x, w[4], w[4], w[4], p[4]) }}"),
    (13, f"{IMAGE} {{ y = MeanVarianceNormalization(x) }}"),
    (13, f"{X} {{ y = LpNormalization(x) }}"),
    (18, f"{X} {{ y = ReduceL2(x, [1]) }}"),
    (18, f"{X} {{ b = Mul(x, 100.0)  y = ReduceLogSumExp<keepdims=0>(b, [1]) }}"),
    (13, f"{X} {{ y = Gemm<alpha=2.0, transB=1>(x, w[3,4], w[3]) }}"),
    (13, f'{IMAGE} {{ y = Einsum<equation="bcii,bdjk->bkdc">(x, x) }}'),
    (23, "(float[2,2,3,4] x) => (float y) { y = RotaryEmbedding(x, w[2,3,2], w[2,3,2]) }"),
    (23, "(float[N,2,3,4] x) => (float y) { y = Attention<is_causal=1>(x, x, x) }"),
    (16, "(float[1,2,3,4] x) => (float y) { y = GridSample(x, w[1,2,3,2]) }"),
    (17, "(float[N,16,1] x) => (float y) { y = STFT(x, 3, w[8]) }"),
    (17, "(double[N,16,1] x) => (double y) { y = STFT(x, 3, , 8) }"),
    (13, "(float[N,4,H,W] x) => (float y) { y = DepthToSpace<blocksize=2>(x) }"),
    (14, "(float[N,T] x) => (float y) { y = Trilu<upper=0>(x, 9223372036854775807) }"),
    (14, "(float[N,T] x) => (float y) { y = Trilu(x, -9223372036854775807) }"),
    (13, '(float[N,T,4] x) => (float y) { y = Einsum<equation="btd,dhk->bthk">(x, w[4,2,3]) }'),
    (17, '(float[2,N] a, float[M,3] b) => (float y) { y = Einsum<equation="ij,jk->ik">(a, b) }'),
    *(
        (opset, '(float[N,T,S,2] a, float[M,S,K] b) => (float y) { y = Einsum<equation="btsh,bsk->bthk">(a, b) }')
        for opset in (13, 17)
    ),
    (14, "(float[N,5] x) => (float y) { y = CumSum(x, 1) }"),
    (11, "(float[N,T] x) => (float y) { y = CumSum<exclusive=1>(x, -1) }"),
    (14, "(int64[N,9] x) => (int64 y) { y = CumSum<exclusive=1, reverse=1>(x, 1) }"),
    (11, "(float[N] x) => (int64 y) { n = Size(x)  y = Range(1, n, 2) }"),
    *((11, f"(int64 a, int64 b) => (int64 y) {{ y = Range(a, b, {step}) }}") for step in (2, -3)),
    (13, "(float[N] x) => (float y) { n = Size(x)  f = Cast<to=1>(n)  y = Range(f, -100.0, -0.1) }"),
    (13, "(float[4,N] x, float[2,N] u) => (float y) { i = Reshape([1,2], [2,1])  y = ScatterND(x, i, u) }"),
    (13, "(float[N,4] x, float[2] u) => (float y) { i = Reshape([0,1,0,2], [2,2])  y = ScatterND(x, i, u) }"),
    (
        13,
        """(float[40,N] x, float[20,N] u) => (float y) {
            r = Range(39, 0, -2)  i = Unsqueeze(r, [1])  y = ScatterND(x, i, u) }""",
    ),
    (13, "(float[T,N] x, float[1,N] u) => (float y) { i = Reshape([0], [1,1])  y = ScatterND(x, i, u) }"),
    *(
        (13, f"(float[T,2,N] x, float[{u},N] u) => (float y) {{ i = Reshape({i})  y = ScatterND(x, i, u) }}")
        for u, i in (("1,2", "[-1], [1,1]"), ("2,2", "[1,0], [2,1]"), ("3", "[-1,0,-2,-1,-2,0], [3,2]"))
    ),
    *(
        (11, f"(int64[N] x) => (int64 y) {{ n = Size(x)  y = Range({ends}) }}")
        for ends in ("0, n, 9223372036854775807", "n, 0, -9223372036854775807")
    ),
    (
        16,
        """(float[2,3,N] x, float[2,N] u) => (float y) {
            i = Reshape([1,-1,0,1], [2,2])  y = ScatterND<reduction="add">(x, i, u) }""",
    ),
    (11, "(float[N,T] x) => (uint8 y, float y1, uint8 y2) { y, y1, y2 = DynamicQuantizeLinear(x) }"),
    *(
        (13, f"({x} x) => ({y} y) {{ z = Cast<to=2>(3)  y = {node} }}")
        for x, y, node in (
            ("uint8[N,8]", "int32", "MatMulInteger(x, bytes8_4, z, bytes4)"),
            ("uint8[N,600]", "int32", "MatMulInteger(x, codes600_2)"),
            ("uint8[N,1200]", "int32", "MatMulInteger(x, bytes1200_2)"),
            ("uint8[N,99,3]", "int32", "ConvInteger(x, bytes2_99_3, z, z)"),
            ("uint8[8]", "uint8", "QLinearMatMul(x, [0.11], bytes1, bytes8, [0.1], bytes1, [7.0], bytes1)"),
            ("uint8[N,2,3,3]", "int32", "ConvInteger<pads=[1,1,1,1]>(x, bytes4_2_3_3, z, z)"),
            ("uint8[N,8]", "uint8", "QLinearMatMul(x, 0.11, z, bytes8_4, p[4], bytes4, 0.7, z)"),
        )
    ),
    (
        13,
        """(uint8[N,2,3,3] x) => (uint8 y) { z = Cast<to=2>(3)  b = Cast<to=6>([5,-90,700,0])
            y = QLinearConv<pads=[1,1,1,1]>(x, 0.11, z, bytes4_2_3_3, p[4], z, 3.7, z, b) }""",
    ),
]


@pytest.mark.parametrize(("opset", "text"), STANDARD)
def test_a_standard_operator(opset, text):
    model = with_codes(text, opset)
    avoided = operators(model)[-1]
    result = optimize(model, avoid=[avoided.lower()])
    assert avoided not in operators(result)
    assert (result.opset_import, optimize(result, avoid=avoided)) == (model.opset_import, result)
    assert_agrees_at_the_edges(result, model, feed_for(model, 2), avoided)


@pytest.mark.parametrize("case", CASES)
def test_a_private_operator(case):
    model, feed = private_model(case)
    result = optimize(model, avoid=["com.microsoft"], write_shapes=True)
    onnx.checker.check_model(result, full_check=True)
    assert [entry.domain for entry in result.opset_import] == [""]
    assert_agrees_at_the_edges(result, model, feed, operators(model)[-1])


def test_every_lowering_has_a_case():
    models = [*(private_model(case)[0] for case in CASES), *(with_codes(text, opset) for opset, text in STANDARD)]
    used = {LOWERINGS.get(node.op) for model in models for node in onnxgraft.Model.from_proto(model).walk()}
    assert used >= set(LOWERINGS.values())


def test_quantised_weights_stay_small_and_raise_the_opset():
    text = (
        "(float[N,256] x) => (float y) { y = MatMulNBits<K=256, N=64, bits=4, block_size=32>(x, bytes64_8_16, p[512]) }"
    )
    model, feed = private_model(text, 14)
    with pytest.warns(GraftWarning, match="the opset rises to 21"):
        result = optimize(model, avoid=["com.microsoft"])
    assert result.ByteSize() < model.ByteSize() + 200
    assert_same(run(result, feed), run(model, feed))
    with pytest.raises(GraftError, match="give --opset 21"):
        optimize(model, avoid=["com.microsoft"], opset=17)


@pytest.mark.parametrize("operator", ["If", "Loop"])
def test_at_any_depth_and_through_other_avoided_operators(operator):
    model = in_a_subgraph(build(f"{X} {{ m = Mish(x)  y = HardSwish(m) }}", 18), operator)
    result, feed = (
        optimize(model, avoid=["Mish", "Softplus", "Relu", "HardSwish", "HardSigmoid", "Clip"]),
        feed_for(model, 2),
    )
    assert not {"Mish", "Softplus", "Relu", "HardSwish", "HardSigmoid", "Clip"}.intersection(operators(result))
    assert_same(*(run(proto, feed | {"chosen": np.array(True)}) for proto in (result, model)))


def test_what_cannot_be_lowered_is_named_and_nothing_is_written(cli, tmp_path):
    text = "(float[N,T,1] x, float[L] w) => (float y) { [fourier] s = STFT(x, 3, w)  [sine] y = Sin(s) }"
    onnx.save(build(text, 17), "m.onnx")
    error = cli("optimize", "m.onnx", "o.onnx", "--avoid", "STFT,Sin").err
    assert all(words in error for words in ("2 nodes", "STFT node 'fourier'", "--input-shape", "Sin node 'sine'"))
    assert "did you mean 'STFT'" in cli("optimize", "m.onnx", "o.onnx", "--avoid", "SFTT").err
    assert not (tmp_path / "o.onnx").exists()
    assert cli("optimize", "m.onnx", "o.onnx", "--avoid", "STFT", "--input-shape", "w:8").status == 0


def test_softplus_keeps_its_digits_far_out():
    model, feed = build("(float[N] x) => (float y) { y = Softplus(x) }", 17), {"x": np.arange(-80, 80, dtype="f4")}
    np.testing.assert_allclose(run(optimize(model, avoid=["Softplus"]), feed)[0], run(model, feed)[0], rtol=1e-5)


@pytest.mark.parametrize(("dtype", "name"), [("f4", "float"), ("f2", "float16"), ("f8", "double")])
@pytest.mark.parametrize("how", [{"avoid": ["Attention"]}, {"opset": 21}])
def test_attention_on_left_padding(dtype, name, how):
    model = build(f"({name}[1,2,3,4] x, {name}[3,3] m) => ({name} y) {{ y = Attention<is_causal=1>(x, x, x, m) }}", 23)
    feed = feed_for(model, 2) | {"m": np.array([[np.finfo(dtype).min] * 2 + [0]] * 3, dtype)}
    assert_same(run(optimize(model, **how), feed), run(model, feed))


def test_a_past_without_a_present_is_refused():
    node = "MultiHeadAttention<num_heads=2>(x, x, x, , , , p, p)"
    model, _ = private_model(f"(float[N,3,8] x, float[N,2,2,4] p) => (float y) {{ y = {node} }}")
    with pytest.raises(GraftError, match="outputs for the present"):
        optimize(model, avoid=["com.microsoft"])


@pytest.mark.parametrize(("operator", "opset", "needed"), [("Softmax", 11, 13), ("Relu", 13, 14), ("Elu", 7, 9)])
def test_the_opset_rises_to_one_that_defines_the_operator(operator, opset, needed):
    model = build(f"{IMAGE} {{ y = {operator}(x) }}", opset)
    with pytest.warns(GraftWarning, match=f"the opset rises to {needed}"):
        result = optimize(model, avoid=[operator])
    assert operator not in operators(result)
    assert_equivalent(result, model)
    with pytest.raises(GraftError, match=f"give --opset {needed}"):
        optimize(model, avoid=[operator], opset=opset)


def test_a_range_needs_no_cumulative_sum_either():
    model = build("(float[N,T] x) => (float y) { t = Trilu(x)  y = CumSum(t, 0) }", 14)
    result = optimize(model, avoid=["Trilu", "Range", "CumSum"])
    assert not {"Trilu", "Range", "CumSum"}.intersection(operators(result))
    assert_equivalent(result, model, sizes=(0, 1, 70))


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("(float[4] x, int64[1,1] i) => (float y) { y = ScatterND(x, i, w[1]) }", "its indices are not constant"),
        ("(float[4] x) => (float y) { i = Reshape([1,-3], [2,1])  y = ScatterND(x, i, w[2]) }", "one place twice"),
        ("(float[4] x, int64 axis) => (float y) { y = CumSum(x, axis) }", "its axis is not constant"),
        ("(uint8[1,299,3] x) => (int32 y) { y = ConvInteger(x, bytes2_299_3) }", "would round its sums"),
    ],
)
def test_a_form_that_is_not_covered_is_refused(text, reason):
    model = with_codes(text, 17)
    with pytest.raises(GraftError, match=reason):
        optimize(model, avoid=operators(model)[-1:])


@pytest.mark.parametrize("is_constant", [True, False])
def test_a_long_sum_of_codes_is_exact(is_constant):
    inputs = "uint8[1,8192] x" + ("" if is_constant else ", uint8[8192,1] k")
    nodes = "z = Cast<to=2>(128)  s = MatMulInteger(x, k, , z)  y = Cast<to=1>(s)"
    model, feed = build(f"({inputs}) => (float y) {{ {nodes} }}", 18), {"x": np.full((1, 8192), 255, "u1")}
    weights = np.repeat(np.uint8([252, 253, 3]), [1, 4095, 4096])[:, None]
    if is_constant:
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "k"))
    else:
        feed["k"] = weights
    assert run(optimize(model, avoid=["MatMulInteger"]), feed)[0] == -255


def test_long_sums_stay_in_floats_where_the_weights_allow():
    model = with_codes("(uint8[N,2000] x) => (int32 y) { y = MatMulInteger(x, codes2000_2) }", 18)
    casts = [node for node in optimize(model, avoid=["MatMulInteger"]).graph.node if node.input == ["x"]]
    assert [node.attribute[0].i for node in casts] == [onnx.TensorProto.FLOAT]


def test_a_few_updates_of_a_large_tensor_stay_small():
    nodes = "i = Reshape([0,1,5,5,0,0,0,0], [2,4])  y = ScatterND(x, i, u)"
    model = build(f"(float[1,3,512,512] x, float[2] u) => (float y) {{ {nodes} }}", 18)
    result = optimize(model, avoid=["ScatterND"])
    assert result.ByteSize() < 2000
    assert_equivalent(result, model, sizes=(1,))


def test_what_quantize_writes_stays_small():
    small = onnxgraft.quantize(build("(float[N,256] x) => (float y) { y = MatMul(x, w[256,256]) }", 18))
    result = optimize(small, avoid=["MatMulInteger"])
    assert "MatMulInteger" in set(operators(small)) - set(operators(result))
    assert result.ByteSize() < 1.05 * small.ByteSize()
    assert_equivalent(result, small)


@pytest.mark.filterwarnings("ignore:the opset rises")
def test_a_failed_check_names_the_step_to_blame(monkeypatch):
    @lowering("Softplus")
    def softplus(op, node):
        return op.Relu(node.inputs[0])

    @onnxgraft.rule("Sin")
    def wrong(op, node):
        return op.Cos(node.inputs[0])

    model = build(f"{X} {{ s = Sin(x)  m = Softmax(s)  [rate] y = Softplus(m) }}", 11)
    with pytest.raises(GraftError, match="'wrong' at Sin node 's'; leave it out with --skip wrong"):
        optimize(model, avoid=["Softmax", "Softplus"], rules=[wrong], check=True)
    monkeypatch.setitem(LOWERINGS, "Softplus", softplus)
    with pytest.raises(GraftError, match="'lower-softplus' at Softplus node 'rate', which --avoid asks for"):
        optimize(model, avoid=["Softmax", "Softplus"], check=True)
    with pytest.raises(GraftError, match="'lower-softplus' at Softplus node"):  # which only a definition brings in
        optimize(build(f"{X} {{ y = Mish(x) }}", 18), avoid=["Mish", "Softplus"], check=True)


def test_strip_and_write_shapes(cli):
    model = build(f"{X} {{ a = Sin(x)  y = MatMul(a, w[4,2]) }}", 18)
    for part in (model, model.graph, *model.graph.node, model.graph.input[0], model.graph.initializer[0]):
        part.doc_string = "/home/author/net.py " * 40
        part.metadata_props.add(key="trace", value="kept" if part is model else "/home/author")
    onnx.save(model, "m.onnx")
    assert "--strip removes them" in cli("optimize", "m.onnx", "o.onnx").out
    assert "--strip" not in cli("optimize", "m.onnx", "o.onnx", "--strip", "--write-shapes").out
    result = onnx.load("o.onnx")
    assert (b"author" in result.SerializeToString(), result.metadata_props[0].value) == (False, "kept")
    assert "a" in [value.name for value in result.graph.value_info]
