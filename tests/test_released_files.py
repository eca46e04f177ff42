"""Files that releases wrote, with each version of our formats. Never write them again."""

import numpy as np
import onnx
import pytest

import onnxgraft
from onnxgraft.kaldi import Recognizer
from tests.audio.signals import voice
from tests.kaldi.decoding import graphs
from tests.kaldi.vosk import folders
from tests.support.oracle import CASES, assert_equivalent, assert_same, operators, run

FOLDER = CASES / "released"
KALDI = CASES / "kaldi" / "nnet3_descriptors"


def test_a_front_end_says_its_rate_and_its_shortest_sound():
    sound = voice(0.2).astype(np.float32)
    [expected] = run(FOLDER / "audio.onnx", {"waveform": sound[None]})
    assert_same(onnxgraft.run(FOLDER / "audio.onnx", sound)["features"], expected)
    with pytest.raises(onnxgraft.GraftError, match="at 8000 Hz, and the model needs 32"):
        onnxgraft.run(FOLDER / "audio.onnx", sound[:31])


@pytest.mark.parametrize("name", ["kaldi.onnx", "streaming.onnx"])
def test_a_converted_network_gives_kaldis_scores(name):
    [scores] = onnxgraft.run(FOLDER / name, np.load(KALDI / "feats.npy")).values()
    assert_same(scores[0], np.load(KALDI / "expected.npy"))


def test_a_streaming_folder_that_hears_no_decoder_gives_words():
    graph, mdl = graphs.CASES / "whole", folders.CASES / "speech/am/final.mdl"
    recognizer = Recognizer(FOLDER / "vosk_streaming.onnx", graph=graph, transitions=mdl)
    [utterance] = recognizer.accept(folders.SOUNDS["short"]) + recognizer.finish()
    assert utterance.text == "do"


def test_a_compressed_model_expands():
    short = onnx.load(FOLDER / "compressed.onnx")
    assert {function.domain for function in short.functions} == {"onnxgraft"}
    whole = onnxgraft.expand(short)
    assert operators(whole) == ["Sin", "Neg", "Add"] * 4
    assert_equivalent(whole, short)


def test_a_recording_gives_its_steps():
    model = onnxgraft.load(FOLDER / "recording/counter.onnxtxt")
    assert onnxgraft.run(model, FOLDER / "recording")["y"].tolist() == [0, 1, 2]
