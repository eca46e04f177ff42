import json
from pathlib import Path

import numpy as np
import onnx
import pytest

import onnxgraft
from onnxgraft import GraftError, kaldi
from onnxgraft.feeds.resampling import KaldiResampler
from tests.audio.references import wav_bytes
from tests.audio.signals import voice
from tests.kaldi.vosk.folders import CASES, OTHER_RATES, RATE, SOUNDS, SPEAKERS, VARIANTS
from tests.support.oracle import run, session
from tests.support.padding import padded


@pytest.mark.parametrize("variant", VARIANTS)
def test_scores_are_kaldis_whatever_else_is_in_the_batch(variant, converted, expected):
    model = converted(variant)
    onnx.checker.check_model(model, full_check=True)
    scores = session(model)
    for key, sound in SOUNDS.items():
        got = scores({"waveform": np.stack([sound[::-1] * 2, sound])})[0][1]
        np.testing.assert_allclose(got, expected[f"{variant} {key} scores"], atol=2e-3, strict=True)


@pytest.mark.parametrize("variant", VARIANTS)
def test_scores_are_kaldis_in_a_padded_batch(variant, converted, expected):
    batch, lengths = padded(list(SOUNDS.values()))
    results = run(converted(variant, lengths=True), {"waveform": batch, "lengths": lengths})
    for key, scores, rows in zip(SOUNDS, *results, strict=True):
        np.testing.assert_allclose(scores[:rows], expected[f"{variant} {key} scores"], atol=2e-3, strict=True)


def test_the_items_of_a_padded_batch_differ_by_the_networks_rounding_alone(converted):
    sounds, alone = [SOUNDS["long"], SOUNDS["short"][:0], SOUNDS["short"]], session(converted("plain"))
    batch, lengths = padded(sounds)
    scores, rows = run(converted("plain", lengths=True), {"waveform": batch, "lengths": lengths})
    assert rows[1] == 0
    for item in (0, 2):
        np.testing.assert_allclose(scores[item, : rows[item]], alone({"waveform": sounds[item][None]})[0][0], atol=1e-5)


def test_speaker_vectors_in_a_padded_batch_are_those_alone():
    batch, lengths = padded([*SOUNDS.values(), SOUNDS["tiny"][:0]])
    vectors = run(kaldi.convert(CASES / "speaker", lengths=True), {"waveform": batch, "lengths": lengths})[0]
    alone = session(kaldi.convert(CASES / "speaker"))
    for sound, got in zip(SOUNDS.values(), vectors[:-1], strict=True):
        np.testing.assert_allclose(got, alone({"waveform": sound[None]})[0][0], atol=2e-3)


def test_the_fixtures_would_show_a_wrong_ivector(converted, expected):
    """The same first frames score differently once the i-vector has heard another second."""
    earlier = run(converted("plain"), {"waveform": SOUNDS["long"][None, :-RATE]})[0][0]
    assert np.abs(earlier[:100] - expected["plain long scores"][:100]).max() > 2e-2


def test_the_interface(converted):
    model = converted("plain")
    assert [value.name for value in (*model.graph.input, *model.graph.output)] == ["waveform", "output"]
    assert (model.ir_version, [(o.domain, o.version) for o in model.opset_import]) == (8, [("", 17)])
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    assert metadata["sample_rate"] == "8000"
    assert json.loads(metadata["onnxgraft.kaldi"])["frame_subsampling_factor"] == 3
    assert onnxgraft.optimize(model) == model


def test_digital_silence_gives_finite_scores(converted):
    for variant in VARIANTS:
        assert np.isfinite(run(converted(variant), {"waveform": np.zeros((1, 2 * RATE), np.float32)})[0]).all()


def test_the_subsampling_can_be_overridden(converted, expected):
    got = run(converted("plain", frame_subsampling_factor=1), {"waveform": SOUNDS["short"][None]})[0][0]
    np.testing.assert_allclose(got[::3], expected["plain short scores"], atol=2e-3)


@pytest.mark.parametrize("key", SPEAKERS)
def test_speaker_vectors_are_kaldis(key, expected):
    model, sound = kaldi.convert(CASES / "speaker"), SPEAKERS[key]
    onnx.checker.check_model(model, full_check=True)
    got = run(model, {"waveform": np.stack([sound[::-1] * 2, sound])})[0][1]
    np.testing.assert_allclose(got, expected[f"speaker {key}"], atol=1e-4, strict=True)


@pytest.mark.parametrize("rate", OTHER_RATES)
def test_run_resamples_for_a_kaldi_model_as_kaldi_does(cli, rate, expected):
    Path("a.wav").write_bytes(wav_bytes(OTHER_RATES[rate], rate))
    assert (
        cli("kaldi", CASES / "speaker", "-o", "a.onnx").status
        == cli("run", "a.onnx", "a.wav", "-o", "a.npy").status
        == 0
    )
    np.testing.assert_allclose(np.load("a.npy"), expected[f"speaker at {rate}"], atol=1e-4, strict=True)


@pytest.mark.parametrize("rate", [6000, 16000, 44100, 8001])
def test_resampling_does_not_depend_on_the_blocks(rate):
    sound, resampler = voice(0.1, rate), KaldiResampler(rate, RATE)
    blocks = [resampler.resample_chunk(block, last=False) for block in np.split(sound, [0, 1, 3, 3, 50, 51, 400])]
    got = np.concatenate([*blocks, resampler.resample_chunk(sound[:0], last=True)])
    np.testing.assert_allclose(got, KaldiResampler(rate, RATE).resample_chunk(sound, last=True), atol=1e-6, strict=True)
    assert len(got) == 800


def test_a_speaker_vector_of_a_single_frame():
    [got] = run(kaldi.convert(CASES / "speaker"), {"waveform": voice(0.025, RATE)[None]})
    np.testing.assert_allclose(np.sum(got**2), 5, rtol=1e-5)


def test_a_speaker_model_does_not_stream():
    with pytest.raises(GraftError, match="cannot stream"):
        kaldi.convert(CASES / "speaker", streaming=True)
