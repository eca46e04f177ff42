from pathlib import Path

import numpy as np
import onnx
import pytest

import onnxgraft
from onnxgraft import audio
from tests.audio.references import wav_bytes
from tests.audio.signals import voice
from tests.support.oracle import parse, run
from tests.support.padding import padded

SOUND = voice(0.2)
FEATURES = run(audio.fbank(), {"waveform": SOUND[None]})[0]


def prepend(cli, text, *flags):
    onnx.save(parse(text, 17), "rest.onnx")
    Path("a.wav").write_bytes(wav_bytes(SOUND, 16000))
    return cli("features", "fbank", "--prepend-to", "rest.onnx", "-o", "whole.onnx", *flags)


def test_the_other_layout_gets_a_transpose(cli):
    assert prepend(cli, "(float[N,23,T] x) => (float[N,23,T] y) { y = Neg(x) }").status == 0
    np.testing.assert_allclose(onnxgraft.run("whole.onnx", "a.wav")["y"], -FEATURES.swapaxes(1, 2), atol=1e-3)


def test_another_number_of_features_is_refused(cli):
    outcome = prepend(cli, "(float[N,T,80] x) => (float[N,T,80] y) { y = Neg(x) }")
    assert (outcome.status, Path("whole.onnx").exists()) == (1, False)
    assert "23" in outcome.err
    assert "80" in outcome.err


@pytest.mark.parametrize(
    ("declared", "name"), [("int64[N]", "x_lens"), ("int32[N]", "length"), ("int64[N,T]", "attention_mask")]
)
def test_lengths_and_masks_are_fed(cli, declared, name):
    text = f"(float[N,T,23] x, {declared} {name}) => (float[N,T,23] y, {declared} z) {{ y = Neg(x)  z = Abs({name}) }}"
    frames = FEATURES.shape[1]
    assert prepend(cli, text).status == 0
    assert onnxgraft.run("whole.onnx", "a.wav")["z"].sum() == frames
    assert prepend(cli, text, "--lengths").status == 0
    batch, lengths = padded([SOUND, voice(0.3)])
    got = run(onnx.load("whole.onnx"), {"waveform": batch, "lengths": lengths})[1]
    assert got.reshape(2, -1).sum(1).tolist() == [frames, frames + 10]
