import kaldiio
import numpy as np
import pytest

from onnxgraft import GraftError, audio
from tests.audio.references import kaldi
from tests.audio.signals import voice
from tests.support.oracle import run, session
from tests.support.padding import padded

SOUND = voice(0.3)
MVN = """<Nnet>
<Splice> 6 6
[ 0 ]
<AddShift> 6 6
<LearnRateCoef> 0 [ -1 -2 -3 -4 -5 -6 ]
<Rescale> 6 6
<LearnRateCoef> 0 [ 1 2 3 4 5 6 ]
</Nnet>
"""


def features(model, sound=SOUND):
    return run(model, {"waveform": sound[None]})[0][0]


def test_each_utterance_gets_a_mean_of_0_and_a_variance_of_1():
    plain = features(audio.fbank())
    got = features(audio.fbank(cmvn="utterance", norm_vars=True))
    np.testing.assert_allclose(got, (plain - plain.mean(0)) / plain.std(0), atol=1e-4)


@pytest.mark.parametrize("text", [MVN, MVN.replace("\n", "\r\n\r\n")])
def test_funasr_stacks_frames_and_then_rescales(text, tmp_path):
    (tmp_path / "am.mvn").write_bytes(text.encode())
    plain = features(audio.mfcc(num_ceps=2))
    wide = np.pad(plain, [(1, 2), (0, 0)], "edge")
    stacked = np.stack([wide[start : start + 3].ravel() for start in range(0, len(plain), 2)])
    got = features(audio.mfcc(num_ceps=2, lfr_m=3, lfr_n=2, cmvn=tmp_path / "am.mvn"))
    np.testing.assert_allclose(got, (stacked - np.arange(1, 7)) * np.arange(1, 7), atol=1e-3, strict=False)
    with pytest.raises(GraftError, match="of 6 features, but the front end has 23"):
        audio.fbank(cmvn=tmp_path / "am.mvn")


def test_deltas_are_slopes():
    plain, got = features(audio.fbank()), features(audio.fbank(delta_order=1, delta_window=1))
    wide = np.pad(plain, [(1, 1), (0, 0)], "edge")
    np.testing.assert_allclose(got, np.hstack([plain, (wide[2:] - wide[:-2]) / 2]), atol=1e-4)


def test_the_options_of_log_mel():
    plain = features(audio.log_mel())
    np.testing.assert_allclose(features(audio.log_mel(top_db=30)), np.maximum(plain, plain.max() - 30), atol=1e-4)
    np.testing.assert_allclose(features(audio.log_mel(log_offset=1e-3)), np.log(10 ** (plain / 10) + 1e-3), atol=1e-3)
    emphasised = np.append(SOUND[:1], SOUND[1:] - 0.5 * SOUND[:-1])
    np.testing.assert_allclose(
        features(audio.log_mel(preemphasis=0.5)), features(audio.log_mel(), emphasised), atol=1e-3
    )


@pytest.mark.parametrize(
    ("build", "options", "time"),
    [
        (audio.fbank, {}, 0),
        (audio.fbank, {"snip_edges": False, "subtract_mean": True, "lfr_m": 7, "lfr_n": 6}, 0),
        (audio.mfcc, {"cmvn": "utterance", "norm_vars": True, "delta_order": 2}, 0),
        (audio.log_mel, {"top_db": 40, "preemphasis": 0.97}, 1),
        (audio.log_mel, {"pad_mode": "reflect", "cmvn": "utterance"}, 1),
        (audio.log_mel, {"pad_mode": "edge"}, 1),
        (audio.log_mel, {"center": False}, 1),
        (audio.whisper, {}, 1),
    ],
)
def test_a_padded_item_gets_what_it_gets_alone(build, options, time):
    sounds = [voice(seconds, seed=seed) for seed, seconds in enumerate((0.1, 0.73, 0.0401, 0.5))]
    batch, lengths = padded(sounds)
    together, rows = run(build(**options, lengths=True), {"waveform": batch, "lengths": lengths})
    alone = session(build(**options))
    for sound, got, count in zip(sounds, together, rows, strict=True):
        expected = alone({"waveform": sound[None]})[0][0]
        np.testing.assert_allclose(got.take(range(count), time), expected, atol=2e-3, strict=True)


@pytest.mark.kaldi
def test_statistics_and_deltas_are_kaldis(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    kaldiio.save_ark("plain.ark", {"u": features(audio.mfcc())})
    kaldiio.save_ark("other.ark", {"v": features(audio.mfcc(), voice(1, seed=1))})
    for line in (
        "compute-cmvn-stats ark:other.ark stats",
        "apply-cmvn --norm-vars=true stats ark:plain.ark ark:normal.ark",
        "add-deltas --delta-order=3 --delta-window=3 ark:normal.ark ark:out.ark",
    ):
        kaldi(*line.split())
    got = features(audio.mfcc(cmvn="stats", norm_vars=True, delta_order=3, delta_window=3))
    np.testing.assert_allclose(got, dict(kaldiio.load_ark("out.ark"))["u"], atol=1e-4, strict=True)
