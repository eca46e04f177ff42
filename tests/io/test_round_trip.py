import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import onnxgraft
from onnxgraft import GraftError, Model
from onnxgraft.io import saving
from onnxgraft.io.signatures import HEAD_BYTES
from onnxgraft.io.storage import WeightFile
from onnxgraft.io.wire import Splicer
from tests.io.samples import everything, scale_of, weighted
from tests.support import traps
from tests.support.oracle import parse, run


def test_a_proto_loses_nothing():
    model = everything()
    assert Model.from_proto(model).copy().to_proto() == model


def test_a_file_loses_nothing(tmp_path):
    onnx.save(everything(), path := tmp_path / "mödel one.onnx")
    loaded = onnxgraft.load(path)
    assert loaded.to_proto() == everything()
    loaded.save(path)
    assert onnx.load(path) == everything()


def test_external_weights_lose_nothing(tmp_path):
    """They come back in `raw_data`, whichever field they were in."""
    Model.from_proto(everything()).save(tmp_path / "a.onnx", external_data=True)
    assert (tmp_path / "a.onnx.data").stat().st_size > 500_000
    onnxgraft.load(tmp_path / "a.onnx").save(tmp_path / "b.onnx", external_data=False)
    got, expected = onnx.load(tmp_path / "b.onnx"), everything()
    for a, b in zip(got.graph.initializer, expected.graph.initializer, strict=True):
        assert (a.name, a.doc_string) == (b.name, b.doc_string)
        np.testing.assert_array_equal(numpy_helper.to_array(a), numpy_helper.to_array(b), strict=True)
    del got.graph.initializer[:], expected.graph.initializer[:]
    assert got == expected


def test_weights_have_the_values_that_onnx_reads(tmp_path):
    onnx.save(model := everything(), tmp_path / "m.onnx")
    graph = onnxgraft.load(tmp_path / "m.onnx").graph
    for proto in model.graph.initializer[1:]:
        np.testing.assert_array_equal(graph.value(proto.name).numpy(), numpy_helper.to_array(proto), strict=True)


@pytest.mark.parametrize("path", sorted(traps.TRAPS.rglob("*.onnxtxt")), ids=lambda path: path.stem)
def test_the_traps_lose_nothing(path):
    assert onnxgraft.load(path).to_proto() == traps.read_model(path)


def test_fields_of_a_newer_onnx_survive(tmp_path):
    model, unknown = weighted(), b"\xc0\x3e\x07"
    for part in (model, model.graph, model.graph.node[0], model.graph.initializer[0], model.graph.input[0]):
        part.MergeFromString(unknown)
    onnx.save(model, tmp_path / "m.onnx")
    onnxgraft.load(tmp_path / "m.onnx").save(tmp_path / "m.onnx")
    assert (tmp_path / "m.onnx").read_bytes().count(unknown) == 5


def test_notes_in_another_encoding_survive(tmp_path):
    model = weighted()
    model.doc_string = model.graph.node[0].name = "caf?"
    model.metadata_props.add(key="k", value="caf?")
    (path := tmp_path / "m.onnx").write_bytes(model.SerializeToString().replace(b"caf?", b"caf\xe9"))
    loaded = onnxgraft.load(path)
    assert loaded.metadata == {"k": "caf\ufffd"}
    loaded.save(path)
    assert path.read_bytes().count(b"caf\xe9") == 2


def test_loading_reads_no_weights(tmp_path, monkeypatch):
    model = weighted()
    model.graph.node.append(helper.make_node("Constant", [], ["c"], value=model.graph.initializer[0]))
    onnx.save(model, tmp_path / "m.onnx")
    reads, read = [], WeightFile.read
    monkeypatch.setattr(WeightFile, "read", lambda file, at, size: reads.append(size) or read(file, at, size))
    graph = onnxgraft.load(tmp_path / "m.onnx").graph
    assert sum(reads) <= HEAD_BYTES
    assert graph.value("w").numpy().sum() == graph.value("c").numpy().sum() == 1024
    assert sum(reads) > 8192


def test_long_lists_of_numbers_are_left_to_protobuf(tmp_path, monkeypatch):
    model = weighted()
    model.graph.node[0].attribute.append(helper.make_attribute("trees", range(50_000)))
    onnx.save(model, tmp_path / "m.onnx")
    fields, field_at = [], Splicer._field_at  # noqa: SLF001 (to count the fields that it looks at)
    monkeypatch.setattr(Splicer, "_field_at", lambda splicer, at: fields.append(at) or field_at(splicer, at))
    assert onnxgraft.load(tmp_path / "m.onnx").to_proto() == model
    assert len(fields) < 2000


def test_a_model_too_large_for_one_file_gets_external_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(saving, "PROTOBUF_LIMIT", 4000)
    Model.from_proto(weighted(3)).save(tmp_path / "m.onnx", external_data=False)
    assert (tmp_path / "m.onnx.data").stat().st_size == 4096
    assert scale_of(tmp_path / "m.onnx") == 3


def test_later_changes_to_a_proto_do_not_reach_the_model():
    model = Model.from_proto(proto := weighted())
    proto.graph.initializer[0].raw_data = bytes(4096)
    assert model.to_proto() == weighted()


def test_subgraphs_nest_as_deeply_as_protobuf_can_read(tmp_path):
    def nested(depth):
        innermost = graph = onnxgraft.Graph()
        innermost.outputs = [innermost.add_constant(np.zeros(600), "c")]
        for _ in range(depth):
            inner, graph = graph, onnxgraft.Graph()
            graph.outputs = graph.add(onnxgraft.Node("Odd", [], {"body": inner})).outputs
        return Model(graph)

    nested(31).save(tmp_path / "m.onnx")
    assert len(list(onnxgraft.load(tmp_path / "m.onnx").walk())) == 31
    with pytest.raises(GraftError, match="nest more than 31 deep"):
        nested(32).save(tmp_path / "m.onnx")


def test_a_large_table_in_an_attribute_runs_from_an_external_save(tmp_path):
    model = parse("(int64[N] x) => (int64[N] y) { y = ai.onnx.ml.LabelEncoder(x) }", imports='"ai.onnx.ml": 4')
    for name, data in (("keys_tensor", np.arange(600)), ("values_tensor", -np.arange(600))):
        model.graph.node[0].attribute.append(helper.make_attribute(name, numpy_helper.from_array(data)))
    model.graph.node[0].attribute.append(
        helper.make_attribute("default_tensor", helper.make_tensor("", TensorProto.INT64, [1], [0]))
    )
    Model.from_proto(model).save(tmp_path / "m.onnx", external_data=True)
    assert run(tmp_path / "m.onnx", {"x": np.array([7])})[0] == -7
