import dataclasses

import numpy as np
import onnx
import pytest

from onnxgraft import GraftError, GraftWarning, audio
from onnxgraft.audio.kaldi_options import FbankOptions, MfccOptions
from tests.audio import references
from tests.audio.signals import voice
from tests.support.oracle import operators, run


def features(model, *sounds):
    return run(model, {"waveform": np.stack(sounds)})[0]


def build(case):
    kind, *flags = case.split()
    return getattr(audio, kind)(**dict(flag.removeprefix("--").split("=") for flag in flags))


@pytest.mark.parametrize("case", references.KALDI)
def test_each_option_gives_kaldis_features_whatever_else_is_in_the_batch(case, expected):
    model, sound = build(case), expected["sound"]
    onnx.checker.check_model(model, full_check=True)
    got = features(model, sound[::-1] * 3, sound)[1]
    assert got.shape == expected[case].shape
    assert model.graph.output[0].type.tensor_type.shape.dim[2].dim_value == got.shape[1]
    np.testing.assert_allclose(got, expected[case], atol=2e-3, rtol=2e-4 if "log-fbank" in case else 0)


@pytest.mark.parametrize(("kind", "options"), [("fbank", FbankOptions), ("mfcc", MfccOptions)])
def test_the_references_cover_every_option(kind, options):
    cases = " ".join(case for case in references.KALDI if case.startswith(kind))
    # Kaldi's dither is random, and has tests of its own.
    assert [f.name for f in dataclasses.fields(options) if f"--{f.name.replace('_', '-')}=" not in cases] == ["dither"]


@pytest.mark.parametrize("size", references.SHORT)
def test_sound_shorter_than_a_frame_is_reflected_again_and_again(size, expected):
    got = features(audio.fbank(snip_edges=False), expected["sound"][:size])[0]
    np.testing.assert_allclose(got, expected[f"short {size}"], atol=2e-3)


@pytest.mark.parametrize(
    ("options", "frames_by_size"),
    [
        ({}, {0: 0, 1: 0, 399: 0, 400: 1, 559: 1, 560: 2}),
        ({"snip_edges": False}, {0: 0, 1: 0, 79: 0, 80: 1, 239: 1, 240: 2}),
        ({"subtract_mean": True}, {0: 0, 399: 0, 400: 1}),
    ],
)
def test_too_little_sound_gives_no_frames(options, frames_by_size):
    model = audio.mfcc(**options)
    shapes = {size: features(model, voice(1)[:size]).shape for size in frames_by_size}
    assert shapes == {size: (1, frames, 13) for size, frames in frames_by_size.items()}


@pytest.mark.parametrize("frames", [163, 164, 165, 329, 500])
def test_blocks_leave_no_seams(frames):
    model, sound = audio.fbank(), voice(6)[: 240 + 160 * frames]
    one_by_one = features(model, *np.lib.stride_tricks.sliding_window_view(sound, 400)[::160])
    np.testing.assert_allclose(features(model, sound)[0], one_by_one[:, 0], atol=1e-3)


def test_silence_gives_kaldis_floor():
    got = features(audio.fbank(use_energy=True), np.zeros(800, np.float32))
    np.testing.assert_allclose(got, np.full((1, 3, 24), -15.942385), rtol=1e-6)


def test_the_model_is_standard_small_and_describes_itself():
    model = audio.fbank(num_mel_bins=80, sample_frequency=22050)
    assert (model.ir_version, [(o.domain, o.version) for o in model.opset_import]) == (8, [("", 17)])
    assert not {"STFT", "DFT"} & set(operators(model))
    assert model.ByteSize() < 500_000
    assert {entry.key: entry.value for entry in model.metadata_props}["sample_rate"] == "22050"


def test_empty_filters_get_a_warning():
    with pytest.warns(GraftWarning, match="1 of the 128 mel filters are empty"):
        audio.fbank(num_mel_bins=128)


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ("fbank --num_mel_bin=3", "no option 'num_mel_bin'; did you mean 'num_mel_bins'"),
        ("fbank --num-ceps=3", "no option 'num-ceps'"),
        ("fbank --num-mel-bins=2", "--num-mel-bins must be a whole number from 3"),
        ("fbank --num-mel-bins=2.5", "needs a whole number"),
        ("fbank --low-freq=nan", "needs a number"),
        ("fbank --high-freq=9000", "no range within 0 to 8000 Hz"),
        ("fbank --frame-length=0.025", "the samples in --frame-length=0.025 ms must be"),
        ("fbank --frame-shift=0", "the samples in --frame-shift=0 ms must be"),
        ("fbank --sample-frequency=0", "--sample-frequency must be from 1"),
        ("fbank --window-type=hann", "did you mean 'hanning'"),
        ("fbank --preemphasis-coefficient=97", "from 0 to 1"),
        ("fbank --vtln-warp=0", "must be near 1"),
        ("fbank --round-to-power-of-two=f --sample-frequency=22050", "even number of samples"),
        ("mfcc --num-ceps=40", "with 23 mel bins, --num-ceps must be a whole number from 1 to 23"),
    ],
)
def test_bad_options_are_named(case, message):
    with pytest.raises(GraftError, match=message):
        build(case)


@pytest.mark.kaldi
@pytest.mark.parametrize("case", references.KALDI)
def test_longer_sound_against_kaldi_itself(case):
    sound = voice(5.003, seed=1)
    got, wanted = features(build(case), sound)[0], references.kaldi_features(case, sound)
    np.testing.assert_allclose(got, wanted, atol=2e-2, rtol=2e-3 if "log-fbank" in case else 0)
