from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import onnxgraft
from onnxgraft import GraftError, GraftWarning
from tests.support.exports import save_json, save_photos
from tests.support.oracle import parse

CONFIG = "preprocessor_config.json"
PIXELS = np.random.default_rng(0).integers(0, 256, (30, 40, 3), np.uint8)


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(PIXELS).save("a.png")


def given(kind="float[N,C,H,W]", path="a.png"):
    onnx.save(parse(f"({kind} x) => ({kind} y) {{ y = Identity(x) }}"), "model.onnx")
    return onnxgraft.run("model.onnx", path)["y"]


def resized(width, height, how):
    return np.asarray(Image.fromarray(PIXELS).resize((width, height), how))


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"size": 16, "image_mean": [0.5] * 3, "image_std": [0.25] * 3}, (resized(16, 16, 2) / 255 - 0.5) * 4),
        (
            {"image_processor_type": "ViTImageProcessorFast", "size": {"height": 8, "width": 12}},
            resized(12, 8, 2) / 127.5 - 1,
        ),
        (
            {"feature_extractor_type": "ConvNextFeatureExtractor", "size": 14, "resample": 3, "do_normalize": False},
            resized(21, 16, 3)[1:15, 3:17] / 255,
        ),
        (
            {"image_processor_type": "MobileViTImageProcessor", "size": 15, "crop_size": 10, "do_rescale": False},
            resized(20, 15, 2)[2:12, 5:15, ::-1],
        ),
        (
            {
                "image_processor_type": "DetrImageProcessor",
                "size": {"shortest_edge": 24, "longest_edge": 20},
                "do_normalize": False,
            },
            resized(20, 15, 2) / 255,
        ),
    ],
)
def test_a_picture_is_prepared_as_the_settings_say(settings, expected):
    save_json(CONFIG, **settings)
    np.testing.assert_allclose(given()[0].transpose(1, 2, 0), expected, atol=1e-5)
    np.testing.assert_allclose(given("float[N,H,W,3]")[0], expected, atol=1e-5)


def test_bytes_are_given_as_they_are():
    assert np.array_equal(given("uint8[1,H,W,3]")[0], PIXELS)
    assert np.array_equal(given("uint8[3,H,W]"), PIXELS.transpose(2, 0, 1))
    assert given("uint8[2,H,W,4]")[1, 0, 0].tolist() == [*PIXELS[0, 0], 255]
    with pytest.warns(GraftWarning, match="stretched"):
        assert given("uint8[1,8,8,1]").shape == (1, 8, 8, 1)


def test_a_picture_is_turned_as_its_exif_says():
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(PIXELS)).save("turned.PNG", "png", exif=exif)
    assert np.array_equal(given("uint8[1,H,W,3]", "turned.PNG")[0], PIXELS)


@pytest.mark.parametrize("mode", ["L", "LA", "P", "RGBA", "CMYK", "I;16", "F"])
def test_any_mode_gives_the_same_grey(mode):
    grey = PIXELS[..., 0]
    deep = {"I;16": grey.astype(np.uint16) * 257, "F": grey / np.float32(255)}
    (Image.fromarray(deep[mode]) if mode in deep else Image.fromarray(grey).convert(mode)).save("b.tiff")
    assert np.array_equal(given("uint8[1,H,W,3]", "b.tiff")[0], np.stack([grey] * 3, -1))


def test_labels_and_notes_in_a_folder_are_passed_over():
    save_photos("photos", 3)
    np.save("photos/labels.npy", np.arange(3))
    for name in ("labels.txt", ".DS_Store", "._0.png", "README.md"):
        Path("photos", name).write_text("cat")
    assert given("uint8[1,H,W,3]", "photos").shape == (3, 30, 40, 3)


def test_a_scale_is_not_guessed():
    with pytest.raises(GraftError, match=f"a.png: nothing says how to scale .*{CONFIG}.*onnxgraft record"):
        given()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"image_processor_type": "LevitImageProcessor"}, "LevitImageProcessor"),
        ({"image_processor_type": "ViTImageProcessor", "do_pad": True}, "do_pad"),
        ({"image_processor_type": "ViTImageProcessor", "size": {"longest_edge": 9}}, "size"),
        ({"image_processor_type": "ViTImageProcessor", "image_std": [1, 0, 1]}, "image_std"),
        ({"size": 9}, "image_mean"),
    ],
)
def test_a_setting_that_we_would_not_honour_is_named(settings, cause):
    save_json(CONFIG, **settings)
    with pytest.raises(GraftError, match=f"{CONFIG}: .*{cause}"):
        given()


@pytest.mark.parametrize("length", [0, 5, 200])
def test_a_damaged_picture_is_named(length):
    Path("cut.png").write_bytes(Path("a.png").read_bytes()[:length])
    with pytest.raises(GraftError, match=r"cut\.png: it cannot be read as a picture"):
        given("uint8[1,H,W,3]", "cut.png")
