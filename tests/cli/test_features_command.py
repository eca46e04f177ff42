from pathlib import Path

import numpy as np
import onnx
import pytest

from onnxgraft import audio, load
from onnxgraft.interface.sound import Sound
from tests.audio.signals import voice
from tests.support.oracle import assert_same, parse, run


@pytest.mark.parametrize(
    ("arguments", "build"),
    [
        ("whisper", audio.whisper),
        ("whisper --n-mels 128", lambda: audio.whisper(128)),
        (
            "log-mel --n-fft=512 --htk --norm none --fmax 7e3",
            lambda: audio.log_mel(n_fft=512, htk=True, norm=None, fmax=7e3),
        ),
        ("FBANK --high-freq -400 --use_energy=T", lambda: audio.fbank(high_freq=-400, use_energy=True)),
        ("mfcc --num-ceps=10 --config a.conf", lambda: audio.mfcc(num_ceps=10, low_freq=40)),
    ],
)
def test_the_command_builds_what_the_function_does(cli, arguments, build):
    Path("a.conf").write_text("--num-ceps=20\n--low-freq=40\n")
    outcome = cli("features", *arguments.split(), "-o", "mes données.onnx")
    assert (outcome.status, outcome.err) == (0, "")
    assert "waveform  float[batch, samples]" in outcome.out
    assert onnx.load("mes données.onnx") == build()


@pytest.mark.parametrize("opset", [11, 17, 21])
def test_prepending(cli, opset):
    network = parse("(float[N,1] gain, float[N,T,23] x) => (float[N,T,23] y) { y = Mul(x, gain) }", opset, 10)
    onnx.save(network, "network.onnx")
    assert cli("features", "fbank", "--prepend-to", "network.onnx", "-o", "network.onnx").status == 0
    sound, gain = voice(0.1)[None], np.array([[2]], np.float32)
    assert_same(
        run("network.onnx", {"waveform": sound, "gain": gain}), [2 * run(audio.fbank(), {"waveform": sound})[0]]
    )
    assert ("sample_rate", "16000") in [(entry.key, entry.value) for entry in onnx.load("network.onnx").metadata_props]


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ("float[N,T,40] x", "23], but the model's input 'x' takes [batch, T, 40]"),
        ("float[N,23] x", "no input for features"),
        ("float[N,T,23] x, float[N,T,23] z", "could feed any of 'x', 'z'"),
    ],
)
def test_prepending_to_a_model_that_does_not_fit(cli, inputs, message):
    onnx.save(parse(f"({inputs}) => (float[] y) {{ y = Relu(x) }}"), "network.onnx")
    outcome = cli("features", "fbank", "--prepend-to", "network.onnx", "-o", "out.onnx")
    assert outcome.status == 1
    assert message in outcome.err
    assert not Path("out.onnx").exists()


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        ({"sample_rate": "8000"}, "says 8000 Hz, but the front end takes 16000"),
        ({"onnxgraft.streaming": "{}"}, "the model streams"),
        ({"sample_rate": "16000.0"}, ""),
        ({"sample_rate": "wide band"}, ""),
    ],
)
def test_prepending_heeds_the_models_metadata(cli, metadata, message):
    network = parse("(float[N,T,23] x) => (float[N,T,23] y) { y = Relu(x) }")
    onnx.helper.set_model_props(network, metadata)
    onnx.save(network, "network.onnx")
    outcome = cli("features", "fbank", "--prepend-to", "network.onnx", "-o", "out.onnx")
    assert (outcome.status, bool(outcome.err)) == (bool(message), bool(message))
    assert message in outcome.err
    assert message or Sound.of(load("out.onnx")) == Sound(16000, 400)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("plp -o a.onnx", 2, "'plp' is not one of"),
        ("whisper --n-mel=3 -o a.onnx", 1, "did you mean '--n-mels'"),
        ("fbank a.conf -o a.onnx", 1, "expected an option like --name=value"),
        ("fbank --config a.conf -o a.onnx", 1, "a.conf: No such file"),
        ("fbank -o none/a.onnx", 1, "the folder none does not exist"),
        ("fbank -o .", 1, "it is a folder"),
    ],
)
def test_mistakes(cli, arguments, status, message):
    outcome = cli("features", *arguments.split())
    assert (outcome.status, list(Path().iterdir())) == (status, [])
    assert message in outcome.err
