from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.passes.merging.test_merge import TWO_IN, X, interface, unary
from tests.support.manual import run_examples
from tests.support.oracle import assert_same, parse, run


@pytest.fixture
def numbered(cli):
    """A model whose outputs are named like each other's positions."""
    onnx.save(parse('(float[N] x) => (float[N] "1", float[N] "0") { "1" = Relu(x) "0" = Neg(x) }'), "a.onnx")
    onnx.save(TWO_IN, "b.onnx")


def test_the_examples_of_the_manual(cli):
    onnx.save(unary("Abs", "samples", "mel", opset=11), "features.onnx")
    onnx.save(
        parse("(float[N] input) => (float[N] logits) { hidden = Neg(input) logits = Exp(hidden) }"), "network.onnx"
    )
    onnx.save(unary("Softmax"), "softmax.onnx")
    assert run_examples("merge.md", cli) == 8
    assert_same(run("whole.onnx", {"samples": X}), [np.abs(X), np.exp(-np.abs(X))])
    assert interface(onnx.load("twins.onnx")) == (["input"], ["a/logits", "b/logits"])
    assert interface(onnx.load("head.onnx")) == (["hidden"], ["logits"])


@pytest.mark.parametrize("flags", [["0=a,1=b"], ["@1=@0, @0=@1"], ["0=a", "--connect", "@0=b"]])
def test_a_word_is_a_name_and_a_position_has_a_sign(cli, numbered, flags):
    outcome = cli("merge", "a.onnx", "b.onnx", "-o", "out.onnx", "--connect", *flags)
    assert outcome.out.splitlines()[:2] == ["input   x  float[N]", "output  y  float[N]"]
    assert_same(run("out.onnx", {"x": X}), [-X - np.maximum(X, 0)])


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["merge", "a.onnx"], 2, "two models or more"),
        (["merge", "a.onnx", "b.onnx", "--connect", "a"], 2, "is not like"),
        (["merge", "a.onnx", "b.onnx", "--connect", "0=1"], 1, "for a position, type @1"),
        (["merge", "a.onnx", "a.onnx"], 1, "a.onnx + a.onnx: the outputs of model 1"),
        (["merge", "a.onnx", "missing.onnx"], 1, "missing.onnx"),
        (["extract", "b.onnx", "--inputs", "a"], 1, "b.onnx: the output 'y' needs the input 'b'"),
        (["extract", "b.onnx", "--outputs", "sub_1"], 1, "--full-names"),
        (["optimize", "b.onnx", "--opset", "99"], 1, "choose one from 7 to"),
    ],
)
def test_a_refusal_writes_nothing(cli, numbered, arguments, status, message):
    outcome = cli(*arguments, "-o", "out.onnx")
    assert (outcome.status, message in outcome.err, Path("out.onnx").exists()) == (status, True, False)


def test_a_warning_names_the_highest_opset_that_runs(cli):
    onnx.save(unary("RandomNormalLike"), "noise.onnx")
    assert cli("optimize", "noise.onnx", "-o", "out.onnx", "--opset", "21").err == ""
    outcome = cli("optimize", "noise.onnx", "-o", "out.onnx", "--opset", "23")
    assert "RandomNormalLike for float in opset 23; the highest opset in which it runs this model is 21" in outcome.err
    assert onnx.load("out.onnx").opset_import[0].version == 23
