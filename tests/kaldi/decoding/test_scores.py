"""What `transcribe` and `Recognizer` make of a folder or a converted file, without being told."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
import soundfile

import onnxgraft
from onnxgraft import GraftError, kaldi
from onnxgraft.feeds.resampling import KaldiResampler
from onnxgraft.kaldi.decoding.setup import Request, set_up
from tests.audio.signals import voice
from tests.kaldi.decoding.graphs import SCORES
from tests.kaldi.vosk import folders
from tests.support.oracle import CASES

PRIORS = np.float32([0.9, 0.05, 0.02, 0.01, 0.0199, 0.0001])
SOUND = folders.SOUNDS["long"][: 2 * folders.RATE]


def give_priors(path):
    empty, data = b"<Priors> FV \4\0\0\0\0", Path(path).read_bytes()
    assert empty in data
    Path(path).write_bytes(data.replace(empty, b"<Priors> FV \4\6\0\0\0" + PRIORS.tobytes()))


@pytest.fixture
def folder():
    shutil.copytree("whole", folders.write_variant("plain", Path("model")) / "graph")
    Path("model/conf/model.conf").write_text("--frame-subsampling-factor=3\n--beam=30\n--acoustic-scale=1")
    soundfile.write("a.wav", SOUND, folders.RATE)
    return Path("model")


def test_a_folders_priors_are_subtracted_unless_that_is_declined(cli, folder):
    give_priors(folder / "am/final.mdl")
    cli("kaldi", folder, "-o", "with.onnx"), cli("kaldi", folder, "-o", "without.onnx", "--use-priors=false")
    less, plain = (onnxgraft.run(name, SOUND)["output"] for name in ("with.onnx", "without.onnx"))
    np.testing.assert_allclose(less, plain - np.log(PRIORS), atol=1e-4)


def test_the_priors_of_the_mdl_are_subtracted_once(transcribe):
    np.save("a.npy", SCORES["u0"]), np.save("less.npy", SCORES["u0"] - np.log(PRIORS))
    plain, wanted = (transcribe("whole", name).out for name in ("a.npy", "less.npy"))
    give_priors("final.mdl")
    assert transcribe("whole", "a.npy").out == wanted != plain
    # Format 1 does not say what its scores are. Its manual asked for log-likelihoods.
    assert transcribe("whole", "a.npy", model=CASES / "released/scores_1.onnx").out == plain
    assert transcribe("whole", "a.npy", model=CASES / "released/scores_2.onnx").out == wanted


def test_probabilities_are_not_taken_for_logarithms(cli, transcribe):
    np.save("a.npy", SCORES["u0"])
    Path("softmax.nnet").write_text("<Nnet>\n<Softmax> 6 6\n</Nnet>\n")
    cli("kaldi", "softmax.nnet", "-o", "softmax.onnx")
    assert transcribe("whole", "a.npy", model="softmax.onnx").out == transcribe("whole", "a.npy").out


@pytest.mark.parametrize(
    ("case", "options", "scores"),
    [
        ("nnet2_pnorm_multisplice/model.mdl", {}, "probabilities"),
        ("nnet2_pnorm_multisplice/model.mdl", {"divide_by_priors": True}, "likelihoods"),
        ("nnet3_tdnn_priors/model.mdl", {}, "log_probabilities"),
        ("nnet3_tdnn_priors/model.mdl", {"use_priors": True}, "log_likelihoods"),
    ],
)
def test_a_file_says_what_its_scores_are(case, options, scores):
    model = onnxgraft.Model.from_proto(kaldi.convert(CASES / "kaldi" / case, **options))
    assert json.loads(model.metadata["onnxgraft.kaldi"])["scores"] == scores


def test_unfit_scores_are_refused_before_a_graph_is_joined(cli, transcribe):
    Path("softmax.nnet").write_text("<Nnet>\n<Softmax> 6 6\n</Nnet>\n")
    Path("counts").write_text("[ 1 1 1 1 1 1 ]")
    cli("kaldi", "softmax.nnet", "-o", "mixed.onnx", "--class-frame-counts=counts")
    assert "neither probabilities nor" in transcribe("halves", "ark:scores.ark", model="mixed.onnx").err
    assert not Path("cache").exists()


def test_speech_stays_speech_after_short_utterances():
    _, decoder = set_up(Path("live.onnx"), Request(Path("whole"), Path("final.mdl"), beam=30, acoustic_scale=1))
    decoder.accept(SCORES["u0"]), decoder.finish()
    before = decoder.silence(decoder.frames)
    decoder.accept(SCORES["u0"][:3]), decoder.finish()
    assert not before.all()
    np.testing.assert_array_equal(decoder.silence(decoder.frames)[: len(before)], before)


def test_a_converted_folder_keeps_its_frame_shift(folder):
    (folder / "conf/mfcc.conf").write_text(f"{folders.MFCC}--frame-shift=20")
    onnx.save(kaldi.convert(folder, streaming=True), "live.onnx")
    live = kaldi.Recognizer("live.onnx", graph="whole", transitions="final.mdl", beam=30)
    assert (live.accept(SOUND) + live.finish())[-1].words[-1].end == pytest.approx(2, abs=0.3)


def test_without_model_conf_only_a_chain_model_has_defaults(cli, folder):
    (folder / "conf/model.conf").unlink()
    assert cli("transcribe", folder, "a.wav").status == 0
    give_priors(folder / "am/final.mdl")
    assert "write it, with --acoustic-scale" in cli("transcribe", folder, "a.wav").err


def test_speech_on_the_right_is_heard(cli, folder):
    soundfile.write("right.wav", np.stack([0 * SOUND, 2 * SOUND], axis=1), folders.RATE)
    right, mono = (cli("transcribe", folder, name) for name in ("right.wav", "a.wav"))
    assert mono.out.strip()
    assert right.out == mono.out


def test_a_recognizer_resamples_and_keeps_silence_out_whatever_the_pieces(folder):
    (folder / "conf/model.conf").write_text("--frame-subsampling-factor=3\n--endpoint.silence-phones=1:2:3:4:5:6")
    sound, own, fast = voice(2, 44100), kaldi.Recognizer(folder), kaldi.Recognizer(folder, sample_rate=44100)
    assert (own.sample_rate, fast.sample_rate) == (8000, 44100)
    wanted = own.accept(KaldiResampler(44100, 8000).resample_chunk(sound, last=True)) + own.finish()
    assert wanted
    assert [found for piece in np.array_split(sound, 23) for found in fast.accept(piece)] + fast.finish() == wanted
    # All phones are silence here.
    assert vars(fast)["_stream"].state["state.heard"].item() == pytest.approx(0.191, abs=1e-3)
    fast.reset()
    with pytest.raises(GraftError, match="divide 16-bit integers"):
        fast.accept(np.ones(9, np.int16))
    with pytest.raises(GraftError, match="`sample_rate` must be"):
        kaldi.Recognizer(folder, sample_rate=16)
