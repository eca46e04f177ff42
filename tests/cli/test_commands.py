"""`inspect`, the options of `optimize`, and what all commands share."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import pytest

import onnxgraft
from onnxgraft.cli import COMMANDS, console
from onnxgraft.io.storage import WeightFile
from tests.io.samples import everything, save_external, scale_of, weighted
from tests.support.oracle import operators, parse

SHAPED = """(float[batch,3,W] x, float[batch] z, float k = {2}) => (int64[3] s, float n, bool[1] same) {
    s = Shape(x)  n = Neg(k)  a = Shape<end=1>(x)  b = Shape(z)  same = Equal(a, b) }"""


def optimized(cli, text, *flags):
    onnx.save(parse(text, imports='"local": 1'), "m.onnx")
    done = cli("optimize", "m.onnx", "-o", "out.onnx", *flags)
    assert (done.status, done.err) == (0, "")
    return onnx.load("out.onnx")


@pytest.mark.parametrize("name", COMMANDS)
def test_help_shows_an_example(cli, name):
    done = cli(name, "--help")
    assert (done.status, f"onnxgraft {name} " in done.out.partition("Example")[2]) == (0, True)


def test_the_program_starts_without_its_heavy_or_optional_modules(tmp_path):
    """In a process of its own, where the output is not UTF-8."""
    model = weighted()
    model.graph.initializer[0].name = model.graph.node[0].input[1] = "重み"
    onnx.save(model, path := tmp_path / "m.onnx")
    command = [sys.executable, "-X", "importtime", "-m", "onnxgraft", "inspect", path]
    done = subprocess.run(command, capture_output=True, check=True, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert b"\\u91cd\\u307f" in done.stdout
    assert not [name for name in (b"onnxruntime", b"onnx.reference", b"av.audio") if name in done.stderr]


def test_inspect(cli, tmp_path, monkeypatch):
    save_external(weighted(), tmp_path / "m.onnx")
    read = WeightFile.read
    monkeypatch.setattr(WeightFile, "read", lambda file, *at: file.path.suffix == ".onnx" and read(file, *at))
    facts = json.loads(cli("inspect", "m.onnx", "--json").out)
    assert facts["inputs"] == [{"name": "x", "type": "float", "shape": ["N", 32], "has_default": False}]
    assert (facts["opsets"], facts["operators"]) == ({"ai.onnx": 18}, {"MatMul": 1, "Identity": 1})
    assert facts["largest_weights"] == [{"name": "w", "type": "float", "shape": [32, 32], "bytes": 4096}]
    assert (facts["parameters"], facts["bytes"]) == (1024, sum(file.stat().st_size for file in tmp_path.iterdir()))
    assert "  w  float[32, 32]  4.1 kB" in cli("inspect", "m.onnx").out.splitlines()


def test_inspect_and_show_take_every_kind_of_model(cli):
    onnx.save(everything(), "m.onnx")
    facts = json.loads(cli("inspect", "m.onnx", "--json").out)
    assert [item["type"] for item in facts["inputs"]] == ["float", "sequence", "optional", "sparse_tensor", "float"]
    assert [function["overload"] for function in facts["functions"]] == ["first", "second"]
    assert "local.F second" in cli("inspect", "m.onnx").out
    assert "private.Odd(" in cli("show", "m.onnx").out


@pytest.mark.parametrize(
    "command",
    ["inspect m.onnx", "inspect m.onnx --json", "compare m.onnx m.onnx", "optimize m.onnx o.onnx --dim batch=1"],
)
def test_text_from_a_model_stays_text(cli, command):
    hostile = "\x1b]0;x\x07[bold]\u202e\x9b\r\nerror: forged"
    model = parse("(float[N] x) => (float[N] y) { y = Neg(x) }")
    model.graph.output[0].name = model.graph.node[0].output[0] = model.producer_name = hostile
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = f"batch{hostile[:8]}"
    model.metadata_props.add(key=hostile, value=hostile)
    onnx.save(model, "m.onnx")
    done = cli(*command.split())
    lines = (done.out + done.err).split("\n")
    assert any("]0;x" in line for line in lines)
    assert all(line.isprintable() and not line.startswith("error: forged") for line in lines)


def test_an_error_is_one_line(cli):
    onnx.save(parse("(float x) => (float y) { y = Neg(ghost) }"), "m.onnx")
    model = onnx.load("m.onnx")
    model.graph.node[0].op_type = "Neg\nWrote out.onnx."
    onnx.save(model, "m.onnx")
    assert cli("optimize", "m.onnx", "out.onnx").err.count("\n") == 1


def test_optimize_reports_before_and_after(cli):
    onnx.save(weighted(), "a b é.onnx")
    done = cli("optimize", "a b é.onnx", "out.onnx")
    assert [line.split() for line in done.out.splitlines()[1:]] == [
        ["Identity", "1", "0"],
        ["(others)", "1", "1"],
        ["Nodes", "2", "1"],
        ["Size", "4.2", "kB", "4.2", "kB"],
        ["Wrote", "out.onnx."],
    ]
    report = json.loads(cli("optimize", "a b é.onnx", "-o", "out.onnx", "--json").out)
    assert report["after"] == {"nodes": 1, "bytes": Path("out.onnx").stat().st_size, "operators": {"MatMul": 1}}
    assert cli("optimize", "a b é.onnx", "-o", "a b é.onnx", "--quiet", "--external-data").out == ""
    assert (scale_of("a b é.onnx"), Path("a b é.onnx.data").stat().st_size) == (1, 4096)


@pytest.mark.parametrize(
    ("flags", "gone"),
    [
        ("--input-shape x:2,3,4", "s"),
        ("--input-shape x:2x3x4", "s"),
        ("--input-shape x:2,-1,-1 --dim W=4", "s"),
        ("--dim batch=2,W=4", "s same"),
        ("--trust-dim-names", "same"),
        ("--freeze-defaults", "n"),
        ("--skip fold-constants --freeze-defaults", ""),
    ],
)
def test_options_that_give_facts(cli, flags, gone):
    computed = {node.output[0] for node in optimized(cli, SHAPED, *flags.split()).graph.node}
    assert {"s", "n", "same"} - computed == set(gone.split())


def test_a_new_operator_is_shown_among_many_changes(cli):
    dead = "Abs Acos Asin Atan Ceil Cos Cosh Erf Exp Floor Log Neg Relu Round Sign Sin Sinh".split()
    body = " ".join(f"{op}{copy} = {op}(x)" for op in dead for copy in "ab")
    model = f"(float[N] x) => (float[N] y) {{ {body} p = Softplus(x)  t = Tanh(p)  y = Mul(x, t) }}"
    onnx.save(parse(model), "m.onnx")
    assert ["Mish", "0", "1"] in [line.split() for line in cli("optimize", "m.onnx", "o.onnx").out.splitlines()]


def test_all_commands_count_nodes_alike(cli):
    text = "(float[N] x) => (float[N] y) { k = Constant<value_float=2.0>()  a = Mul(x, k)  b = Sin(a)  y = Cos(b) }"
    onnx.save(parse(text), "m.onnx")
    before = json.loads(cli("compress", "m.onnx", "-o", "short.onnx", "--json").out)["before"]
    assert (before["main_graph_nodes"], before["stored_nodes"]) == (3, 3)
    for file in ("m.onnx", "short.onnx"):
        assert json.loads(cli("inspect", file, "--json").out)["nodes"] == 3
        assert json.loads(cli("optimize", file, "o.onnx", "--json").out)["before"]["nodes"] == 3
        assert ": 3 nodes" in cli("extract", file, "-o", "o.onnx").out


@pytest.mark.parametrize(("folder", "network"), [("speech", "final.mdl"), ("speaker", "final.ext.raw")])
def test_a_vosk_folder_is_described_or_named(cli, folder, network):
    path = Path(__file__).parents[1] / "kaldi" / "vosk" / "cases" / folder
    assert [words in cli("inspect", path).out for words in ("Kaldi nnet3", network, "onnxgraft kaldi")] == [True] * 3
    assert "a Vosk folder; convert it with `onnxgraft kaldi`" in cli("show", path).err


def test_choosing_rules(cli):
    text = """(float[N] x) => (float[N] y) { a = local.F(x)  b = Sin(x)  y = Sub(a, b) }
        <domain: "local", opset_import: ["": 18]> F (p) => (q) { q = Sin(p) }"""
    assert operators(optimized(cli, text)) == ["Sin", "Sub"]
    assert operators(optimized(cli, text, "--keep-functions")) == ["F", "Sin", "Sub", "Sin"]
    for flags in ("--skip share-nodes", "--only inline-functions", "--skip Share-*", "--only *-functions"):
        assert operators(optimized(cli, text, *flags.split())) == ["Sin", "Sin", "Sub"]
    assert operators(optimized(cli, text, "--only", "inline-functions", "--enable", "share-nodes")) == ["Sin", "Sub"]
    assert "share-nodes" in cli("optimize", "--list-rules").out


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ("", 2, "-o OUT"),
        ("a.onnx -o b.onnx", 2, "once"),
        ("o.onnx --input-shape x", 2, "image:1,3,224,224"),
        ("o.onnx --dim batch", 2, "batch=1"),
        ("o.onnx --input-shape y:1", 1, "its inputs are 'x', 'z', 'k'"),
        ("o.onnx --input-shape x:1,4,1", 1, "cannot be [1, 4, 1]"),
        ("o.onnx --input-shape x:1,3,99999999999999999999", 1, "cannot be"),
        ("o.onnx --dim W=99999999999999999999", 1, "cannot be"),
        ("o.onnx --dim bacth=1", 1, "did you mean 'batch'"),
        ("o.onnx --skip share-node", 1, "did you mean 'share-nodes'"),
        ("o.onnx --skip unfold-*", 1, "no rule 'unfold-*'"),
        ("no/o.onnx", 1, "the folder no does not exist"),
        ("new/", 1, "new/: it is a folder"),
        ("-o new/", 1, "new/: it is a folder"),
        ("-o -", 1, "standard output"),
    ],
)
def test_wrong_options(cli, arguments, status, cause):
    onnx.save(parse(SHAPED), "m.onnx")
    done = cli("optimize", "m.onnx", *arguments.split())
    assert (done.status, done.out, [file.name for file in Path().iterdir()]) == (status, "", ["m.onnx"])
    assert cause in done.err


@pytest.mark.parametrize("command", ["show m.txt -o ./m.txt", "optimize m.txt -o in.npz --feed in.npz"])
def test_no_input_of_another_kind_is_overwritten(cli, command):
    Path("m.txt").write_bytes(weighted().SerializeToString())
    np.savez("in.npz", x=np.ones((1, 32), "f4"))
    before = {file: file.read_bytes() for file in Path().iterdir()}
    done = cli(*command.split())
    assert (done.status, "would overwrite the input" in done.err) == (1, True)
    assert {file: file.read_bytes() for file in Path().iterdir()} == before


def test_long_work_shows_progress(capsys, monkeypatch):
    monkeypatch.setattr(console, "_PATIENCE_SECONDS", 0)
    with console.working("Reading m.onnx"):
        while not (err := capsys.readouterr().err):
            time.sleep(0.01)
    assert err.startswith("Reading m.onnx ...")


@pytest.mark.skipif(os.name == "nt", reason="Windows ends a process without telling it")
def test_sigterm_leaves_no_temporary_file(tmp_path):
    onnx.save(weighted(), tmp_path / "m.onnx")
    program = """if True:
        import os, signal, onnxgraft.cli
        os.replace = lambda *_: signal.raise_signal(signal.SIGTERM)
        onnxgraft.cli.run()"""
    arguments = ["optimize", tmp_path / "m.onnx", tmp_path / "out.onnx", "--external-data"]
    assert subprocess.run([sys.executable, "-c", program, *arguments], check=False).returncode == 143
    assert [file.name for file in tmp_path.iterdir()] == ["m.onnx"]


def test_a_command_can_set_numpy_up_before_it_loads():
    program = "import sys, onnxgraft.cli; print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"


def test_version(cli):
    assert cli("--version").out == f"onnxgraft {onnxgraft.__version__}\n"
