"""Trained models against Kaldi's programs. VOSK_MODEL and VOSK_SPEAKER_MODEL name their folders."""

import functools
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from onnxgraft import Model, kaldi
from onnxgraft.interface.sound import Sound
from tests.audio.signals import voice
from tests.kaldi.vosk.folders import speaker_results, speech_results
from tests.support.oracle import run

pytestmark = [pytest.mark.kaldi, pytest.mark.download]


def ours_and_kaldis(variable, kaldis_steps):
    if variable not in os.environ:
        pytest.skip(f"{variable} is not set")
    folder = shutil.copytree(os.environ[variable], Path("model"), ignore=shutil.ignore_patterns("graph"))
    with next(folder.rglob("mfcc.conf")).open("a") as options:
        options.write("\n--dither=0\n")
    model = kaldi.convert(folder)
    rate = int(Sound.of(Model.from_proto(model)).sample_rate)
    sound = voice(14, rate)
    return run(model, {"waveform": sound[None]})[0][0], kaldis_steps(folder, {"u": sound}, rate)


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_speech():
    ours, theirs = ours_and_kaldis("VOSK_MODEL", speech_results)
    np.testing.assert_allclose(ours, theirs["u scores"], atol=0.05, strict=True)


def test_speaker():
    """For a network that pools 400 frames, as that of vosk-model-spk-0.4 does."""
    ours, theirs = ours_and_kaldis("VOSK_SPEAKER_MODEL", functools.partial(speaker_results, chunk_size=400))
    np.testing.assert_allclose(ours, theirs["u"], atol=1e-3, strict=True)
