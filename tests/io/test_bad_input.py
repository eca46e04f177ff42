from pathlib import Path

import onnx
import pytest

import onnxgraft
from tests.io.bad_inputs import TOO_LARGE, UNREADABLE, place
from tests.io.samples import weighted
from tests.support.oracle import operators, parse

COMMANDS = {
    "optimize": "optimize bad.onnx -o out.onnx",
    "compare": "compare bad.onnx bad.onnx",
    "expand": "expand bad.onnx -o out.onnx",
    "show": "show bad.onnx",
    "inspect": "inspect bad.onnx",
    "compress": "compress bad.onnx -o out.onnx",
}


def assert_refused(cli, commands, content, cause):
    place(content, Path("bad.onnx"))
    Path("out.onnx").write_text("old")
    for command in commands:
        done = cli(*COMMANDS[command].split())
        assert (done.status, done.out, Path("out.onnx").read_text()) == (1, "", "old")
        assert done.err.startswith("error: bad.onnx")
        assert cause in done.err


@pytest.mark.parametrize("name", UNREADABLE)
def test_every_command_names_the_file_and_the_cause(cli, name):
    for_kaldi = name.startswith(("kaldi", "gzip"))  # which inspect reads
    assert_refused(cli, [command for command in COMMANDS if command != "inspect" or not for_kaldi], *UNREADABLE[name])


@pytest.mark.parametrize("name", TOO_LARGE)
def test_functions_that_multiply_are_not_inlined(cli, name):
    assert_refused(cli, ["optimize", "compare", "expand", "show"], *TOO_LARGE[name])
    assert cli("inspect", "bad.onnx").status == 0


def test_a_file_cut_anywhere_is_refused(tmp_path):
    model = weighted()
    data, path = model.SerializeToString(), tmp_path / "m.onnx"
    for end in [*range(100), *range(len(data) - 100, len(data))]:
        path.write_bytes(data[:end])
        with pytest.raises(onnxgraft.GraftError):
            onnxgraft.load(path)


HUGE_CONSTANTS = {
    "ConstantOfShape": "() => (float[A,B] y) <int64[2] s = {1000000, 1000000}> { y = ConstantOfShape(s) }",
    "Range": "() => (int64[A] y) <int64 a = {0}, int64 b = {1000000000000}, int64 c = {1}> { y = Range(a, b, c) }",
    "Loop": """() => (float y) <int64 n = {1000000000000}, float one = {1}> {
        y = Loop(n, , one) <body = b (int64 i, bool c, float s) => (bool c, float t) { t = Add(s, one) }> }""",
}


@pytest.mark.parametrize("op", HUGE_CONSTANTS)
def test_constants_too_large_to_fold_are_left_alone(cli, op):
    onnx.save(parse(HUGE_CONSTANTS[op]), "m.onnx")
    assert cli("optimize", "m.onnx", "-o", "m.onnx").status == 0
    assert operators(onnx.load("m.onnx"))[0] == op
    assert f"{op}(" in cli("show", "m.onnx").out
