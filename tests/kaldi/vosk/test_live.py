import itertools
import json
from pathlib import Path

import kaldiio
import numpy as np
import onnx
import pytest

from onnxgraft import GraftError, kaldi
from tests.audio.references import wav_bytes
from tests.kaldi.vosk.folders import CASES, RATE, SOUNDS, VARIANTS
from tests.support.oracle import run, session


def description(model):
    return json.loads(next(entry.value for entry in model.metadata_props if entry.key == "onnxgraft.streaming"))


def calls(model, sounds, sizes):
    """Drives the model by its metadata alone. Gives the samples sent so far, and the outputs of each call."""
    about, compute, sent = description(model), session(model), 0
    state = {
        pair["input"]: np.full(
            [len(sounds) if n == "batch" else n for n in pair["shape"]], pair["initial"], pair["type"]
        )
        for pair in about["state"]
    }
    for size in itertools.cycle(sizes):
        piece, final = sounds[:, sent : sent + size], sent >= sounds.shape[1]
        results = compute({"waveform": piece, "final": np.array([final]), **state})
        results = dict(zip((value.name for value in model.graph.output), results, strict=True))
        assert all(results[pair["output"]].shape == state[pair["input"]].shape for pair in about["state"])
        state, sent = {pair["input"]: results[pair["output"]] for pair in about["state"]}, sent + piece.shape[1]
        yield sent, results
        if final:
            return


@pytest.mark.parametrize("variant", [name for name in VARIANTS if name != "no_ivector"])
@pytest.mark.parametrize(
    ("key", "sizes"), [("long", [4080]), ("long", [0, 33333, 1, 900]), ("short", [0, 57, 1, 130]), ("tiny", [100])]
)
def test_the_ivector_is_kaldis_at_every_call(variant, key, sizes, converted, expected):
    model, sound, online = converted(variant, streaming=True), SOUNDS[key], expected[f"{variant} {key} ivectors"]
    lead, right = {"plain": (0, 1), "normalised": (0, 3), "centred_fbank": (60, 1)}[variant]
    *steps, (_, last) = calls(model, np.stack([sound[::-1] * 2, sound]), sizes)
    for sent, results in steps:
        ready = (sent + lead - 120) // 80 - right
        wanted = online[(ready - 1) // 10] if ready > 0 else np.zeros(8)
        np.testing.assert_allclose(results["next.ivector"][1], wanted, atol=2e-3)
    np.testing.assert_allclose(last["next.ivector"][1], online[-1], atol=2e-3)
    rows = sum(results["output"].shape[1] for _, results in steps) + last["output"].shape[1]
    assert rows == len(expected[f"{variant} {key} scores"])


@pytest.mark.parametrize("variant", ["plain", "normalised", "centred_fbank"])
def test_the_network_gets_kaldis_features_and_the_current_ivector(variant, converted, expected):
    network = kaldi.Stream(
        kaldi.convert(CASES / "speech/am/final.mdl", frame_subsampling_factor=3, streaming=True, frames_per_chunk=3)
    )
    features, got, wanted, given = expected[f"{variant} short features"], [], [], 0
    # Each call but the last completes a multiple of three frames, so both models compute the same rows at once.
    first = 80 * 12 + (60 if variant == "centred_fbank" else 120)
    model, sound = converted(variant, streaming=True), SOUNDS["short"][None]
    for sent, results in calls(model, sound, [first] + [80 * 9] * 99):
        ready = min((sent - first) // 80 + 12, len(features))
        got.append(results["output"][0])
        wanted.append(network.accept(features[given:ready], results["next.ivector"][0]))
        given = ready
    wanted += [network.accept(features[given:]), network.finish()]
    np.testing.assert_allclose(np.concatenate(got), np.concatenate(wanted), atol=2e-3, strict=True)


@pytest.mark.parametrize(
    "extra", ["", "--snip-edges=false", "--snip-edges=false\n--frame-shift=40", "--frame-shift=40"]
)
@pytest.mark.parametrize("normalised", [False, True])
def test_without_an_ivector_the_scores_are_those_of_the_whole_utterance(folder, extra, normalised):
    (folder / "no_ivector.mdl").replace(folder / "am/final.mdl")
    if normalised:
        (folder / "ivector/global_cmvn.stats").replace(folder / "am/global_cmvn.stats")
    (folder / "conf/mfcc.conf").write_text((folder / "conf/mfcc.conf").read_text() + extra)
    whole, live = session(kaldi.convert(folder)), kaldi.convert(folder, streaming=True)
    onnx.checker.check_model(live, full_check=True)
    for size, sizes in {201: [0, 1, 99], 1041: [0, 7, 150], 1199: [2000], 60000: [9000, 13]}.items():
        sound = SOUNDS["long"][None, :size]
        got = np.concatenate([results["output"] for _, results in calls(live, sound, sizes)], axis=1)
        np.testing.assert_allclose(got, whole({"waveform": sound})[0], atol=1e-4, strict=True)


@pytest.mark.parametrize("variant", ["plain", "centred_fbank"])
def test_the_chunk_and_the_delay_are_in_samples(variant, converted):
    model = converted(variant, streaming=True)
    about, sound = description(model), SOUNDS["short"][None]
    assert about["chunk_size"] == 51 * 80
    rows = [next(calls(model, sound, [about["delay"] + more]))[1]["output"].shape[1] for more in (0, 1)]
    assert rows == [0, 1]


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_stream_without_a_frame_gives_no_scores(variant, converted):
    stream = kaldi.Stream(converted(variant, streaming=True))
    for size in (0, 39):
        stream.reset()
        assert stream.accept(SOUNDS["long"][:size]).shape == stream.finish().shape == (0, 6)


def test_the_utterances_mean_cannot_stream(folder):
    (folder / "conf/mfcc.conf").write_text("--num-ceps=10\n--subtract-mean")
    with pytest.raises(GraftError, match="--subtract-mean cannot stream"):
        kaldi.convert(folder, streaming=True)


def test_run_drives_a_streaming_folder(cli, converted, monkeypatch):
    monkeypatch.setattr("onnxgraft.jobs.running.streaming._BLOCK_BYTES", 1000)
    onnx.save(converted("plain", streaming=True), "live.onnx")
    stream = kaldi.Stream("live.onnx")
    wanted = np.concatenate([stream.accept(SOUNDS["long"]), stream.finish()])
    for name, sound in {"long": SOUNDS["long"], "click": SOUNDS["long"][:199]}.items():
        Path(f"{name}.wav").write_bytes(wav_bytes(sound, RATE))
    assert cli("run", "live.onnx", "long.wav", "-o", "out.npy").out == "Wrote out.npy: float32[376, 6].\n"
    np.testing.assert_array_equal(np.load("out.npy"), wanted, strict=True)
    Path("wav.scp").write_text("a long.wav\nb click.wav\nc long.wav")
    assert (
        "b: click.wav: the sound is shorter than one frame" in cli("run", "live.onnx", "wav.scp", "-o", "ark,t:t").err
    )
    assert [(key, np.array_equal(x, wanted)) for key, x in kaldiio.load_ark("t")] == [("a", True), ("c", True)]


def test_run_gives_a_streaming_network_the_same_inputs_and_outputs_as_a_whole_one(cli, expected):
    network = CASES / "speech/am/final.mdl"
    whole = kaldi.convert(network, frame_subsampling_factor=3)
    onnx.save(kaldi.convert(network, frame_subsampling_factor=3, streaming=True), "live.onnx")
    features, ivectors = expected["plain short features"], expected["plain short ivectors"][-2:]
    feed = {"input": np.stack([features[::-1], features]), "ivector": ivectors}
    [wanted] = run(whole, feed)
    np.savez("in.npz", **feed)
    assert cli("run", "live.onnx", "in.npz", "-o", "out.npz").status == 0
    assert list(np.load("out.npz")) == ["output"]
    np.testing.assert_allclose(np.load("out.npz")["output"], wanted, atol=1e-4, strict=True)
    kaldiio.save_ark("feats.ark", {"u": features})
    kaldiio.save_ark("iv.ark", {"u": ivectors[1]})
    assert cli("run", "live.onnx", "feats.ark", "--ivectors", "iv.ark", "-o", "out.ark").status == 0
    np.testing.assert_allclose(dict(kaldiio.load_ark("out.ark"))["u"], wanted[1], atol=1e-4, strict=True)
    np.savez("in.npz", input=feed["input"])
    assert "lacks the input 'ivector'" in cli("run", "live.onnx", "in.npz", "-o", "out.npz").err
