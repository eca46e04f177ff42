import itertools
import os
import shutil

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import onnxgraft
from onnxgraft import GraftError
from tests.io.samples import save_external, scale_of, weighted
from tests.support.oracle import parse, run

ONES = np.ones(1024, np.float32).tobytes()
needs_links = pytest.mark.skipif(os.name == "nt", reason="Windows lets few users make symbolic links")


def pointing(path, **entries):
    model = weighted()
    weight = model.graph.initializer[0]
    weight.ClearField("raw_data")
    weight.data_location = TensorProto.EXTERNAL
    for key, value in entries.items():
        weight.external_data.add(key=key, value=str(value))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(model.SerializeToString())
    return path


@pytest.mark.parametrize(
    "entries",
    [
        {"location": "w"},
        {"location": "w", "offset": 0, "length": 4096, "checksum": "0" * 40, "basepath": "elsewhere"},
        {"location": "./sub folder/wé", "offset": 3},
    ],
    ids=str,
)
def test_each_way_to_give_a_place(tmp_path, entries):
    (file := tmp_path / entries["location"]).parent.mkdir(exist_ok=True)
    file.write_bytes(bytes(entries.get("offset", 0)) + ONES + b"more")
    assert onnxgraft.load(pointing(tmp_path / "m.onnx", **entries)).to_proto() == weighted()


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ({}, "does not say in which file"),
        ({"location": "gone"}, "'gone' is missing"),
        ({"location": "."}, "is missing"),
        ({"location": "../w"}, "leads out"),
        ({"location": "sub/../../w"}, "leads out"),
        ({"location": "C:\\w"}, "leads out"),
        ({"location": "w\0"}, "leads out"),
        ({"location": "w", "offset": 1}, "cut short"),
        ({"location": "w", "length": 10**15}, "cut short"),
        ({"location": "w", "length": 4000}, "holds 4,000 bytes"),
        ({"location": "w", "offset": -1}, "is no size"),
        ({"location": "w", "length": "many"}, "is no size"),
    ],
    ids=repr,
)
def test_bad_places(tmp_path, entries, cause):
    path = pointing(tmp_path / "in" / "m.onnx", **entries)
    for folder in (tmp_path, path.parent):
        (folder / "w").write_bytes(ONES)
    with pytest.raises(GraftError, match=rf"m\.onnx: .*{cause}"):
        onnxgraft.load(path)


def test_an_absolute_location_is_refused_even_beside_the_model(tmp_path):
    (tmp_path / "w").write_bytes(ONES)
    with pytest.raises(GraftError, match="leads out"):
        onnxgraft.load(pointing(tmp_path / "m.onnx", location=tmp_path / "w"))


@needs_links
def test_links_may_not_lead_out_or_go_round(tmp_path):
    path = pointing(tmp_path / "in" / "m.onnx", location="w")
    (tmp_path / "private").write_bytes(ONES)
    for target, cause in ((tmp_path / "private", "leads out"), ("w", "is missing")):
        (link := path.with_name("w")).unlink(missing_ok=True)
        link.symlink_to(target)
        with pytest.raises(GraftError, match=cause):
            onnxgraft.load(path)


@needs_links
@pytest.mark.parametrize("shared", [(), ("w",), ("w", "m.onnx")], ids=str)
def test_hugging_faces_cache(tmp_path, shared):
    """A snapshot links to its repository's blobs, which may link on to the blobs of the whole cache."""
    repository = tmp_path / "models--a--b"
    path = pointing(repository / "snapshots" / "abc" / "onnx" / "m.onnx", location="w")
    path.with_name("w").write_bytes(ONES)
    for name in ("w", "m.onnx"):
        chain = [path.with_name(name), repository / "blobs" / f"{name}-hash"]
        chain += [tmp_path / "blobs" / name[0] / "hash"] * (name in shared)
        for link, target in itertools.pairwise(chain):
            target.parent.mkdir(parents=True, exist_ok=True)
            link.rename(target)
            link.symlink_to(os.path.relpath(target, link.parent))
    blobs = {file: file.read_bytes() for file in tmp_path.rglob("*hash")}
    onnxgraft.optimize(onnxgraft.load(path)).save(path)
    assert scale_of(path) == 1
    assert blobs == {file: file.read_bytes() for file in blobs}


def test_the_output_has_external_weights_if_the_input_had(tmp_path):
    model = onnxgraft.optimize(onnxgraft.load(save_external(weighted(2), tmp_path / "a.onnx", "weights.bin")))
    (tmp_path / "out").mkdir()
    model.save(tmp_path / "out" / "b.onnx")
    model.save(tmp_path / "out" / "c.onnx", external_data=False)
    assert sorted(file.name for file in (tmp_path / "out").iterdir()) == ["b.onnx", "b.onnx.data", "c.onnx"]
    onnx.checker.check_model(tmp_path / "out" / "b.onnx")
    assert scale_of(tmp_path / "out" / "b.onnx") == scale_of(tmp_path / "out" / "c.onnx") == 2


def test_large_weights_start_at_a_page(tmp_path):
    model = onnxgraft.Model.from_proto(weighted())
    for size in (1025, 1 << 20):
        model.graph.add_constant(np.zeros(size, np.uint8))
    model.save(tmp_path / "m.onnx", external_data=True)
    weights = onnx.load(tmp_path / "m.onnx", load_external_data=False).graph.initializer
    assert [int(weight.external_data[1].value) for weight in weights] == [0, 4096, 8192]


def test_external_weights_in_every_kind_of_place(tmp_path):
    model = parse(
        """(bool c) => (float[600] y) {
            a = Constant<value = float[1] {0}>()  f = local.F()
            b = If(c) <then_branch = t () => (float[600] u) { u = Neg(w) },
                       else_branch = e () => (float[600] v) { v = Neg(a) }>
            y = Sum(a, b, f) }
        <domain: "local", opset_import: ["": 18]> F () => (k) { k = Constant<value = float[1] {0}>() }""",
        imports='"local": 1',
    )
    places = model.graph.node[0].attribute[0].t, model.functions[0].node[0].attribute[0].t
    for size, place in enumerate((*places, model.graph.node[2].attribute[0].g.initializer.add())):
        place.CopyFrom(numpy_helper.from_array(np.full(600, 10**size, np.float32), "w"))
    onnxgraft.load(save_external(model, tmp_path / "a.onnx")).save(tmp_path / "b.onnx")
    (tmp_path / "a.onnx.data").unlink()
    assert (tmp_path / "b.onnx.data").stat().st_size == 7200
    assert set(run(tmp_path / "b.onnx", {"c": np.array(True)})[0]) == {-89}


def test_external_sparse_tensors_move_into_the_model(tmp_path):
    (tmp_path / "w").write_bytes(ONES)
    model = onnx.load(pointing(path := tmp_path / "m.onnx", location="w"), load_external_data=False)
    sparse = helper.make_sparse_tensor(model.graph.initializer.pop(), numpy_helper.from_array(np.arange(1024)), [1024])
    model.graph.sparse_initializer.append(sparse)
    model.graph.node.append(helper.make_node("Constant", [], ["c"], sparse_value=sparse))
    path.write_bytes(model.SerializeToString())
    graph = onnxgraft.load(path).to_proto().graph
    assert (
        graph.sparse_initializer[0].values.raw_data == graph.node[-1].attribute[0].sparse_tensor.values.raw_data == ONES
    )


@pytest.mark.parametrize("job", [onnxgraft.Model.from_proto, onnxgraft.optimize, onnxgraft.compress])
def test_a_proto_without_its_external_weights_is_refused(tmp_path, job):
    proto = onnx.load(save_external(weighted(), tmp_path / "m.onnx"), load_external_data=False)
    with pytest.raises(GraftError, match=r"onnxgraft\.load"):
        job(proto)


@pytest.mark.parametrize("output", ["old.onnx", "old.onnx.data"])
def test_the_weights_of_another_model_are_not_overwritten(tmp_path, output):
    renamed = tmp_path / "backup.onnx"
    shutil.move(save_external(weighted(2), tmp_path / "old.onnx"), renamed)
    with pytest.raises(GraftError, match=r"the weights of .*backup\.onnx"):
        onnxgraft.optimize(onnxgraft.load(renamed)).save(tmp_path / output)
    assert scale_of(renamed) == 2


@pytest.mark.parametrize(("renamed", "location"), [("v1.onnx", "m.onnx.data"), ("m.onnx.old", "./m.onnx.data")])
def test_nor_are_those_of_a_model_that_is_no_input(tmp_path, renamed, location):
    old = save_external(weighted(2), path := tmp_path / "m.onnx", location).rename(tmp_path / renamed)
    (tmp_path / "damaged.onnx").write_bytes(b"\x08")
    new = onnxgraft.Model.from_proto(weighted(3))
    with pytest.raises(GraftError, match=f"the weights of .*{renamed}"):
        new.save(path, external_data=True)
    assert scale_of(old) == 2
    old.rename(path)
    (tmp_path / "latest.onnx").symlink_to(path)
    new.save(path, external_data=True)
    assert scale_of(path) == 3


@pytest.mark.parametrize("parts", [2, 200])
def test_what_shape_inference_reads_stays_in_the_model(tmp_path, parts):
    names = ", ".join(f"p{part}" for part in range(parts))
    model = parse(f"""(float[{parts},32] x) => (float[32] y) <int64[{parts}] sizes = {{{",".join("1" * parts)}}},
        int64[1] axes = {{0}}> {{ t = MatMul(x, w)  {names} = Split(t, sizes)  y = Squeeze(p1, axes) }}""")
    model.graph.initializer.extend(weighted().graph.initializer)
    for tensor in model.graph.initializer:
        tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor), tensor.name))
    onnxgraft.load(save_external(model, tmp_path / "a.onnx")).save(tmp_path / "b.onnx")
    assert (tmp_path / "b.onnx.data").stat().st_size == 4096
    assert set(run(tmp_path / "b.onnx", {"x": np.ones((parts, 32), np.float32)})[0]) == {32}
