"""Slips of ordinary use: outputs, percentages, commas and signals."""

import json
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import onnxgraft
from onnxgraft.cli import console, names
from tests.io.samples import save_external, weighted
from tests.support.oracle import parse

posix = pytest.mark.skipif(os.name == "nt", reason="Windows has no such signals, and links need rights")


@pytest.mark.parametrize(
    "command", "optimize quantize adapt extract merge compress expand show kaldi features transcribe run".split()
)
def test_a_missing_output_folder_is_found_before_any_input_is_read(cli, command):
    inputs = ["missing"] * (1 + (command in ("merge", "transcribe", "run")))
    done = cli(command, *inputs, "-o", "nowhere/out.npy")
    assert (done.status, "the folder nowhere does not exist" in done.err) == (1, True)


@posix
@pytest.mark.parametrize("command", ["quantize", "extract"])
@pytest.mark.parametrize(
    ("source", "output"),
    [("m.onnx", "m.onnx"), ("link.onnx", "m.onnx"), ("m.onnx", "here/m.onnx"), ("m.onnx", "m.onnx.data")],
)
def test_a_lossy_job_spares_its_original(cli, tmp_path, command, source, output):
    save_external(weighted(), tmp_path / "m.onnx")
    Path("link.onnx").symlink_to("m.onnx")
    Path("here").symlink_to(".")
    before = {file: file.read_bytes() for file in tmp_path.glob("m.*")}
    done = cli(command, source, "-o", output)
    assert (done.status, "would overwrite" in done.err) == (1, True)
    assert {file: file.read_bytes() for file in tmp_path.glob("m.*")} == before


@pytest.mark.parametrize("command", ["quantize a.onnx -o b.onnx", "compare a.onnx b.onnx"])
@pytest.mark.parametrize(("given", "cause"), [("2", "of 200%"), ("1", "percentage"), ("0,02", "not like 0.02")])
def test_a_budget_is_a_share(cli, command, given, cause):
    done = cli(*command.split(), "--max-error", given)
    assert (done.status, cause in done.err) == (2, True)


@pytest.mark.parametrize(("name", "number"), [("atol", "nan"), ("rtol", "inf")])
def test_a_tolerance_is_a_number(cli, name, number):
    onnx.save(model := weighted(), "m.onnx")
    for command in (("compare", "m.onnx", "m.onnx"), ("optimize", "m.onnx", "o.onnx")):
        done = cli(*command, f"--{name}", number)
        assert (done.status, "any difference" in done.err) == (1, True)
    for job, models in ((onnxgraft.compare, [model, model]), (onnxgraft.optimize, [model])):
        with pytest.raises(onnxgraft.GraftError, match="any difference"):
            job(*models, **{name: float(number)})


def test_a_mask_too_low_for_float16_is_told_the_way_out(cli):
    onnx.save(parse("(float16[2] mask) => (float16[2] y) { y = Softmax(mask) }"), "m.onnx")
    np.savez("low.npz", mask=np.float32([0, -1e9]))
    np.savez("inf.npz", mask=np.float32([0, -np.inf]))
    assert "write -inf there, or make it in float16" in cli("compare", "m.onnx", "m.onnx", "--feed", "low.npz").err
    assert cli("compare", "m.onnx", "m.onnx", "--feed", "inf.npz").status == 0


def test_an_output_that_holds_weights_is_refused_before_any_input_is_read(cli):
    save_external(weighted(), Path("v1.onnx"), "v1.bin")
    assert "the weights of" in cli("optimize", "missing.onnx", "-o", "v1.bin").err


def test_a_path_through_a_missing_folder_does_not_lead_to_the_original(cli):
    onnx.save(weighted(), "m.onnx")
    before = Path("m.onnx").stat().st_ino
    assert cli("quantize", "m.onnx", "-o", "typo/../m.onnx").status == 1
    assert Path("m.onnx").stat().st_ino == before


def test_a_budget_may_be_a_percentage(cli):
    onnx.save(weighted(1), "a.onnx")
    onnx.save(weighted(1.03), "b.onnx")
    assert [cli("compare", "a.onnx", "b.onnx", "--max-error", x).status for x in ("2%", "4 %")] == [1, 0]


@pytest.mark.parametrize(
    ("text", "items"),
    [
        ("a,b", ["a,b"]),
        ("x, a,b ,y", ["x", "a,b", "y"]),
        ("a,b,c,x", ["a,b,c", "x"]),
        ("xa,b,a,bx", ["xa", "b", "a", "bx"]),
        ("x=a,b,a,b=y", ["x=a,b", "a,b=y"]),
        ("a,*", ["a,*"]),
        ("f[0, 1],x", ["f[0, 1]", "x"]),
    ],
)
def test_known_names_keep_their_commas(text, items):
    assert names.split(text, {"a,b", "a,b,c", "f[0, 1]"}) == items


def save_with_commas(path, step="Neg"):
    model = parse(f"(float[N,2,3] x) => (float[N,2,3] y) {{ h = Relu(x)  k = {step}(h)  y = Sin(k) }}")
    for node in model.graph.node:
        node.input[0], node.output[0] = f"{node.input[0]},0", f"{node.output[0]},0"
    for value in (*model.graph.input, *model.graph.output):
        value.name += ",0"
        value.type.tensor_type.shape.dim[0].dim_param = "Max(a, b)"
    onnx.save(model, path)


@pytest.mark.parametrize(
    ("command", "ends"),
    [
        ("extract --inputs h,0 --outputs k,0,y,0", ["h,0", "k,0", "y,0"]),
        ("adapt --rename x,0=x,y,0=y --type x,0=double --channels-last y,0 --channels-first x,0", ["x", "y"]),
        ("merge m.onnx --connect y,0=x,0 --prefixes A/,B/ --inputs A/x,0 --outputs B/y,0", ["A/x,0", "B/y,0"]),
        ("optimize --dim 'Max(a, b)=2'", ["x,0", "y,0"]),
        ("quantize --keep h,0,k,0 --keep y,*", ["x,0", "y,0"]),
    ],
)
def test_flags_take_names_with_commas(cli, command, ends):
    save_with_commas("m.onnx")
    name, *flags = shlex.split(command)
    done = cli(name, "m.onnx", *flags, "-o", "o.onnx")
    assert done.status == 0, done.err
    graph = onnx.load("o.onnx").graph
    assert [value.name for value in (*graph.input, *graph.output)] == ends


def test_the_printed_extract_command_works(cli):
    save_with_commas("a.onnx")
    save_with_commas("b.onnx", "Cos")
    cli(*shlex.split(cli("compare", "a.onnx", "b.onnx", "--values").out.partition("To cut it out:")[2])[1:])
    assert json.loads(cli("inspect", "part.onnx", "--json").out)["operators"] == {"Neg": 1}


def test_joiners_are_printed_where_they_are_spelling():
    for word in ("\u0645\u06cc\u200c\u0631\u0648\u0645", "\u0d28\u0d4d\u200d", "10\u202f000"):
        assert console.plain(word) == word
    assert console.plain("a\u200db\u0645\u202e\u200c") == "a\\u200db\u0645\\u202e\\u200c"


@pytest.mark.parametrize(
    ("change", "cause"),
    [("ids=int16", "'ids' has 40000, which int16"), ("y=float16", "'y' has 80000.0, which float16")],
)
def test_the_check_of_adapt_sees_what_a_type_cannot_hold(cli, change, cause):
    onnx.save(parse("(int64[2] ids) => (float[2] y) { x = Cast<to=1>(ids)  y = Add(x, x) }"), "m.onnx")
    np.savez("small.npz", ids=[1, 30000])
    np.savez("large.npz", ids=[1, 40000])
    command = "adapt", "m.onnx", "-o", "o.onnx", "--type", change, "--feed", "small.npz"
    assert f"large.npz: {cause}" in cli(*command, "--feed", "large.npz").err
    assert (Path("o.onnx").exists(), cli(*command).status) == (False, 0)


@pytest.mark.parametrize(("dtype", "fits", "lost"), [("float16", 2048, 2049), ("bool", 1, 2)])
@pytest.mark.parametrize("name", ["ids", "y"])
def test_the_check_of_adapt_lets_no_integer_be_rounded(cli, name, dtype, fits, lost):
    onnx.save(parse("(int64[2] ids) => (int64[2] y) { y = Abs(ids) }"), "m.onnx")
    np.savez("fits.npz", ids=[0, fits])
    np.savez("lost.npz", ids=[0, lost])
    command = "adapt", "m.onnx", "-o", "o.onnx", "--type", f"{name}={dtype}", "--feed"
    assert f"{name!r} has {lost}, which {dtype} cannot hold" in cli(*command, "lost.npz").err
    assert cli(*command, "fits.npz").status == 0


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Gather(table, ids)",
        "s = Constant<value_float=2.0>()  d = DequantizeLinear(table, s)  g = Gather(d, ids)  y = Cast<to=3>(g)",
        "t = Transpose(table)  y = Gather<axis=-1>(t, ids)",
    ],
)
def test_adapt_tells_of_rows_that_a_type_cannot_reach(cli, nodes):
    model = parse(f"(int64[2] ids) => (int8[2,2] y) {{ {nodes} }}")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.arange(512).astype("i1").reshape(256, 2), "table"))
    onnx.save(model, "m.onnx")
    np.savez("fits.npz", ids=[0, 127])
    command = "adapt", "m.onnx", "-o", "o.onnx", "--type"
    message = "'ids' chooses among 256 rows, but int8 ends at 127"
    checked = cli(*command, "ids=int8", "--check")
    assert (checked.status, message in checked.err, Path("o.onnx").exists()) == (1, True, False)
    for more in ((), ("--check", "--feed", "fits.npz")):
        assert cli(*command, "ids=int8", *more).err == f"warning: {message}\n"
    assert cli(*command, "ids=uint8", "--check").err == ""


def test_an_input_that_is_itself_the_table_may_be_narrow(cli):
    onnx.save(parse("(int64[300] ids) => (int64 y) { i = Constant<value_int=1>()  y = Gather(ids, i) }"), "m.onnx")
    assert cli("adapt", "m.onnx", "-o", "o.onnx", "--type", "ids=int8").err == ""


# Signals the process twice, at the moment when the runtime's copy of the model is whole.
SIGNALLED = """
import os, signal, sys
from onnxgraft import Model, cli
number, save = int(sys.argv.pop()), Model.save
def signalled(*arguments, **options):
    save(*arguments, **options)
    try:
        signal.raise_signal(number)
    finally:
        signal.raise_signal(signal.SIGTERM if sys.exception() else number)
Model.save = signalled
cli.run()
"""


@posix
@pytest.mark.parametrize(
    ("name", "start", "status"), [("SIGHUP", [], 129), ("SIGTERM", [], 143), ("SIGHUP", ["nohup"], 0)]
)
def test_a_signal_leaves_no_copy_of_the_model(tmp_path, name, start, status):
    onnx.save(weighted(), model := tmp_path / "m.onnx")
    (folder := tmp_path / "tmp").mkdir()
    command = [*start, sys.executable, "-c", SIGNALLED, "compare", model, model, str(int(signal.Signals[name]))]
    # The tests may themselves run under nohup.
    options = {"preexec_fn": lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL), "capture_output": True}
    done = subprocess.run(command, env=os.environ | {"TMPDIR": str(folder)}, check=False, **options)
    assert (done.returncode, list(folder.rglob("*.onnx"))) == (status, [])
