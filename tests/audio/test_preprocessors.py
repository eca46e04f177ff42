import json
from pathlib import Path

import numpy as np
import onnx
import pytest

from onnxgraft import GraftError, audio
from tests.audio.extractors import CASES, FILE, SOUND
from tests.audio.signals import voice
from tests.support.oracle import run
from tests.support.padding import padded


def config(folder, kind, encoding="utf-8", **more):
    settings = {"feature_extractor_type": f"{kind}FeatureExtractor"} | CASES.get(kind, {}) | more
    Path(folder, "preprocessor_config.json").write_text(json.dumps(settings, indent=2), encoding, newline="\r\n")
    return folder


@pytest.mark.parametrize("kind", CASES)
def test_features_are_those_of_transformers_alone_and_padded(kind, tmp_path):
    expected = np.load(FILE)[kind]
    model = audio.preprocessor(config(tmp_path, kind))
    onnx.checker.check_model(model, full_check=True)
    np.testing.assert_allclose(run(model, {"waveform": SOUND[None]})[0][0], expected, atol=2e-3, strict=True)
    batch, lengths = padded([voice(0.4, seed=1), SOUND])
    features, rows = run(audio.preprocessor(tmp_path, lengths=True), {"waveform": batch, "lengths": lengths})
    if kind == "Whisper":
        features, expected = features.swapaxes(1, 2), expected.T
    assert len(expected) - rows[1] in (0, 1)
    np.testing.assert_allclose(features[1, : rows[1]], expected[: rows[1]], atol=2e-3)


@pytest.mark.parametrize(
    ("kind", "dither", "size", "time"), [("Whisper", 1e-4, 1e-4, 2), ("Speech2Text", 4, 4 / 2**15, 1)]
)
def test_with_dither_zeros_get_the_mean_features_of_the_noise(kind, dither, size, time, tmp_path):
    noise = np.random.default_rng(1).normal(0, size, (1, 480_000)).astype(np.float32)
    plain, dithered = (
        audio.preprocessor(config(tmp_path, kind, dither=x, do_ceptral_normalize=False)) for x in (0, dither)
    )
    [wanted], [got] = run(plain, {"waveform": noise}), run(dithered, {"waveform": 0 * noise})
    np.testing.assert_allclose(got.mean(time), wanted.mean(time), atol=0.1)


def test_the_command_takes_the_folder_or_the_file(cli):
    config(".", "AST", "utf-8-sig")
    assert (
        cli("features", ".", "-o", "a.onnx").status
        == cli("features", "preprocessor_config.json", "-o", "b.onnx").status
        == 0
    )
    assert Path("a.onnx").read_bytes() == Path("b.onnx").read_bytes()


@pytest.mark.parametrize(
    ("kind", "more", "cause"),
    [
        ("Clap", {}, "ClapFeatureExtractor"),
        ("Whisper", {"dither": -1}, "dither"),
        ("Whisper", {"padding_side": "left"}, "padding_side"),
        ("Whisper", {"n_fft": 0}, "n_fft"),
        ("AST", {"novelty": 1}, "novelty"),
    ],
)
def test_what_we_would_not_honour_is_refused_by_name(kind, more, cause, tmp_path):
    with pytest.raises(GraftError, match=cause):
        audio.preprocessor(config(tmp_path, kind, **more))


@pytest.mark.parametrize(("kind", "more"), [("Whisper", {"do_normalize": True}), ("Wav2Vec2", {"num_mel_bins": 40})])
def test_the_settings_of_another_extractor_have_no_effect(kind, more, tmp_path):
    assert audio.preprocessor(config(tmp_path, kind, **more)) == audio.preprocessor(config(tmp_path, kind))


def test_a_mistyped_setting_is_suggested_once(tmp_path):
    with pytest.raises(GraftError, match="did you mean 'feature_size'") as refusal:
        audio.preprocessor(config(tmp_path, "Whisper", feature_sise=80))
    assert str(refusal.value).count("'feature_size'") == 1


def test_whisper_with_an_odd_fft(tmp_path):
    """The numbers are those of transformers 4.57.1."""
    model = audio.preprocessor(config(tmp_path, "Whisper", n_fft=401, feature_size=80, chunk_length=1))
    tone = (0.3 * np.sin(np.arange(16000) * 2.5)).astype(np.float32)
    features = run(model, {"waveform": tone[None]})[0]
    np.testing.assert_allclose(features[0, 72:76, 50], [-0.4594, 0.5182, 1.1725, 0.9488], atol=5e-3)
