import shutil
import struct
from pathlib import Path

import kaldiio
import numpy as np
import pytest

from onnxgraft import kaldi
from onnxgraft.runtime.stream import OpenStream
from tests.kaldi.vosk.folders import CASES, MFCC, RATE, SOUNDS, SPEAKERS, speaker_results, speech_results
from tests.support.oracle import run, session
from tests.support.padding import padded

SOUND, ZEROS = SOUNDS["long"][: 3 * RATE], np.zeros(6 * RATE, np.float32)
HISS = np.random.default_rng(0).normal(0, 30 / 32768, 6 * RATE).astype(np.float32)


def moved(model, before, after):
    """How far the scores of a clip move when other sound surrounds it."""
    scores = session(model)
    alone, among = (scores({"waveform": x[None]})[0][0] for x in (SOUND, np.r_[before, SOUND, after]))
    return np.abs(among[len(before) // 240 :][: len(alone)] - alone)[5:-5].mean()


@pytest.mark.parametrize(("before", "after"), [(ZEROS, ZEROS[:0]), (ZEROS[:0], ZEROS)])
def test_zeros_stay_out_of_the_utterances_ivector(converted, folder, before, after):
    (folder / "conf/mfcc.conf").write_text(f"{MFCC}--dither=0")
    assert moved(converted("plain"), before, after) < 0.05 * moved(kaldi.convert(folder), before, after)


def test_zeros_stay_out_of_a_streams_ivector(converted):
    stream = OpenStream(converted("plain", streaming=True))
    stream.accept(ZEROS)
    assert not stream.state["state.ivector"].any()


def ivector_judged(model, weights, lag):
    """The weights are for the rows of scores, and each call is told of those that end `lag` rows before its end."""
    stream = OpenStream(model)
    for number, chunk in enumerate(SOUNDS["long"][: 6 * 4080].reshape(6, -1), 1):
        judged, size = max(17 * number - lag, 0), stream.state["state.speech"].shape[1]
        stream.state["state.speech"] = np.r_[np.ones(size), weights[:judged]][None, -size:].astype(np.float32)
        stream.state["state.judged"] = np.array([judged])
        stream.accept(chunk)
    return stream.state


def test_a_late_judgement_counts_as_an_early_one(converted):
    model, weights = converted("plain", streaming=True), np.ones(102)
    unjudged = ivector_judged(model, weights, 18)
    weights[20:50] = 0.001
    early, late = (ivector_judged(model, weights, lag) for lag in (18, 45))
    assert early["state.heard"].item() == pytest.approx(unjudged["state.heard"].item() - 90 * 0.999)
    np.testing.assert_allclose(late["state.ivector"], early["state.ivector"], atol=1e-3)
    assert np.abs(unjudged["state.ivector"] - early["state.ivector"]).max() > 1e-2


@pytest.mark.kaldi
def test_weighted_ivectors_are_kaldis(cli, converted):
    weights = np.ones(102, np.float32)
    weights[20:50] = 0
    kaldiio.save_ark("weights", {"u": weights.repeat(3)[:304]})
    flags = ["--frame-weights-rspecifier=ark:weights"]
    theirs = speech_results(CASES / "speech", {"u": SOUNDS["long"][: 6 * 4080]}, ivector_flags=flags)["u ivectors"]
    ours = ivector_judged(converted("plain", streaming=True), weights, 30)["state.ivector"]
    np.testing.assert_allclose(ours[0], theirs[-1], atol=2e-3)


@pytest.fixture(scope="module")
def speaker():
    vector = session(kaldi.convert(CASES / "speaker"))
    return lambda sound: vector({"waveform": sound[None]})[0][0]


@pytest.mark.parametrize("silence", [ZEROS, HISS], ids=["zeros", "hiss"])
@pytest.mark.parametrize("place", [0, RATE, 3 * RATE])
def test_silence_leaves_a_speakers_vector_alone(speaker, silence, place):
    assert speaker(np.r_[SOUND[:place], silence, SOUND[place:]]) @ speaker(SOUND) / 5 > 0.998


def test_a_loud_beep_does_not_silence_faint_speech(speaker):
    times = np.arange(3 * RATE, dtype=np.float32) / RATE
    beep, syllables = 0.5 * np.sin(6000 * times[:RATE]), 0.01 * np.abs(np.sin(9 * times))
    a, b = (speaker(np.r_[beep, syllables * sound[: 3 * RATE]]) for sound in (SOUND, SPEAKERS["long"]))
    assert np.abs(a - b).max() > 0.02


def test_nothing_but_silence_gives_a_vector(speaker):
    assert np.sum(speaker(ZEROS) ** 2) == pytest.approx(5, rel=1e-4)


@pytest.fixture
def short_sighted(cli):
    """A speaker model that pools 200 frames."""
    network = shutil.copytree(CASES / "speaker", Path("speaker")) / "final.ext.raw"
    old, new = (b"<RightContext> " + struct.pack("<bi", 4, frames) for frames in (10000, 199))
    assert old in network.read_bytes()
    network.write_bytes(network.read_bytes().replace(old, new))
    return network.parent


def test_a_speaker_is_heard_to_the_end_in_any_batch(short_sighted):
    sounds = [SOUNDS["long"], np.r_[SOUNDS["long"][: 6 * RATE], SPEAKERS["long"]], np.r_[HISS, SOUND]]
    vector, (batch, lengths) = session(kaldi.convert(short_sighted)), padded(sounds)
    alone = np.concatenate([vector({"waveform": sound[None]})[0] for sound in sounds])
    assert np.abs(alone[0] - alone[1]).max() > 0.01
    together, _ = run(kaldi.convert(short_sighted, lengths=True), {"waveform": batch, "lengths": lengths})
    np.testing.assert_allclose(together, alone, atol=1e-4)


@pytest.mark.kaldi
def test_chunks_are_averaged_as_in_kaldi(short_sighted):
    vector = session(kaldi.convert(short_sighted))
    for key, theirs in speaker_results(short_sighted, SOUNDS | SPEAKERS, chunk_size=200).items():
        np.testing.assert_allclose(vector({"waveform": (SOUNDS | SPEAKERS)[key][None]})[0][0], theirs, atol=1e-3)
