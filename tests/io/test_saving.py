"""Nothing is lost: not by saving over the input, nor by a failure at any step."""

import errno
import itertools
import os
import shutil
import stat
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest

import onnxgraft
from onnxgraft import GraftError, Tensor
from onnxgraft.io import storage
from tests.io.samples import save_external, scale_of, weighted

both_layouts = pytest.mark.parametrize("external", [False, True], ids=["inline", "external"])


def write(scale, path, external):
    if external:
        return save_external(weighted(scale), path)
    onnx.save(weighted(scale), path)
    return path


def shifted(path):
    """The model with a new weight before its own, so that neither file fits the other's old version."""
    model = onnxgraft.load(path)
    graph = model.graph
    old = graph.value("w")
    graph.add_constant(old.numpy() * 0, "padding")
    old.replace_with(graph.add_constant(old.numpy() * 2, "doubled"))
    graph.remove(old)
    return model


@both_layouts
def test_the_output_may_be_the_input(tmp_path, external):
    path = write(1, tmp_path / "m.onnx", external)
    path.chmod(0o640)
    mode, first = path.stat().st_mode, onnxgraft.load(path)
    shifted(path).save(path)
    assert (scale_of(path), path.stat().st_mode) == (2, mode)
    first.save(path)
    assert scale_of(path) == 1
    assert len(list(tmp_path.iterdir())) == 1 + external


@both_layouts
@pytest.mark.skipif(os.name == "nt", reason="this imitates Windows, where the test above takes the same path")
def test_where_an_open_file_cannot_be_replaced_old_weights_are_copied(tmp_path, monkeypatch, external):
    model = onnxgraft.load(path := write(1, tmp_path / "m.onnx", external))
    monkeypatch.setattr(storage, "_CAN_REPLACE_OPEN_FILES", False)
    with Path(f"{path}.data" if external else path).open("r+b") as old:
        shifted(path).save(path)
        old.truncate(0)
    assert model.to_proto() == weighted(1)


@both_layouts
@pytest.mark.parametrize("change", ["rewrite", "replace", "delete"])
def test_a_model_whose_file_has_changed_reads_no_other_bytes(tmp_path, external, change):
    other = write(2, tmp_path / "other.onnx", external)
    new = Path(f"{other}.data" if external else other)
    data = new.read_bytes()
    model = onnxgraft.load(path := write(1, tmp_path / "m.onnx", external))
    file = Path(f"{path}.data" if external else path)
    {"rewrite": lambda: file.write_bytes(data), "replace": lambda: new.replace(file), "delete": file.unlink}[change]()
    with pytest.raises(GraftError, match="has changed since the model was loaded"):
        model.save(tmp_path / "out.onnx")
    assert not list(tmp_path.glob("out*"))


def test_a_change_of_folder_does_not_lose_the_weights(tmp_path, monkeypatch):
    write(1, tmp_path / "m.onnx", external=True)
    monkeypatch.chdir(tmp_path)
    model = onnxgraft.load("m.onnx")
    monkeypatch.chdir(tmp_path.parent)
    assert model.to_proto() == weighted(1)


def at_each_step(monkeypatch, action):
    """Calls `action` before and after each thing that a save does to the disk."""

    def around(owner, name):
        def wrapped(*arguments, **options):
            action()
            result = original(*arguments, **options)
            if name != "open":  # or the file would stay open
                action()
            return result

        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, wrapped)

    for owner, name in ((os, "replace"), (os, "fsync"), (shutil, "copymode"), (Path, "open"), (Tensor, "chunks")):
        around(owner, name)


@both_layouts
@pytest.mark.parametrize("external_output", [False, True], ids=["to inline", "to external"])
@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt()], ids=["full", "^C"])
def test_a_failure_at_any_step_leaves_a_whole_model(tmp_path, monkeypatch, external, external_output, failure):
    found = set()
    for fatal in itertools.count():
        (folder := tmp_path / str(fatal)).mkdir()
        model, steps = shifted(path := write(1, folder / "m.onnx", external)), itertools.count()

        def fail(steps=steps, fatal=fatal):
            if next(steps) == fatal:
                raise failure

        with monkeypatch.context() as patch:
            at_each_step(patch, fail)
            try:
                model.save(path, external_data=external_output)
                break
            except (GraftError, KeyboardInterrupt):
                pass
        found.add(scale_of(path))
        assert all(litter.name.encode() in path.read_bytes() for litter in folder.glob("*.tmp"))
    assert found == {1, 2}


@both_layouts
def test_a_kill_at_any_step_leaves_a_whole_model(tmp_path, monkeypatch, external):
    """After a kill nothing is cleaned up, so the folder is as it was at that step."""
    (folder := tmp_path / "live").mkdir()
    model, copies = shifted(path := write(1, folder / "m.onnx", external)), []
    with monkeypatch.context() as patch:
        at_each_step(patch, lambda: copies.append(shutil.copytree(folder, tmp_path / str(len(copies)))))
        model.save(path)
    scales = [scale_of(copy / "m.onnx") for copy in copies]
    assert (scales, set(scales)) == (sorted(scales), {1, 2})


@both_layouts
@pytest.mark.parametrize(("name", "cause"), [("", "is a folder"), ("no/m.onnx", "does not exist"), ("m" * 300, "long")])
def test_unwritable_outputs(tmp_path, external, name, cause):
    with pytest.raises(GraftError, match=f"cannot write .*{cause}"):
        onnxgraft.Model.from_proto(weighted()).save(tmp_path / name, external_data=external)
    assert not any(tmp_path.iterdir())


def test_a_read_only_output_is_kept(tmp_path, monkeypatch):
    path = write(1, tmp_path / "m.onnx", external=False)
    path.chmod(0o444)
    # The superuser may write anything.
    monkeypatch.setattr(os, "access", lambda file, _: bool(Path(file).stat().st_mode & stat.S_IWUSR))
    with pytest.raises(GraftError, match="read-only"):
        shifted(path).save(path)
    assert scale_of(path) == 1


def test_new_weights_get_the_permissions_of_their_model(tmp_path):
    (path := write(1, tmp_path / "m.onnx", external=False)).chmod(0o600)
    shifted(path).save(path, external_data=True)
    assert Path(f"{path}.data").stat().st_mode == path.stat().st_mode


def test_a_second_writer_waits_until_both_files_are_in_place(tmp_path, monkeypatch):
    first, second = shifted(write(1, tmp_path / "in.onnx", external=True)), onnxgraft.Model.from_proto(weighted(5))
    rival = threading.Thread(target=lambda: second.save(tmp_path / "m.onnx", external_data=True))
    replace = storage.WeightFile.replace

    def interrupted(new, path):
        replace(new, path)
        if rival.ident is None:
            rival.start()
            rival.join(0.2)

    monkeypatch.setattr(storage.WeightFile, "replace", interrupted)
    first.save(tmp_path / "m.onnx")
    rival.join()
    assert (scale_of(tmp_path / "m.onnx"), list(tmp_path.glob("*.tmp"))) == (5, [])


def test_a_model_that_is_replaced_while_it_loads_does_not_get_the_new_weights(tmp_path, monkeypatch):
    new, read = shifted(path := write(1, tmp_path / "m.onnx", external=True)), onnxgraft.Model.read
    monkeypatch.setattr(onnxgraft.Model, "read", lambda *arguments: new.save(path) or read(*arguments))
    with pytest.raises(GraftError, match="has changed"):
        onnxgraft.load(path)


def test_saving_while_another_thread_loads(tmp_path):
    path, interval = write(1, tmp_path / "m.onnx", external=False), sys.getswitchinterval()
    _many_to_go_through = [storage.WeightFile(path) for _ in range(2000)]
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(1) as pool:
            loading = pool.submit(lambda: [onnxgraft.load(path) for _ in range(200)])
            while not loading.done():
                onnxgraft.Model.from_proto(weighted(2)).save(tmp_path / "out.onnx")
    finally:
        sys.setswitchinterval(interval)
    assert (scale_of(tmp_path / "out.onnx"), loading.result()[-1].to_proto()) == (2, weighted(1))


def test_a_full_temporary_folder_is_named(monkeypatch):
    def full():
        raise OSError(errno.ENOSPC, "No space left")

    monkeypatch.setattr(tempfile, "TemporaryFile", full)
    with pytest.raises(GraftError, match="No space left; set TMPDIR") as refusal:
        storage.Spill().store(Tensor(np.zeros(1 << 24, np.uint8)))
    assert tempfile.gettempdir() in str(refusal.value)
