"""Our tokens and pixels are those of transformers, which these tests need, with the hub."""

import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import onnxgraft
from tests.support.oracle import parse

pytestmark = pytest.mark.download
TEXTS = ["Hello, World!", "Ünïcödé, 漢字 and  two spaces: 3.14 <b>tags</b>", "A long one. " * 400 + "End"]
SIZES = [(640, 427), (301, 500), (97, 64), (224, 224), (2000, 300)]
PROCESSORS = "ViT Siglip Blip Segformer DeiT Beit ConvNext Bit CLIP MobileNetV2 MobileViT Detr RTDetr".split()


@pytest.fixture(autouse=True)
def transformers(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return pytest.importorskip("transformers")


def identity(kind, name):
    onnx.save(parse(f"({kind} {name}) => ({kind} y) {{ y = Identity({name}) }}"), "model.onnx")
    return "model.onnx"


def download(repository, *names):
    for name in names:
        shutil.copyfile(pytest.importorskip("huggingface_hub").hf_hub_download(repository, name), name)


@pytest.mark.filterwarnings("ignore:.*tokens at most")
@pytest.mark.parametrize(
    "repository",
    [
        "sentence-transformers/all-MiniLM-L6-v2",
        "google-t5/t5-small",
        "google/flan-t5-small",
        "FacebookAI/roberta-base",
        "distilbert/distilgpt2",
    ],
)
def test_tokens(transformers, repository):
    download(repository, "tokenizer.json", "tokenizer_config.json", "config.json")
    theirs = transformers.AutoTokenizer.from_pretrained(repository)
    for text in TEXTS:
        Path("a.txt").write_text(text, "utf-8")
        ours = onnxgraft.run(identity("int64[N,T]", "input_ids"), "a.txt")["y"]
        assert (
            ours[0].tolist()
            == theirs(text, truncation=True, max_length=min(theirs.model_max_length, 1024))["input_ids"]
        )


def assert_same_pixels(theirs):
    for size in SIZES:
        noise = np.random.default_rng(0).integers(0, 256, (size[1], size[0], 3), np.uint8)
        (picture := Image.fromarray(noise)).save("a.png")
        ours = onnxgraft.run(identity("float[N,C,H,W]", "pixel_values"), "a.png")["y"]
        np.testing.assert_allclose(ours, theirs(picture, return_tensors="np")["pixel_values"], atol=1e-6)


@pytest.mark.parametrize(
    "repository",
    ["google/vit-base-patch16-224", "microsoft/resnet-50", "facebook/dinov2-small", "facebook/detr-resnet-50"],
)
def test_pixels(transformers, repository):
    download(repository, "preprocessor_config.json")
    assert_same_pixels(transformers.AutoImageProcessor.from_pretrained(repository, use_fast=False))


@pytest.mark.parametrize("name", PROCESSORS)
def test_the_defaults_of_each_processor(transformers, name):
    (theirs := getattr(transformers, f"{name}ImageProcessor")()).save_pretrained(".")
    assert_same_pixels(theirs)
    Path("preprocessor_config.json").write_text(f'{{"image_processor_type": "{name}ImageProcessor"}}')
    assert_same_pixels(theirs)
