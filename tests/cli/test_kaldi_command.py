import gzip
import json
import shutil

import onnx
import pytest

from tests.kaldi.cases import case
from tests.kaldi.texts import network

PRIORS, CHAIN = case("nnet3_tdnn_priors", "expected_priors.npy"), case("nnet3_tdnnf_chain")


@pytest.mark.parametrize(
    ("flags", "used"),
    [
        (["--use-priors"], True),
        (["--use-priors=true"], True),
        (["--use-priors=False"], False),
        (["--use-priors", "--use-priors=false"], False),
    ],
)
def test_flags_may_be_spelt_as_in_kaldi(cli, flags, used):
    outcome = cli("kaldi", *flags, PRIORS.model, "-o", "model.onnx")
    assert outcome.status == 0
    assert "float[batch, frames," in outcome.out
    (PRIORS if used else case("nnet3_tdnn_priors")).check(onnx.load("model.onnx"))


def test_a_flag_that_is_neither_true_nor_false_is_wrong_usage(cli):
    outcome = cli("kaldi", PRIORS.model, "-o", "model.onnx", "--use-priors=maybe")
    assert outcome.status == 2
    assert "neither true nor false" in outcome.err


def test_a_chain_model_gets_a_hint_unless_subsampling_is_given(cli):
    assert "--frame-subsampling-factor=3" in cli("kaldi", CHAIN.model, "-o", "model.onnx").err
    assert cli("kaldi", CHAIN.model, "-o", "model.onnx", "--frame-subsampling-factor=1", "-q").err == ""


@pytest.mark.parametrize(
    ("name", "flags", "message"),
    [
        ("nnet1_dnn", "--use-priors", "--use-priors does not apply to an nnet1"),
        ("nnet2_conv1d", "--frame-subsampling-factor=3", "does not apply to an nnet2"),
        ("nnet3_tdnn_priors", "--apply-log", "does not apply to an nnet3"),
        ("nnet1_dnn", "--apply-log --no-softmax", "exclude each other"),
        ("nnet1_dnn", "--feature-transform=missing", "missing: No such file"),
        ("nnet2_conv1d", "--divide-by-priors", "no prior"),
        ("nnet3_xvector", "--use-priors", "raw network"),
        ("nnet3_xvector", "--min-chunk-size=9", "only with --xvector"),
        ("nnet3_xvector", "--streaming", "'stats-pooling' cannot stream"),
        ("nnet3_tdnn_priors", "--output-node=outptu", "did you mean 'output'"),
        ("nnet3_tdnn_priors", "--output-node=input", "the name of an input"),
        ("nnet3_tdnn_priors", "--frame-subsampling-factor=0", "from 1 to"),
        ("nnet3_tdnn_priors", "--frames-per-chunk=9", "only with --streaming"),
    ],
)
def test_options_that_do_not_fit_are_refused(cli, tmp_path, name, flags, message):
    outcome = cli("kaldi", case(name).model, "-o", "model.onnx", *flags.split())
    assert outcome.status == 1
    assert message in outcome.err
    assert not list(tmp_path.iterdir())


def test_the_source_is_never_replaced(cli, tmp_path):
    shutil.copy(PRIORS.model, "final.mdl")
    assert cli("kaldi", "final.mdl", "-o", "./final.mdl").status == 1
    assert (tmp_path / "final.mdl").read_bytes() == PRIORS.model.read_bytes()


def test_inspect_describes_each_generation(cli):
    facts = json.loads(cli("inspect", CHAIN.model, "--json").out)
    assert (facts["generation"], facts["transition_model"]) == ("nnet3", True)
    assert {item["name"]: item["dim"] for item in facts["inputs"]} == {
        "input": CHAIN.features.shape[1],
        "ivector": len(CHAIN.ivector),
    }
    output = next(item for item in facts["outputs"] if item["name"] == "output")
    assert [output["left_context"], output["right_context"]] == CHAIN.spec["context"]
    assert "LstmProjected" in cli("inspect", case("nnet1_lstm_text").model).out
    assert "context 13 left and 9 right" in cli("inspect", case("nnet2_pnorm_multisplice").model).out


def test_inspect_looks_inside_gzip(cli, tmp_path):
    (tmp_path / "kaldi.gz").write_bytes(gzip.compress(CHAIN.model.read_bytes()))
    (tmp_path / "onnx.gz").write_bytes(gzip.compress(CHAIN.convert().SerializeToString()))
    assert "Kaldi nnet3" in cli("inspect", "kaldi.gz").out
    assert "unpack it first" in cli("inspect", "onnx.gz").err


def test_inspect_counts_parameters_and_keeps_names_as_text(cli, tmp_path):
    affine = "<FixedAffineComponent> <LinearParams> [\n1 2\n4 5 ] <BiasParams> [ 0 0 ] </FixedAffineComponent>"
    (tmp_path / "model").write_text(network("a", affine, a="input").replace("name=output", "name=\x1b[31m"))
    printed = cli("inspect", "model").out
    assert "Parameters  6" in printed
    assert "\\x1b[31m" in printed
