import dataclasses
import inspect
from pathlib import Path

import kaldiio
import numpy as np
import onnx

from onnxgraft import audio
from onnxgraft.audio.kaldi_options import FbankOptions, MfccOptions
from tests.audio.references import wav_bytes
from tests.audio.signals import voice
from tests.support.manual import DOCS, run_examples
from tests.support.oracle import parse


def test_the_examples_of_front_ends(cli):
    Path("hello.wav").write_bytes(wav_bytes(voice(0.2), 16000))
    Path("mfcc.conf").write_text("--num-ceps=20")
    onnx.save(parse("(float[N,80,3000] x) => (float[N,80,3000] y) { y = Relu(x) }"), "encoder.onnx")
    Path("preprocessor_config.json").write_text('{"feature_extractor_type": "WhisperFeatureExtractor"}')
    assert run_examples("audio.md", cli) == 7
    assert np.load("states.npy").shape == (80, 3000)


def test_every_option_is_in_the_manual():
    names = [field.name for options in (FbankOptions, MfccOptions) for field in dataclasses.fields(options)]
    page = (DOCS / "audio.md").read_text("utf-8")
    assert [name for name in (*names, *inspect.signature(audio.log_mel).parameters) if f"`{name}`" not in page] == []


def test_the_examples_of_running(cli):
    Path("hello.wav").write_bytes(wav_bytes(voice(0.2), 16000))
    Path("wav.scp").write_text("hello hello.wav")
    onnx.save(audio.fbank(), "asr.onnx")
    onnx.save(parse("(float[N,T,3] x, float[N,3] ivector) => (float[N,T,3] y) { y = Add(x, ivector) }"), "network.onnx")
    kaldiio.save_ark("feats.ark", {"hello": np.ones((2, 3))})
    kaldiio.save_ark("ivectors.ark", {"hello": np.ones(3)})
    np.savez("inputs.npz", x=np.ones((1, 2, 3)), ivector=np.ones((1, 3)))
    assert run_examples("run.md", cli) == 5
    np.testing.assert_array_equal(np.load("outputs.npz")["y"][0], kaldiio.load_scp("scores.scp")["hello"])
