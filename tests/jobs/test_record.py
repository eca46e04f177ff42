import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest

import onnxgraft
from onnxgraft import GraftError, GraftWarning
from onnxgraft.feeds.feed import feeds_for
from onnxgraft.interface.state import Carried
from tests.support.oracle import parse

# Nothing in its names says that `b` is handed on to `a`.
COUNTER = "(float[1] x, float[1] a) => (float[1] y, float[1] b) <float k = {%s}> { y = Mul(a, k)  b = Add(a, x) }"


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(parse("(float[N] x, bool flag) => (float[N] y) { y = Neg(x) }"), "plain.onnx")
    for name, factor in (("counter", 1), ("other", 1.1)):
        onnx.save(parse(COUNTER % factor), f"{name}.onnx")


def recorded(name, folder="samples"):
    return [feed.steps() for feed in feeds_for(onnxgraft.load(f"{name}.onnx"), folder)]


def count(name, steps, start=0):
    session, state = ort.InferenceSession(f"{name}.onnx"), np.float32([start])
    for _ in range(steps):
        state = session.run(["b"], {"x": [1], "a": state})[0]


def record(program, *arguments, **options):
    Path("app.py").write_text(program)
    command = [sys.executable, "-m", "onnxgraft", "record", "-o", "samples", "--", sys.executable, "app.py", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


RUN = """import os, sys, numpy as np, onnxruntime
onnxruntime.InferenceSession("plain.onnx").run(None, {"x": np.ones(2, "f4"), "flag": np.array(True)})
"""


def test_the_program_is_as_it_would_be():
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text("WORD = 'own'")
    program = (
        f"{RUN}print(sys.argv[1:], input(), sys.modules['sitecustomize'].WORD, sys.path[1], flush=True)\nos._exit(7)"
    )
    done = record(program, "-o", "--help", input="typed", env=os.environ | {"PYTHONPATH": str(Path("site").absolute())})
    assert (done.returncode, done.stdout) == (7, f"['-o', '--help'] typed own {Path('site').absolute()}\n")
    assert "Recorded 1 sample" in done.stderr
    assert recorded("plain")[0][0]["x"].tolist() == [1, 1]


@pytest.mark.skipif(sys.platform == "win32", reason="signals")
def test_a_signal_reaches_the_program_and_ends_us_too():
    done = record(f"{RUN}import time\nos.kill(os.getppid(), 15)\ntime.sleep(60)")
    assert (done.returncode, len(recorded("plain"))) == (-signal.SIGTERM, 1)


def test_a_program_that_runs_no_model_leaves_nothing():
    done = record("print(1)")
    assert (done.returncode, done.stdout, Path("samples").exists()) == (0, "1\n", False)
    assert "nothing was recorded" in done.stderr


def test_the_sample_is_bounded_and_spread_over_the_run_and_its_kinds():
    session, original = ort.InferenceSession("plain.onnx"), ort.InferenceSession.run
    with onnxgraft.record("samples"):
        for number in range(3000):
            session.run(
                None, {"x": np.full(900 if number == 1234 else 3, number + 1, "f4"), "flag": np.array(number == 77)}
            )
    numbers = sorted(int(steps[0]["x"][0]) - 1 for steps in recorded("plain"))
    assert (len(numbers), 77 in numbers, 1234 in numbers, ort.InferenceSession.run is original) == (
        64,
        True,
        True,
        True,
    )
    assert np.diff([*numbers, 3000]).max() < 150


def test_a_state_is_found_by_its_values_and_its_drift_is_measured():
    with onnxgraft.record("samples"):
        count("counter", 5000)
    takes = recorded("counter")
    assert sum(map(len, takes)) <= 8 * 256
    assert max(steps[0]["a"][0] for steps in takes) > 4000
    assert all(step["a"] == Carried(number, "b") for steps in takes for number, step in enumerate(steps[1:]))
    with onnxgraft.record("short"):
        count("counter", 60)
    leaky = parse(
        (COUNTER % 0.99).replace("y = Mul(a, k)  b = Add(a, x)", "y = Identity(a)  c = Mul(a, k)  b = Add(c, x)")
    )
    assert (
        onnxgraft.compare(onnxgraft.load("counter.onnx"), leaky, feed="short", max_error=0.05).outputs[0].error > 0.15
    )


def test_each_model_finds_its_own_recording():
    with onnxgraft.record("samples"):
        count("counter", 1, start=1)
        count("other", 1, start=2)
    Path("other.onnx").rename("moved.onnx")
    assert [recorded(name)[0][0]["a"][0] for name in ("counter", "moved")] == [1, 2]
    onnx.save(parse(COUNTER % 3), "third.onnx")
    with pytest.raises(GraftError, match=r"several models .*counter-\w+ for .*counter\.onnx"):
        recorded("third")
    assert recorded("third", next(Path("samples").glob("other-*")))[0][0]["a"][0] == 2
    with pytest.raises(GraftError, match="none of a model with these inputs"):
        recorded("plain")


def test_a_changed_copy_gets_the_only_recording_that_fits():
    with onnxgraft.record("samples"):
        count("counter", 2)
    with pytest.warns(GraftWarning, match=r"gets that of .*counter\.onnx"):
        assert len(recorded("other")) == 1


def test_bound_inputs_and_models_from_bytes_are_recorded():
    session, x = ort.InferenceSession(Path("plain.onnx").read_bytes()), np.float32([4, 5])
    with onnxgraft.record("samples"):
        binding = session.io_binding()
        binding.bind_input(
            name="x", device_type="cpu", device_id=0, element_type=np.float32, shape=[2], buffer_ptr=x.ctypes.data
        )
        binding.bind_cpu_input("flag", np.array(True))
        binding.bind_output("y")
        session.run_with_iobinding(binding)
    assert recorded("plain")[0][0]["x"].tolist() == [4, 5]


@pytest.mark.filterwarnings("ignore:nothing was recorded")
def test_a_failure_to_record_does_not_reach_the_program(capsys):
    with onnxgraft.record("samples"):
        Path("samples").rmdir()
        Path("samples").touch()
        count("counter", 3)
    assert capsys.readouterr().err.count("stops recording") == 1


def test_a_damaged_recording_is_named():
    with onnxgraft.record("samples"):
        count("counter", 3)
    np.savez(step := next(Path("samples").glob("*/*/001.npz")))
    with pytest.raises(GraftError, match=rf"{step.parent.name}.001\.npz: "):
        recorded("counter")
    next(Path("samples").glob("*/recording.json")).write_text('{"version": 2}')
    with pytest.raises(GraftError, match="upgrade onnxgraft"):
        recorded("counter")


def test_an_output_that_is_handed_back_is_still_measured():
    with onnxgraft.record("samples"):
        count("counter", 9)
    first, second = (
        parse((COUNTER % 1).replace("y = Mul(a, k)  b = Add(a, x)", f"y = Mul(x, k)  b = {op}(a, x)"))
        for op in ("Add", "Sub")
    )
    assert [output.ok for output in onnxgraft.compare(first, second, feed="samples", max_error=0.05).outputs] == [
        True,
        False,
    ]


def test_a_check_sees_the_later_steps():
    with onnxgraft.record("samples"):
        count("counter", 60, start=100)
    with pytest.raises(GraftError, match="cannot hold"):
        onnxgraft.adapt(onnxgraft.load("counter.onnx"), types={"a": "int8"}, feed="samples")


def test_a_state_that_is_bound_in_place_is_saved_before_the_run():
    session, state = ort.InferenceSession("counter.onnx"), ort.OrtValue.ortvalue_from_numpy(np.float32([5]))
    with onnxgraft.record("samples"):
        binding = session.io_binding()
        binding.bind_cpu_input("x", np.float32([1]))
        binding.bind_ortvalue_input("a", state)
        binding.bind_ortvalue_output("b", state)
        for _ in range(3):
            session.run_with_iobinding(binding)
    [steps] = recorded("counter")
    assert (len(steps), steps[0]["a"][0]) == (3, 5)


def test_many_streams_in_turn_keep_their_steps():
    session, states = ort.InferenceSession("counter.onnx"), [np.float32([1000 * n + 7]) for n in range(20)]
    with onnxgraft.record("samples"):
        for _ in range(10):
            states = [session.run(["b"], {"x": [1], "a": state})[0] for state in states]
    assert list(map(len, recorded("counter"))) == [10] * 20


def test_models_of_one_name_in_two_folders_are_kept_apart(monkeypatch):
    with onnxgraft.record("samples"):
        sessions = []
        for name in ("counter", "other"):
            Path(name).mkdir()
            Path(f"{name}.onnx").rename(f"{name}/model.onnx")
            with monkeypatch.context() as there:
                there.chdir(name)
                sessions.append(ort.InferenceSession("model.onnx"))
        for start, session in enumerate(sessions):
            session.run(None, {"x": [1], "a": [start]})
    assert [[steps[0]["a"][0] for steps in recorded(f"{name}/model")] for name in ("counter", "other")] == [[0], [1]]


def test_blocks_that_overlap_both_end():
    blocks = onnxgraft.record("a"), onnxgraft.record("b")
    for block in blocks:
        block.__enter__()
    count("counter", 1)
    for block in blocks:
        block.__exit__(None, None, None)
    count("other", 1)
    assert [len(list(Path(folder).iterdir())) for folder in "ab"] == [1, 1]


@pytest.mark.skipif(sys.platform == "win32", reason="signals")
def test_a_signal_to_the_whole_group_comes_once():
    program = """import os, signal, time
signal.signal(15, lambda *_: print("got it", flush=True))
time.sleep(1)
os.killpg(0, 15)
time.sleep(1.5)"""
    done = record(program, start_new_session=True)
    assert (done.returncode, done.stdout) == (0, "got it\n")
