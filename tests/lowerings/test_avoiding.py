"""`optimize(avoid=...)`. ONNX Runtime, which has all these operators, judges."""

import numpy as np
import onnx
import pytest

import onnxgraft
from onnxgraft import GraftError, GraftWarning, optimize
from onnxgraft.lowerings import LOWERINGS
from tests.rules.test_rules import feeds, in_a_subgraph
from tests.support.oracle import assert_same, feed_for, operators, run, session
from tests.support.private_operators import CASES, private_model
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
]


@pytest.mark.parametrize(("opset", "text"), STANDARD)
def test_a_standard_operator(opset, text):
    model = build(text, opset)
    avoided = operators(model)[-1]
    result = optimize(model, avoid=[avoided.lower()])
    assert avoided not in operators(result)
    assert (result.opset_import, optimize(result, avoid=avoided)) == (model.opset_import, result)
    original, lowered = session(model), session(result)
    for feed in (
        feed_for(model, 2),
        feed_for(model, 3),
        *(list(feeds(model))[-3:] if avoided.startswith("Is") else ()),
    ):
        assert_same(lowered(feed), original(feed))


@pytest.mark.parametrize("case", CASES)
def test_a_private_operator(case):
    model, feed = private_model(case)
    result = optimize(model, avoid=["com.microsoft"], write_shapes=True)
    onnx.checker.check_model(result, full_check=True)
    assert [entry.domain for entry in result.opset_import] == [""]
    assert_same(run(result, feed), run(model, feed))


def test_every_lowering_has_a_case():
    models = [*(private_model(case)[0] for case in CASES), *(build(text, opset) for opset, text in STANDARD)]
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
