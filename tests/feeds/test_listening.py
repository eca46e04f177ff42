from pathlib import Path

import kaldiio
import numpy as np
import onnx
import pytest
import soundfile

import onnxgraft
from onnxgraft import GraftError, GraftWarning
from onnxgraft.feeds.feed import feeds_for
from tests.audio.signals import voice
from tests.kaldi.vosk import folders
from tests.support.exports import save_json
from tests.support.oracle import parse, run

CONFIG, SOUND = "preprocessor_config.json", voice(0.5).astype(np.float32)


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    soundfile.write("a.wav", SOUND, 16000, "FLOAT")


def saved(text, **metadata):
    onnx.helper.set_model_props(model := parse(text), metadata)
    onnx.save(model, "model.onnx")
    return "model.onnx"


def features():
    return run(onnxgraft.audio.preprocessor(CONFIG), {"waveform": SOUND[None]})[0]


def test_a_model_of_features_hears_through_its_extractor():
    save_json(CONFIG, feature_extractor_type="Speech2TextFeatureExtractor", sampling_rate=16000, num_mel_bins=24)
    path = saved("""(float[N,24,T] x, int64[N,T] attention_mask) => (float[N,24,T] y, int64[N,T] m) {
        y = Identity(x)  m = Identity(attention_mask) }""")
    outputs = onnxgraft.run(path, "a.wav")
    np.testing.assert_allclose(outputs["y"], features().transpose(0, 2, 1), atol=1e-4)
    assert outputs["m"].tolist() == [[1] * features().shape[1]]


def test_a_waveform_is_normalised_only_by_an_extractor_of_waveforms():
    path = saved("(float[N,T] x) => (float[N,T] y) { y = Identity(x) }", sample_rate="16000")
    save_json(CONFIG, feature_extractor_type="WhisperFeatureExtractor", sampling_rate=16000, feature_size=80)
    assert np.array_equal(onnxgraft.run(path, "a.wav")["y"][0], SOUND)
    save_json(CONFIG, feature_extractor_type="Wav2Vec2FeatureExtractor", sampling_rate=16000, feature_size=1)
    assert feeds_for(onnxgraft.load(path), "a.wav")[0].inputs()["x"].std() == pytest.approx(1, abs=1e-3)


def test_without_an_extractor_the_way_out_is_named():
    path = saved("(float[N,80,T] x) => (float[N,80,T] y) { y = Identity(x) }")
    with pytest.raises(GraftError, match=f"a.wav: .*{CONFIG}"):
        feeds_for(onnxgraft.load(path), "a.wav")


def test_a_stream_gets_one_piece_after_another_with_its_state():
    text = """(float[1,300] x, float[N,1] state, int64 sr) => (float[1,1] y, float[N,1] new_state) {
        s = ReduceSumSquare(x)  y = Add(s, state)  new_state = Identity(y) }"""
    energies = np.square(np.pad(SOUND, (0, 100)).reshape(-1, 300)).sum(1).cumsum()
    outputs = onnxgraft.run(saved(text, sample_rate="16000"), "a.wav")
    assert list(outputs) == ["y"]
    np.testing.assert_allclose(outputs["y"][:, 0], energies, rtol=1e-4)


def test_a_stream_of_features_is_cut_along_time():
    save_json(CONFIG, feature_extractor_type="Speech2TextFeatureExtractor", sampling_rate=16000, num_mel_bins=24)
    text = """(float[1,8,24] x, float[1,8,24] cache) => (float[1,8,24] y, float[1,8,24] next_cache) {
        y = Identity(cache)  next_cache = Identity(x) }"""
    np.testing.assert_allclose(
        onnxgraft.run(saved(text), "a.wav")["y"].reshape(-1, 24)[8:], features()[0, :40], atol=1e-4
    )


def test_our_own_streaming_models_are_stepped_to_the_end():
    model = onnxgraft.Model.from_proto(onnxgraft.kaldi.convert(folders.CASES / "speech", streaming=True))
    soundfile.write("long.wav", np.tile(SOUND, 4), 16000)
    steps = feeds_for(model, "long.wav")[0].steps()
    assert len(steps) > 2
    assert [bool(step["final"][0]) for step in steps] == [False] * (len(steps) - 1) + [True]
    assert onnxgraft.compare(model, model, feed="long.wav", max_error=0.01)


def test_sound_in_a_table_is_heard_as_a_file_is(cli):
    save_json(CONFIG, feature_extractor_type="Wav2Vec2FeatureExtractor", sampling_rate=16000)
    path = saved("(float[N,T] x) => (float[N,T] y) { y = Identity(x) }")
    Path("wav.scp").write_text("a a.wav")
    assert cli("run", path, "wav.scp", "-o", "out.ark").status == 0
    assert np.array_equal(dict(kaldiio.load_ark("out.ark"))["a"], onnxgraft.run(path, "a.wav")["y"][0])


WHISPER = {"feature_extractor_type": "WhisperFeatureExtractor", "feature_size": 80}
BARE = "(float[N,1,T] x) => (float[N,1,T] y) { y = Neg(x) }"


def with_a_state(sizes):
    return f"(float[{sizes}] x, float[1,4] h) => (float[{sizes}] y, float[1,4] new_h) {{ y = Neg(x)  new_h = Neg(h) }}"


@pytest.mark.parametrize(
    ("text", "settings"), [(BARE, {}), (with_a_state("1,512"), {}), (with_a_state("1,80,3000"), WHISPER)]
)
def test_an_empty_sound_is_refused(text, settings):
    save_json(CONFIG, sampling_rate=16000, **settings)
    soundfile.write("empty.wav", np.zeros(0), 16000)
    model = onnxgraft.load(saved(text))
    assert onnxgraft.compare(model, model, feed="a.wav")
    with pytest.raises(GraftError, match=r"empty\.wav: the sound is empty"):
        onnxgraft.compare(model, model, feed="empty.wav")
    with pytest.raises(GraftError, match=r"empty\.wav: the sound is empty"):
        onnxgraft.run(model, "empty.wav")


@pytest.mark.parametrize(
    ("text", "settings"), [(BARE, {}), ("(float[1,80,3000] x) => (float[1,80,3000] y) { y = Neg(x) }", WHISPER)]
)
def test_a_file_far_beyond_one_gets_one_warning(text, settings):
    save_json(CONFIG, sampling_rate=16000, **settings)
    soundfile.write("loud.wav", np.tile(SOUND, 20) * 32768, 16000, "FLOAT")
    with pytest.warns(GraftWarning, match="divide 16-bit samples") as caught:
        onnxgraft.run(saved(text), "loud.wav")
    assert len(caught) == 1
