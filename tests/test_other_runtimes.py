"""What we build, in OpenVINO and onnxruntime-web. `tests/support/runtimes.py` says how to install them."""

import json

import numpy as np
import pytest

from onnxgraft import audio, kaldi
from tests.audio import extractors
from tests.audio.signals import voice
from tests.kaldi.cases import ALL
from tests.kaldi.vosk import folders
from tests.support.oracle import run
from tests.support.runtimes import OTHER_RUNTIMES

pytestmark = [pytest.mark.download, pytest.mark.parametrize("runtime", OTHER_RUNTIMES)]
KINDS = {"float": {}, "int8": {"int8": True}, "lengths": {"lengths": True}}


def assert_agrees(runtime, model, feed, within=1e-3):
    """Each runtime rounds 8-bit activations in its own way, so for those `within` is wider."""
    first, *others = (value.name for value in model.graph.input)
    if "lengths" in others:
        feed = feed | {"lengths": np.array([feed[first].shape[1]])}
    for got, expected in zip(runtime(model, [feed])[0], run(model, feed), strict=True):
        assert got.shape == expected.shape
        assert np.linalg.norm(got - expected) <= within * np.linalg.norm(expected)


@pytest.mark.parametrize("lengths", [False, True])
@pytest.mark.parametrize("build", [audio.whisper, audio.log_mel, audio.fbank, audio.mfcc])
def test_front_ends(runtime, build, lengths):
    assert_agrees(runtime, build(lengths=lengths), {"waveform": voice(3)[None]})


@pytest.mark.parametrize("kind", extractors.CASES)
def test_preprocessors(runtime, kind, tmp_path):
    settings = {"feature_extractor_type": f"{kind}FeatureExtractor"} | extractors.CASES[kind]
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(settings))
    assert_agrees(runtime, audio.preprocessor(tmp_path), {"waveform": voice(1)[None]})


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("case", [case for case in ALL if case.result == "expected.npy"], ids=str)
def test_networks(runtime, case, kind):
    feed = {"input": case.features[None]} | ({} if case.ivector is None else {"ivector": case.ivector[None]})
    assert_agrees(runtime, case.convert(**KINDS[kind]), feed, 2e-2 if kind == "int8" else 1e-3)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("variant", ["plain", "speaker"])
def test_vosk_folders(runtime, variant, kind, tmp_path):
    folder = folders.CASES / variant if variant == "speaker" else folders.write_variant(variant, tmp_path / "model")
    feed = {"waveform": voice(2, folders.RATE)[None]}
    assert_agrees(runtime, kaldi.convert(folder, **KINDS[kind]), feed, 2e-2 if kind == "int8" else 1e-3)


def test_a_stream(runtime, tmp_path):
    model = kaldi.convert(folders.write_variant("plain", tmp_path / "model"), streaming=True)
    about = json.loads(next(entry.value for entry in model.metadata_props if entry.key == "onnxgraft.streaming"))
    feed = {
        pair["input"]: np.full([1 if n == "batch" else n for n in pair["shape"]], pair["initial"], pair["type"])
        for pair in about["state"]
    }
    for seed, final in enumerate((False, True)):
        feed |= {"waveform": voice(1, folders.RATE, seed)[None], about["final"]: np.array([final])}
        assert_agrees(runtime, model, feed)
        results = dict(zip((value.name for value in model.graph.output), run(model, feed), strict=True))
        feed = {pair["input"]: results[pair["output"]] for pair in about["state"]}
