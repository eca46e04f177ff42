"""Temporary files: a full folder is named, and nothing stays behind."""

import contextlib
import shutil
import tempfile

import numpy as np
import pytest

import onnxgraft
from onnxgraft import GraftError, Tensor
from onnxgraft.feeds.shelf import Shelf
from onnxgraft.io.atomic import replacing
from onnxgraft.io.storage import Spill, WeightFile
from onnxgraft.runtime.session import Session
from tests.io.samples import scale_of, weighted
from tests.io.test_saving import at_each_step, both_layouts, shifted, write

resource = pytest.importorskip("resource")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path


@contextlib.contextmanager
def files_up_to(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize(
    ("what", "room", "work"),
    [
        ("arrays", 100, lambda: Shelf().put(np.zeros(100))),
        ("weights", 100, lambda: Spill().store(Tensor(np.zeros(1 << 24, np.uint8)))),
        ("a copy of the model", 100, lambda: Session(onnxgraft.Model.from_proto(weighted()))),
        ("the profile", 6000, lambda: onnxgraft.profile(weighted(), threads=1)),
    ],
)
def test_a_full_folder_is_named(folder, what, room, work):
    with pytest.raises(GraftError, match=f"cannot keep {what} in .*; set TMPDIR") as refusal, files_up_to(room):
        work()
    assert str(folder) in str(refusal.value)


def test_without_room_for_the_weights_of_a_loaded_model_their_file_stays(folder):
    (folder / "link.onnx").hardlink_to(path := write(1, folder / "m.onnx", False))
    loaded = onnxgraft.load(path)
    (new := folder / "new").touch()
    with pytest.raises(GraftError, match=r"cannot keep the old weights in .*; set TMPDIR"), files_up_to(100):
        WeightFile.replace(new, path)
    assert (scale_of(path), loaded.to_proto()) == (1, weighted(1))


def test_a_loaded_session_keeps_no_copy(folder):
    session = Session(onnxgraft.Model.from_proto(weighted()))
    assert not list(folder.rglob("*.onnx"))
    assert session.run({"x": np.ones((1, 32), "f")})


@both_layouts
def test_what_a_kill_left_is_removed_by_the_next_write(tmp_path, monkeypatch, external):
    (live := tmp_path / "live").mkdir()
    (live / "m.onnx.20240101.tmp").write_text("the user's own")
    model, copies = shifted(path := write(1, live / "m.onnx", external)), []
    with monkeypatch.context() as patch:
        at_each_step(patch, lambda: copies.append(shutil.copytree(live, tmp_path / str(len(copies)))))
        model.save(path)
    assert max(len(list(copy.glob("*.tmp"))) for copy in copies) > 1
    for copy in copies:
        scale, loaded = scale_of(copy / "m.onnx"), onnxgraft.load(copy / "m.onnx")
        for _ in range(2):
            loaded.save(copy / "m.onnx")
            assert (scale_of(copy / "m.onnx"), [x.name for x in copy.glob("*.tmp")]) == (scale, ["m.onnx.20240101.tmp"])


def test_the_file_of_a_living_writer_stays(tmp_path):
    with replacing(path := tmp_path / "out") as slow:
        slow.write(b"slow")
        with replacing(path) as quick:
            quick.write(b"quick")
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (b"slow", [path])
