import numpy as np
import pytest
import soundfile

import onnxgraft
from onnxgraft import GraftError, GraftWarning
from onnxgraft.feeds.feed import feeds_for
from tests.support.oracle import parse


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
    for other in ("._a.npz", "notes.txt"):
        (tmp_path / other).write_text("")
    with pytest.warns(GraftWarning, match="16000 Hz"):
        feeds = feeds_for(model(), tmp_path)
    assert [item.inputs()["x"].shape for item in feeds] == [(1, 3), (1, 1600)]


def test_messages_name_the_file_and_the_input(tmp_path):
    image = model("float[N,3,8,8] x")
    with pytest.raises(GraftError, match=r"no \.npz files"):
        feeds_for(image, [tmp_path])
    np.savez(tmp_path / "a.npz", x=np.ones((1, 3, 8, 9)))
    soundfile.write(tmp_path / "b.wav", np.zeros(800), 8000)
    arrays, sound = feeds_for(image, [tmp_path])
    with pytest.raises(GraftError, match=r"a\.npz: the input 'x' is"):
        arrays.inputs()
    with pytest.raises(GraftError, match=r"b\.wav: this is sound, but the model takes 'x'"):
        sound.inputs()
