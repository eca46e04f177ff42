import gzip
import struct

import pytest

from onnxgraft import GraftError
from onnxgraft.kaldi import convert
from tests.kaldi.cases import case
from tests.kaldi.texts import TANH, network
from tests.support.oracle import parse

AFFINE = "<FixedAffineComponent> <LinearParams> [\n1 2 3\n4 5 6 ] <BiasParams> [ 0 0 ] </FixedAffineComponent>"
UNTRAINED = """<BatchNormComponent> <Dim> 2 <BlockDim> 2 <Epsilon> 0.001 <TargetRms> 1 <TestMode> F <Count> 0
    <StatsMean> [ 0 0 ] <StatsVar> [ 0 0 ] </BatchNormComponent>"""
HUGE = b"\0B<Nnet> <AffineTransform> %s%sFM %s%s" % tuple(struct.pack("<bi", 4, n) for n in (2, 2, 10**9, 10**9))
COMPOSITE = "<CompositeComponent> <MaxRowsProcess> 1 <NumComponents> 1 "
TRANSITIONS = (
    "<TransitionModel> <Topology> </Topology> <Triples> 0 </Triples> <LogProbs> [ ] </LogProbs> </TransitionModel>"
)
NNET2 = "<Nnet> <NumComponents> 1 <Components> <{0}Component> {1} </{0}Component> </Components> </Nnet>"

BAD = {
    "is empty": "",
    "Git LFS pointer": "version https://git-lfs.github.com/spec/v1\noid sha256:0\n",
    "web page": "<!DOCTYPE html><html>",
    "ONNX model already": parse("(float x) => (float y) { y = Relu(x) }").SerializeToString(),
    "config file without weights": "input-node name=input dim=2\n",
    "it starts with 'hello'": "hello world",
    "line 1: this is a GMM model": f"{TRANSITIONS} <DIMENSION> 39",
    "no network follows": TRANSITIONS,
    "it is a GMM model": b"\0B<DiagGMM> ",
    r"1 \(AffineTransform\), at byte 50: .*4,000,000,000,000,000,000 bytes should follow": HUGE,
    "component 1, at line 1: '<Rbm>' is not a type": "<Nnet> <Rbm> 2 2 </Nnet>",
    "no components": "<Nnet> </Nnet>",
    "'c', at line 7: '<NewComponent>' is not a type": network("a", "<NewComponent> </NewComponent>", a="input"),
    r"'c' \(TanhComponent\), at line 7: .*found '<New>'": network(
        "a", TANH.replace("<Count> 0", "<Count> 0 <New> 1"), a="input"
    ),
    r"'c' \(FixedAffineComponent\), at line 7: it takes 3 columns, and its input has 2": network(
        "a", AFFINE, a="input"
    ),
    "never trained": network("a", UNTRAINED, a="input"),
    "size 2,000,000,000 is outside": network("a", TANH.replace("2", "2000000000"), a="input"),
    "nest more than 50": network("a", COMPOSITE * 1000, a="input"),
    "node 'a', at line 3: .*cycle with no delay": network("a", a="Sum(input, a)"),
    "node 'b', at line 3: .*cycle with no delay": network("b", b="Sum(input, IfDefined(b))"),
    "node 'c', at line 3: .*cycle with no delay": network("c", c="Sum(input, Offset(c, -1))"),
    "line 3: .*past and its future": network("a", a="Sum(input, IfDefined(Offset(a, 1)), IfDefined(Offset(a, -1)))"),
    "line 3: .*no first frame": network("a", a="IfDefined(Offset(a, -1))"),
    "Failover waits on its own past": network("a", a="Failover(Offset(a, -1), input)"),
    "line 3: it reads 'nothing', which is not a node": network("nothing"),
    "line 3: the dimensions 2 and 4 should be equal": network("Sum(input, Append(input, input))"),
    "line 3: 'Delay' is not a form": network("Delay(input, 1)"),
    "line 3: expected an integer .* found '1.5'": network("Offset(input, 1.5)"),
    "line 3: expected a closing bracket .* found its end": network("Offset(input, 1"),
    "nests more than 300": network("IfDefined(" * 1000 + "input" + ")" * 1000),
    "limit on context": network("Append(Offset(input, -3000), Offset(input, 3000))"),
    "add up to 2,000,000,000 frames": network("Offset(input, 2000000000)"),
    "repeat every 10,403 frames": network("Sum(Round(input, 101), Round(input, 103))"),
    "dimension of 2,000,000,000": network("Const(1, 2000000000)"),
    "read at x = 1001": network("a", a="Sum(input, IfDefined(Offset(a, 0, 1)))"),
    "random noise": NNET2.format("AdditiveNoise", "<Dim> 2 <Stddev> 0.1"),
    "scrambles": NNET2.format("Dct", "<Dim> 8 <DctDim> 4 <Reorder> T <DctKeepDim> 2"),
    "add up to more than": NNET2.format("Splice", "<InputDim> 2 <Context> [ -2000000000 0 ] <ConstComponentDim> 0"),
}


@pytest.mark.parametrize("message", BAD)
def test_a_bad_file_gets_its_name_and_the_cause(tmp_path, message):
    data = BAD[message]
    (tmp_path / "final.mdl").write_bytes(data.encode() if isinstance(data, str) else data)
    with pytest.raises(GraftError, match=f"final.mdl: .*{message}"):
        convert(tmp_path / "final.mdl")


@pytest.mark.parametrize(
    "name", ["nnet1_parallel_copy", "nnet1_lstm_text", "nnet2_pnorm_multisplice", "nnet3_tdnn_lstm", "nnet3_tdnnf_text"]
)
def test_a_file_cut_anywhere_is_called_cut_short(tmp_path, name):
    data = case(name).model.read_bytes().rstrip()
    for end in [*range(20, len(data), len(data) // 40), *range(len(data) - 20, len(data))]:
        (tmp_path / "cut").write_bytes(data[:end])
        with pytest.raises(GraftError, match=r"at (line|byte) \d.*cut short"):
            convert(tmp_path / "cut")


def test_what_the_output_does_not_need_is_only_read(tmp_path):
    (tmp_path / "model").write_text(network("input", UNTRAINED, unused="Sum(unused, nothing)"))
    assert convert(tmp_path / "model").graph.output[0].name == "output"


SAVED = {
    "gzip": gzip.compress,
    "crlf": lambda data: data.replace(b"\n", b"\r\n"),
    "cr": lambda data: data.replace(b"\n", b"\r"),
    "bom": lambda data: b"\xef\xbb\xbf" + data,
    "blank lines and spaces": lambda data: b"\n" + data.replace(b"\n", b" \t\n\n"),
    "no last line end": bytes.rstrip,
}


@pytest.mark.parametrize("name", ["nnet1_dnn_text", "nnet2_pnorm_multisplice_text", "nnet3_tdnn_lstm_dropout_text"])
def test_text_as_editors_save_it_gives_the_same_model(tmp_path, name):
    example, path = case(name), tmp_path / "modèle 한국어.onnx"
    clean = example.convert()
    for save in SAVED.values():
        path.write_bytes(save(example.model.read_bytes()))
        assert example.convert(path) == clean
