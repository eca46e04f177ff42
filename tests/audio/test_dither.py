import numpy as np
import pytest

from onnxgraft import GraftError, audio
from tests.audio.signals import voice
from tests.support.oracle import run

# Frames that do not overlap have noise of their own, as in Kaldi.
OPTIONS = {"frame_shift": 25, "use_energy": True}


@pytest.mark.parametrize("options", [{}, {"use_power": False, "raw_energy": False, "num_mel_bins": 80}])
@pytest.mark.parametrize("dither", [1, 0.1])
def test_zeros_get_the_mean_features_of_the_noise(dither, options):
    noise = np.random.default_rng(1).normal(0, dither / 32768, (1, 800_000)).astype(np.float32)
    [wanted] = run(audio.fbank(**OPTIONS, **options), {"waveform": noise})
    [got] = run(audio.fbank(**OPTIONS, **options, dither=dither), {"waveform": 0 * noise[:, :400]})
    np.testing.assert_allclose(got[0, 0], wanted[0].mean(axis=0), atol=0.1)


def test_louder_sound_is_left_alone():
    sound = {"waveform": voice(0.5)[None]}
    np.testing.assert_array_equal(run(audio.mfcc(dither=1), sound), run(audio.mfcc(), sound))


def test_dither_is_not_negative():
    with pytest.raises(GraftError, match="--dither must be from 0"):
        audio.mfcc(dither=-1)
