import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import onnxgraft
from onnxgraft import GraftError, GraftWarning, Model
from tests.io.samples import everything, weighted
from tests.support.oracle import parse

TEXT = """<ir_version: 8, opset_import: ["": 17], doc_string: "café (">
main (float[N] x) => (float[N] y) <float half = {0.5}> {
    t = Mul(x, half)
    y = LeakyRelu<alpha = 0.25>(t)
}
"""
AS_SAVED = {
    "crlf": TEXT.replace("\n", "\r\n"),
    "cr": TEXT.replace("\n", " # note\r"),
    "bom": "\ufeff" + TEXT,
    "blank lines": "\n\n" + TEXT.replace("\n", "\n\n"),
    "trailing spaces": TEXT.replace("\n", " \t\n"),
    "comments": "# it's {{{ \"\n" + TEXT.replace("\n", "  # ((( naïve\n"),
    "no last line end": TEXT.rstrip(),
}


@pytest.mark.parametrize("form", AS_SAVED)
def test_text_as_editors_save_it(tmp_path, form):
    (path := tmp_path / "m.OnnxTxt").write_bytes(AS_SAVED[form].encode())
    assert onnxgraft.load(path).to_proto() == parse(TEXT)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (TEXT.encode("utf-16"), "not UTF-8"),
        (weighted().SerializeToString(), "name a binary model .onnx"),
        (TEXT.replace("Mul(", "Mul").encode(), "line: 3"),
        (TEXT[:-10].encode(), "not ONNX text"),
        (TEXT.partition("\n")[2].encode(), "imports no opset"),
        (b"<!DOCTYPE html>", "web page"),
        (b"g (" + b"seq(" * 100_000, "nests more than"),
        (b'\\"' * 100_000, "not ONNX text"),
    ],
    ids=range(8),
)
def test_bad_text(tmp_path, content, cause):
    (path := tmp_path / "m.onnxtxt").write_bytes(content)
    with pytest.raises(GraftError, match=rf"m\.onnxtxt: .*{cause}"):
        onnxgraft.load(path)


def test_saving_as_text(tmp_path):
    Model.from_proto(parse(TEXT)).save(tmp_path / "m.onnxtxt")
    assert onnx.parser.parse_model((tmp_path / "m.onnxtxt").read_text("utf-8")) == parse(TEXT)


def test_text_holds_the_weights_exactly_or_is_refused(tmp_path):
    model, data = weighted(), np.random.default_rng(0).random((32, 32), np.float32)
    model.graph.initializer[0].CopyFrom(numpy_helper.from_array(data, "w"))
    try:
        Model.from_proto(model).save(tmp_path / "m.onnxtxt")
    except GraftError as error:  # older printers round
        assert "digits of the weights" in str(error)
    else:
        np.testing.assert_array_equal(onnxgraft.load(tmp_path / "m.onnxtxt").graph.value("w").numpy(), data)


def test_what_text_cannot_hold_is_not_lost_in_silence(tmp_path):
    with pytest.raises(GraftError, match=r"would lose .*; save as \.onnx"):
        Model.from_proto(everything()).save(tmp_path / "m.onnxtxt")
    model = parse(TEXT)
    model.graph.node[0].doc_string = "Halves."
    with pytest.warns(GraftWarning, match="lacks the doc_string"):
        Model.from_proto(model).save(tmp_path / "m.onnxtxt")
