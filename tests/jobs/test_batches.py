from pathlib import Path

import kaldiio
import numpy as np
import onnx
import pytest

import onnxgraft
from onnxgraft import GraftWarning, audio
from tests.audio.references import wav_bytes
from tests.audio.signals import voice
from tests.kaldi.cases import ALL, assert_close
from tests.support.oracle import run

SOUNDS = {f"u{seed}": voice(seconds, seed=seed) for seed, seconds in enumerate((0.3, 0.1, 0.001, 0.5, 0.2))}


@pytest.fixture(autouse=True)
def files(cli):
    for key, sound in SOUNDS.items():
        Path(f"{key}.wav").write_bytes(wav_bytes(sound, 16000))
    Path("wav.scp").write_text("".join(f"{key} {key}.wav\n" for key in SOUNDS))


@pytest.mark.parametrize("size", ["1", "3", "100"])
@pytest.mark.parametrize(("build", "options"), [(audio.fbank, {}), (audio.log_mel, {"center": False})])
def test_a_table_gives_the_same_in_batches_and_a_bad_entry_fails_alone(cli, build, options, size):
    onnx.save(build(**options, cmvn="utterance", lengths=True), "m.onnx")
    outcome = cli("run", "m.onnx", "scp:wav.scp", "-o", "ark:out.ark", "--batch", size)
    assert (outcome.status, outcome.out) == (1, "Wrote ark:out.ark: 4 of 5 entries.\n")
    assert outcome.err.startswith("error: u2: u2.wav: the sound is shorter")
    assert "warning" not in outcome.err
    results, alone = dict(kaldiio.load_ark("out.ark")), build(**options, cmvn="utterance")
    assert list(results) == ["u0", "u1", "u3", "u4"]
    for key, got in results.items():
        np.testing.assert_allclose(got, run(alone, {"waveform": SOUNDS[key][None]})[0][0], atol=2e-3, strict=True)


def test_a_batch_takes_its_ivectors(cli):
    case = next(case for case in ALL if case.ivector is not None)
    onnx.save(case.convert(lengths=True), "m.onnx")
    kaldiio.save_ark("feats.ark", {"long": np.tile(case.features, (2, 1)), "u": case.features})
    kaldiio.save_ark("ivectors.ark", {"long": -case.ivector, "u": case.ivector})
    assert (
        cli("run", "m.onnx", "ark:feats.ark", "--ivectors=ark:ivectors.ark", "--batch=2", "-o", "ark:o.ark").status == 0
    )
    assert_close(dict(kaldiio.load_ark("o.ark"))["u"], case.expected)


def test_batches_need_lengths(cli):
    onnx.save(audio.fbank(), "m.onnx")
    outcome = cli("run", "m.onnx", "scp:wav.scp", "-o", "ark:out.ark", "--batch", "2")
    assert (outcome.status, Path("out.ark").exists()) == (1, False)
    assert "--lengths" in outcome.err


def test_sound_files_feed_a_model_with_lengths(cli):
    onnx.save(audio.fbank(lengths=True), "m.onnx")
    assert cli("compare", "m.onnx", "m.onnx", "--feed", "u0.wav").status == 0


def test_sound_that_is_not_all_heard_gets_a_warning():
    with pytest.warns(GraftWarning, match="only the first 30 s"):
        onnxgraft.run(audio.whisper(), np.zeros(31 * 16000, np.float32))
