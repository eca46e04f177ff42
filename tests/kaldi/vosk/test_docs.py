import shutil
from pathlib import Path

import numpy as np

from tests.audio.references import wav_bytes
from tests.kaldi.decoding import graphs
from tests.kaldi.vosk.folders import CASES, RATE, SOUNDS
from tests.support.manual import run_examples


def test_the_examples(cli, expected):
    shutil.copytree(CASES / "speech", "model")
    shutil.copytree(CASES / "speaker", "speaker")
    Path("hello.wav").write_bytes(wav_bytes(SOUNDS["short"], RATE))
    Path("wav.scp").write_text("hello hello.wav")
    Path("text").write_text("hello do")
    shutil.copytree(graphs.CASES / "halves", "model/graph")
    assert run_examples("vosk.md", cli) == 11
    np.testing.assert_allclose(np.load("scores.npy"), expected["plain short scores"], atol=2e-3, strict=True)
    assert np.load("vector.npy").shape == (5,)
