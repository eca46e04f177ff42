import numpy as np
import onnx
import pytest

from onnxgraft import GraftError, GraftWarning, audio
from tests.audio import references
from tests.support.oracle import operators, run


def test_the_public_names():
    assert sorted(audio.__all__) == ["fbank", "log_mel", "mel_filterbank", "mfcc", "preprocessor", "whisper"]


@pytest.mark.parametrize("index", range(len(references.FILTERBANKS)))
def test_filters_are_librosas(index, expected):
    got = audio.mel_filterbank(**references.FILTERBANKS[index])
    np.testing.assert_allclose(got, expected[f"filterbank {index}"], rtol=1e-5, atol=1e-9, strict=True)


def test_filters_take_a_type_and_warn_when_empty():
    with pytest.warns(GraftWarning, match="mel filters are empty"):
        filters = audio.mel_filterbank(64, norm=1, dtype=np.float64)
    assert (filters.dtype, filters.shape) == (np.float64, (80, 33))
    assert set(filters.sum(axis=1).round(9)) == {0, 1}


@pytest.mark.parametrize("index", range(len(references.LOG_MELS)))
def test_log_mel_is_librosas(index, expected):
    model, sound = audio.log_mel(**references.log_mel_options(index)), expected["sound"]
    onnx.checker.check_model(model, full_check=True)
    got = run(model, {"waveform": np.stack([sound[::-1] * 3, sound])})[0][1]
    np.testing.assert_allclose(got, expected[f"log_mel {index}"], atol=2e-3, strict=True)


@pytest.mark.parametrize("n_mels", [80, 128])
def test_whisper_pads_cuts_and_keeps_items_apart(n_mels, expected):
    model, sound = audio.whisper(n_mels), expected["sound"]
    onnx.checker.check_model(model, full_check=True)
    short = run(model, {"waveform": np.stack([sound * 100, sound])})[0][1]
    long = run(model, {"waveform": np.tile(sound, (1, 210))})[0][0]
    assert short.shape == long.shape == (n_mels, 3000)
    np.testing.assert_allclose([short[:, :20], long[:, -20:]], expected[f"whisper {n_mels}"], atol=2e-4)
    assert not {"Scan", "Loop", "If"} & set(operators(model))


@pytest.mark.parametrize(
    ("options", "frames"), [({}, 1), ({"pad_mode": "reflect"}, 1), ({"pad_mode": "edge"}, 1), ({"center": False}, 0)]
)
@pytest.mark.parametrize("size", [0, 1])
def test_hardly_any_sound(options, frames, size):
    got = run(audio.log_mel(**options), {"waveform": np.zeros((1, size), np.float32)})[0]
    np.testing.assert_allclose(got, np.full((1, 80, frames), -100, np.float32), rtol=1e-6, strict=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_fft": 0}, "n_fft must be a whole number"),
        ({"n_fft": 65521}, "choose a length with small factors"),
        ({"n_mels": 80.0}, "n_mels must be a whole number"),
        ({"hop_length": -1}, "hop_length must be"),
        ({"win_length": 401}, "win_length must be a whole number from 1 to 400"),
        ({"window": "hanning"}, "window must be one of hann,"),
        ({"window": np.ones(3)}, "or 400 weights"),
        ({"pad_mode": "wrap"}, "pad_mode must be"),
        ({"fmin": 9000}, "fmin < fmax"),
        ({"norm": "area"}, "norm must be"),
        ({"ref": np.max}, "ref must be a number"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(GraftError, match=message):
        audio.log_mel(**options)
