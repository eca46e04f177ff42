import re
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest
import soundfile

import onnxgraft
from onnxgraft import GraftError, GraftWarning
from onnxgraft.feeds.feed import Feed, feeds_for, sampled_feeds, spread
from tests.precision.models import perceptron
from tests.support.oracle import noise, parse


def model(signature="float[N,T] x"):
    return onnxgraft.Model.from_proto(parse(f"({signature}) => (float y) {{ y = Relu(x) }}"))


def test_a_generator_can_be_gone_through_twice():
    feeds = feeds_for(model(), ({"x": np.full((1, 2), n)} for n in range(3)))
    assert [[feed.inputs()["x"][0, 0] for feed in feeds] for _ in range(2)] == [[0, 1, 2]] * 2


@pytest.mark.parametrize(
    ("feed", "cause"), [([], "empty"), ("x.npz", "no such file"), ([np.ones(2)], "feed 1 is ndarray")]
)
def test_what_is_no_feed_is_refused(feed, cause):
    with pytest.raises(GraftError, match=cause):
        feeds_for(model(), feed)


def test_a_folder_gives_its_arrays_and_sound_in_order(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.ones((1, 3)))
    soundfile.write(tmp_path / "b.WAV", np.zeros(800), 8000)
    for other in ("._a.npz", "notes.txt", "recording.json"):
        (tmp_path / other).write_text("")
    with pytest.warns(GraftWarning, match="16000 Hz"):
        feeds = feeds_for(model(), tmp_path)
    assert [item.inputs()["x"].shape for item in feeds] == [(1, 3), (1, 1600)]


@pytest.mark.filterwarnings("ignore:the model does not record")
@pytest.mark.parametrize("shape", ["T", "N,T", "N,1,T"])
def test_sound_to_fit_a_model_to_is_not_resampled_to_a_guess(tmp_path, shape):
    def heard(name):
        [feed] = sampled_feeds(onnxgraft.load(tmp_path / "m.onnx"), tmp_path / name, 8).feeds
        return feed.inputs()["x"].ravel()

    model(f"float[{shape}] x").save(tmp_path / "m.onnx")
    for rate in (16000, 48000):
        soundfile.write(tmp_path / f"{rate}.wav", np.full(rate, 0.25), rate)
    assert heard("16000.wav").tolist() == [0.25] * 16000
    with pytest.raises(GraftError, match=r"48000\.wav: it has 48000 Hz") as caught:
        heard("48000.wav")
    advice = re.search("{.*}", str(caught.value))[0]
    (tmp_path / "preprocessor_config.json").write_text(advice.replace("RATE", "48000"))
    assert heard("48000.wav").tolist() == [0.25] * 48000
    assert len(heard("16000.wav")) == 48000
    assert onnxgraft.run(onnxgraft.load(tmp_path / "m.onnx"), tmp_path / "16000.wav")["y"].size == 48000
    (tmp_path / "preprocessor_config.json").write_text('{"sampling_rate": 48000, "_comment": ""}')
    with pytest.raises(GraftError, match="To give only a rate, leave out all else"):
        heard("48000.wav")


@pytest.mark.parametrize("rate", ['"48k"', "true", "48"])
def test_the_rate_beside_a_model_counts_only_for_sound_of_no_known_rate(tmp_path, rate):
    def size_of(feed, **metadata):
        (described := model()).metadata.update(metadata)
        described.save(tmp_path / "m.onnx")
        return feeds_for(onnxgraft.load(tmp_path / "m.onnx"), feed)[0].inputs()["x"].size

    soundfile.write(tmp_path / "a.wav", np.zeros(16000), 16000)
    (tmp_path / "preprocessor_config.json").write_text(f'{{"sampling_rate": {rate}}}')
    assert size_of(tmp_path / "a.wav", sample_rate="8000") == 8000
    assert size_of({"x": np.ones((1, 4), int)}) == 4
    assert onnxgraft.run(onnxgraft.load(tmp_path / "m.onnx"), {"x": np.ones((1, 4), int)})["y"].size == 4
    with pytest.raises(GraftError, match=r"config\.json: sampling_rate must be a whole number"):
        size_of(tmp_path / "a.wav")


def test_messages_name_the_file_and_the_input(tmp_path):
    image = model("float[N,3,8,8] x")
    with pytest.raises(GraftError, match=r"no \.npz files"):
        feeds_for(image, [tmp_path])
    np.savez(tmp_path / "a.npz", x=np.ones((1, 3, 8, 9)))
    soundfile.write(tmp_path / "b.wav", np.zeros(800), 8000)
    [arrays] = feeds_for(image, [tmp_path])
    with pytest.raises(GraftError, match=r"a\.npz: the input 'x' is"):
        arrays.inputs()
    with pytest.raises(GraftError, match=r"b\.wav: this is sound, but the model takes 'x'"):
        feeds_for(image, tmp_path / "b.wav")


@pytest.mark.parametrize(
    ("dtype", "fits", "beyond"),
    [
        ("int8", np.uint8(127), np.uint8(200)),
        ("int32", np.int64(-(2**31)), np.int64(2**31)),
        ("int64", np.uint64(5), np.uint64(2**63)),
        ("float16", np.float32(-np.inf), np.float32(7e4)),
        ("float16", np.int64(2049), np.int64(70000)),
        ("float", np.float64(1e-60), np.float64(1e60)),
    ],
)
def test_a_feed_neither_wraps_round_nor_overflows(dtype, fits, beyond):
    good, bad = feeds_for(model(f"{dtype} x"), [{"x": fits}, {"x": beyond}])
    assert float(good.inputs()["x"]) == pytest.approx(float(fits), rel=1e-3)
    with pytest.raises(GraftError, match=f"feed 2: the input 'x' is {dtype}, which cannot hold"):
        bad.inputs()


def test_a_damaged_header_in_an_archive_is_called_so(tmp_path):
    np.save(tmp_path / "x.npy", np.zeros(3))
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr("x.npy", (tmp_path / "x.npy").read_bytes().replace(b"(3,)", b"(3,("))
    with pytest.raises(GraftError, match=r"a\.npz: .*damaged"):
        feeds_for(model(), tmp_path / "a.npz")[0].inputs()


def test_objects_and_cut_files_are_called_so(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.zeros(3, object))
    np.save(tmp_path / "b.npy", np.zeros(3, object))
    (tmp_path / "c.npz").write_bytes((tmp_path / "a.npz").read_bytes()[:100])
    for name, cause in (("a.npz", "Python objects"), ("b.npy", "Python objects"), ("c.npz", "cut short")):
        with pytest.raises(GraftError, match=f"{name}: .*{cause}"):
            feeds_for(model(), tmp_path / name)[0].inputs()


def test_samples_are_spread_over_all_and_over_alternating_kinds():
    feeds, total = spread((Feed(str(number), list, number == 4321) for number in range(5000)), 32)
    chosen = [int(feed.label) for feed in feeds]
    assert (len(chosen), total, chosen == sorted(chosen), 4321 in chosen) == (32, 5000, True, True)
    assert np.diff([0, *chosen, 5000]).max() < 2 * 5000 / 32
    assert 10 <= sum(number % 2 for number in chosen) <= 22


def test_ten_times_the_samples_take_no_more_memory():
    source, peaks = perceptron(), []
    for count in (40, 400):
        tracemalloc.start()
        onnxgraft.quantize(source, feed=({"x": noise(str(n), (1, 16, 256), np.float32)} for n in range(count)))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]


def test_samples_may_lie_in_folders_within(tmp_path):
    for name in ("cats/a.npy", "dogs/b.npy", ".ipynb_checkpoints/c.npy"):
        (tmp_path / name).parent.mkdir()
        np.save(tmp_path / name, np.ones(3))
    (tmp_path / "README.txt").write_text("Two classes.")
    assert [Path(feed.label).name for feed in feeds_for(model(), tmp_path)] == ["a.npy", "b.npy"]
