import json
import signal
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from onnxgraft import GraftError, compare, optimize, rule
from tests.io.test_bad_input import HUGE_CONSTANTS
from tests.support.oracle import parse


def shifted(by, dtype="float"):
    return parse(f"({dtype}[N,M] x) => ({dtype}[N,M] y) <double d = {{{by}}}> {{ k = CastLike(d, x)  y = Add(x, k) }}")


def giving(op, result="float[N]"):
    return parse(f"(float[N] x) => ({result} y) {{ {op} }}", imports='"ai.onnx.ml": 1')


@pytest.mark.parametrize(
    ("dtype", "within", "beyond"),
    [("float16", 4e-3, 0.1), ("float", 5e-5, 0.01), ("double", 1e-10, 1e-5), ("int64", 0, 1)],
)
def test_the_tolerance_suits_the_element_type(dtype, within, beyond):
    assert compare(shifted(0, dtype), shifted(within, dtype))
    [output] = (comparison := compare(shifted(0, dtype), shifted(beyond, dtype))).outputs
    assert (bool(comparison), comparison.runs, output.name) == (False, 2, "y")
    assert output.max_difference == pytest.approx(beyond, rel=0.02)
    assert compare(shifted(0, dtype), shifted(beyond, dtype), atol=beyond * 1.1)


def test_the_relative_tolerance():
    feed = {"x": [[1000.0]]}
    assert [bool(compare(shifted(0), shifted(5), feed=feed, rtol=rtol)) for rtol in (None, 0.004, 0.006)] == [0, 0, 1]


def test_large_integers_are_compared_exactly():
    assert not compare(shifted(0, "int64"), shifted(1, "int64"), feed={"x": [[2**60]]})


@pytest.mark.parametrize("special", [np.nan, np.inf])
def test_nan_and_infinity_equal_only_themselves(special):
    same, feed = giving("y = Identity(x)"), {"x": [special]}
    assert compare(same, same, feed=feed)
    finite = giving("y = ConstantOfShape(s)  s = Shape(x)")
    assert not compare(same, finite, feed=feed, rtol=1)
    assert not compare(finite, same, feed=feed, rtol=1)


def test_a_fault_that_shows_only_at_the_second_size():
    assert not compare(giving("y = Identity(x)"), giving("y = ReduceMax(x)"))


@pytest.mark.parametrize(
    ("op", "result"),
    [
        ("y = SequenceConstruct(x, t)", "seq(float[N])"),
        ("y = Cast<to=8>(t)", "string[N]"),
        ("y = Less(t, x)", "bool[N]"),
        ("y = Optional(t)", "optional(float[N])"),
        ("y = ai.onnx.ml.ZipMap<classlabels_int64s=[4]>(t)", "seq(map(int64, float))"),
    ],
)
def test_other_kinds_of_output(op, result):
    a, b = (giving(f"t = {first}(x)  {op}", result) for first in ("Neg", "Abs"))
    assert compare(a, a, feed={"x": [1.0]})
    assert not compare(a, b, feed={"x": [1.0]})


def test_random_models_get_the_same_noise():
    a = giving("y = RandomNormalLike(x)")
    [output] = compare(a, giving("n = RandomNormalLike<seed=3.0>(x)  y = Identity(n)")).outputs
    assert (output.ok, output.random, output.max_difference) == (True, True, 0)
    assert not compare(a, giving("y = RandomUniformLike(x)"))
    assert not compare(a, giving("y = RandomNormalLike<scale=2.0>(x)"))
    assert not compare(a, giving("y = RandomNormalLike<dtype=11>(x)", "double[N]"))
    assert not compare(giving("y = Identity(x)"), a)


def test_interfaces_that_differ():
    a = giving("y = Neg(x)")
    details = [output.detail for output in compare(a, parse("(float[N] x) => (float[N] z) { z = Neg(x) }")).outputs]
    assert details == ["the second model lacks it", "the first model lacks it"]
    with pytest.raises(GraftError, match="the second model has no input 'x'"):
        compare(a, parse("(float[N] w) => (float[N] y) { y = Neg(w) }"))


def test_sizes_that_either_model_fixes_are_used():
    model = shifted(1)
    assert compare(model, optimize(model, dims={"M": 5}))


@pytest.mark.parametrize(
    "text",
    [
        "(float[N] x) => (float[A,B] y) <int64[2] s = {5, 5}> { y = Reshape(x, s) }",
        "(float[1000000,1000000] x) => (float[A,B] y) { y = Neg(x) }",
        "(seq(float[N]) x) => (int64 y) { y = SequenceLength(x) }",
    ],
)
def test_where_generated_inputs_do_not_work_it_asks_for_a_feed(text):
    with pytest.raises(GraftError, match="--feed"):
        compare(parse(text), parse(text))


@pytest.mark.parametrize(
    ("feed", "cause"),
    [
        ({}, "lacks the input 'x'"),
        ({"xx": [1]}, "did you mean 'x'"),
        ({"x": ["a"]}, "is float, but"),
        ({"x": 1}, "rank"),
    ],
)
def test_bad_feeds(feed, cause):
    with pytest.raises(GraftError, match=cause):
        compare(shifted(0), shifted(0), feed=feed)


@pytest.mark.skipif(sys.platform == "win32", reason="it needs a timer that sends a signal")
def test_a_model_that_never_ends_can_be_interrupted():
    endless = parse(HUGE_CONSTANTS["Loop"])
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.5)
    with pytest.raises(KeyboardInterrupt):
        compare(endless, endless)
    signal.signal(signal.SIGALRM, before)


def test_the_command(cli):
    onnx.save(shifted(0), "a.onnx")
    onnx.save(shifted(0.5), "b.onnx")
    np.savez("in.npz", x=np.zeros((1, 3)))
    done = cli("compare", "a.onnx", "b.onnx", "--feed", "in.npz")
    assert (done.status, done.out.splitlines()[-1]) == (1, "The models differ on in.npz.")
    assert " ".join(done.out.splitlines()[1].split()).startswith("y 0.5 ")
    assert "DIFFERS  3 of 3 elements" in done.out
    done = cli("compare", "a.onnx", "b.onnx", "--atol", "1", "--json")
    report = json.loads(done.out)
    assert (done.status, report["ok"], round(report["outputs"][0]["max_difference"], 3)) == (0, True, 0.5)


@pytest.mark.parametrize("write", [lambda path: path.write_bytes(b""), lambda path: np.save(path.open("wb"), [1])])
def test_a_feed_that_is_no_npz_file(cli, write):
    onnx.save(shifted(0), "a.onnx")
    write(Path("in.npz"))
    done = cli("compare", "a.onnx", "a.onnx", "--feed", "in.npz")
    assert (done.status, "in.npz: not an .npz" in done.err) == (1, True)


def test_optimize_checks_before_it_writes(cli, monkeypatch):
    onnx.save(giving("y = Sin(x)"), "m.onnx")
    assert "outputs match" in cli("optimize", "m.onnx", "good.onnx", "--check").out
    wrong = rule("Sin")(lambda op, node: op.Cos(node.inputs[0]))
    monkeypatch.setattr("onnxgraft.passes.selection.RULES", (wrong,))
    done = cli("optimize", "m.onnx", "bad.onnx", "--check")
    assert (done.status, Path("bad.onnx").exists()) == (1, False)
    assert "the output 'y' differs" in done.err


def test_a_check_that_cannot_compare_writes_nothing(cli):
    onnx.save(parse("(float[N] x) => (float[A,B] y) <int64[2] s = {5, 5}> { y = Reshape(x, s) }"), "m.onnx")
    done = cli("optimize", "m.onnx", "out.onnx", "--check")
    assert (done.status, "--feed" in done.err, Path("out.onnx").exists()) == (1, True, False)
    np.savez("in.npz", x=np.ones(25))
    assert cli("optimize", "m.onnx", "out.onnx", "--check", "--feed", "in.npz").status == 0


def test_without_onnx_runtime(cli, monkeypatch):
    onnx.save(shifted(1), "m.onnx")
    cli("optimize", "m.onnx", "with.onnx")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert cli("optimize", "m.onnx", "without.onnx").status == 0
    assert Path("with.onnx").read_bytes() == Path("without.onnx").read_bytes()
    for command in ("compare m.onnx m.onnx", "optimize m.onnx out.onnx --check"):
        done = cli(*command.split())
        assert (done.status, "pip install onnxruntime" in done.err) == (1, True)
