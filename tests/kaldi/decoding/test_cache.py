import gc
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from onnxgraft.kaldi.decoding import loading

CACHE = Path("cache/onnxgraft")


def load(folder="halves"):
    gc.collect()  # so that no graph is shared
    loading.load_language(Path(folder), Path("final.mdl"), lambda _: None)
    return set(CACHE.iterdir())


def change(folder):
    with Path(folder, "disambig_tid.int").open("a") as marks:
        marks.write("99\n")


@pytest.mark.parametrize(("start", "stop", "size"), [(-9, None, 0), (-20, None, 20), (100, 104, 4), (0, None, 0)])
def test_a_damaged_graph_is_joined_again(start, stop, size):
    [joined] = load()
    whole = joined.read_bytes()
    damaged = bytearray(whole)
    damaged[start:stop] = b"\7" * size
    gc.collect()
    joined.write_bytes(damaged)
    assert (load(), joined.read_bytes()) == ({joined}, whole)


def test_a_newer_graph_replaces_only_its_own_folders():
    before, other = sorted(Path("halves").rglob("*")), shutil.copytree("halves", "other")
    [old] = load()
    assert load(other) == {old}
    change(other), change(other)
    [others] = load(other) - {old}
    change("halves")
    assert len(now := load()) == 2
    assert (old in now, others in now, sorted(Path("halves").rglob("*"))) == (False, True, before)


def test_what_is_long_unused_goes():
    [joined] = load()
    unused, recent, foreign = (CACHE / name for name in ("0" * 32 + ".v1.graph", "1" * 32 + ".v1.graph", "notes"))
    for path, days in {joined: 40, unused: 40, recent: 20, foreign: 40}.items():
        path.touch()
        os.utime(path, (time.time() - days * 86400,) * 2)
    assert load() == {joined, recent, foreign}


def test_what_a_killed_join_left_goes():
    CACHE.mkdir(parents=True)
    for name in ("0" * 32 + ".v2.grap.01234567.tmp", "join.lock.tmp"):
        (CACHE / name).touch()
    assert [path.suffix for path in load()] == [".graph"]


def test_a_loaded_graph_does_not_wait_for_another_folders_join():
    loaded = loading.load_language(Path("whole"), Path("final.mdl"), lambda _: None)
    with ThreadPoolExecutor() as pool:

        def load_meanwhile(_):
            again = pool.submit(loading.load_language, Path("whole"), Path("final.mdl"), lambda _: None)
            shared.append(again.result(timeout=30) is loaded)

        shared = []
        loading.load_language(Path("halves"), Path("final.mdl"), load_meanwhile)
    assert set(shared) == {True}


def test_several_recognisers_cause_one_join():
    said = []
    with ThreadPoolExecutor() as pool:
        # Below the sharing of loaded graphs, as in processes of their own.
        graphs = pool.map(lambda _: vars(loading)["_graph"](Path("halves"), Path("final.mdl"), 99, said.append), "abc")
    assert len(list(graphs)) == 3
    assert said.count("Joining the halves of the graph, once") == 1
