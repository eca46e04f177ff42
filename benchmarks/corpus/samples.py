"""Realistic inputs for the float models: English text, photographs, speech and printed lines."""

import functools
import re
from pydoc_data.topics import topics

import numpy as np
import onnxruntime as ort
import soundfile
from huggingface_hub import hf_hub_download
from PIL import Image, ImageDraw, ImageFont
from skimage import data
from tokenizers import Tokenizer

import onnxgraft
from onnxgraft import audio

NAMES = ["minilm", "t5_enc_ts", "gpt2_kv_ts", "whisper_enc_ts", "whisper_dec_dynamo", "resnet18_bn", "ppocr_rec"]
PHOTOS = [data.astronaut, data.coffee, data.rocket, data.immunohistochemistry, data.chelsea, data.hubble_deep_field]
WHISPER_PROMPT, WHISPER_END = (50258, 50259, 50359, 50363), 50257


@functools.cache
def paragraphs():
    """Prose from the help texts that come with Python."""
    blocks = (" ".join(block.split()) for key in sorted(topics) for block in topics[key].split("\n\n"))
    return sorted({block for block in blocks if len(block) > 300 and re.fullmatch(r"[A-Z][^=>|_*{]+", block)})


@functools.cache
def tokenizer(repository):
    return Tokenizer.from_file(hf_hub_download(repository, "tokenizer.json"))


def tokens(repository, text, length):
    tokenizer(repository).no_padding()
    tokenizer(repository).enable_truncation(length)
    return np.array([tokenizer(repository).encode(text).ids], np.int64)


def photo(rng, index, size=224):
    """A random square of a photograph, normalised as for ImageNet."""
    image = PHOTOS[index % len(PHOTOS)]()
    side = int(min(image.shape[:2]) * rng.uniform(0.5, 1))
    top, left = (rng.integers(0, extent - side + 1) for extent in image.shape[:2])
    crop = Image.fromarray(image[top : top + side, left : left + side]).resize((size, size))
    return ((np.asarray(crop) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).transpose(2, 0, 1)


def portrait(rng, index, size=320):
    """A random square that has a face in it, from 0 to 1."""
    image = Image.fromarray((data.astronaut, data.camera)[index % 2]()).convert("RGB")
    side = int(image.width * rng.uniform(0.6, 1))
    left, top = rng.uniform(0, image.width - side, 2) * [1, 0.3]
    return np.asarray(image.crop((left, top, left + side, top + side)).resize((size, size))).transpose(2, 0, 1) / 255


def printed(rng, lines, height, width):
    """Dark text on light paper, from -1 to 1."""
    page = Image.new("RGB", (width, height), tuple(rng.integers(190, 256, 3)))
    font = ImageFont.load_default(int(rng.integers(22, 32)))
    ImageDraw.Draw(page).multiline_text((4, 6), "\n".join(lines), tuple(rng.integers(0, 70, 3)), font, spacing=20)
    noisy = np.asarray(page) + rng.normal(0, 4, (height, width, 3))
    return (noisy / 127.5 - 1).transpose(2, 0, 1)


def whisper_features(clips, index):
    sound = np.concatenate([soundfile.read(clips[(index + k) % len(clips)], dtype="float32")[0] for k in (0, 3)])
    return onnxgraft.run(audio.whisper(), sound[None])["features"]


def whisper_transcript(decoder, states, longest=24):
    """The decoder's own greedy tokens."""
    ids = [*WHISPER_PROMPT]
    while len(ids) < longest and ids[-1] != WHISPER_END:
        ids.append(int(decoder.run(None, {"input_ids": np.array([ids]), "encoder_states": states})[0][0, -1].argmax()))
    return np.array([ids], np.int64)


def sample(models, clips, name, index):
    rng, text = np.random.default_rng(index), paragraphs()[index]
    if name == "minilm":
        ids = tokens("sentence-transformers/all-MiniLM-L6-v2", text, 64)
        return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    if name == "t5_enc_ts":
        ids = tokens("google-t5/t5-small", text, 64)
        return {"input_ids": ids, "attention_mask": np.ones_like(ids)}
    if name == "gpt2_kv_ts":
        ids = tokens("distilbert/distilgpt2", text, 48)
        past = {f"past_{i}": np.zeros((1, 12, 0, 64), np.float32) for i in range(12)}
        return {"input_ids": ids, "attention_mask": np.ones_like(ids), **past}
    if name == "whisper_enc_ts":
        return {"features": whisper_features(clips, index)}
    if name == "whisper_dec_dynamo":
        states = ort.InferenceSession(models / "whisper_enc_ts.onnx").run(
            None, {"features": whisper_features(clips, index)}
        )[0]
        decoder = ort.InferenceSession(models / "whisper_dec_dynamo.onnx")
        return {"input_ids": whisper_transcript(decoder, states), "encoder_states": states}
    if name == "resnet18_bn":
        return {"image": np.stack([photo(rng, index + k) for k in range(2)]).astype(np.float32)}
    if name == "yolov8n":
        return {"images": portrait(rng, index)[None].astype(np.float32)}
    if name == "ppocr_rec":
        return {"x": np.stack([printed(rng, [text[at : at + 22]], 48, 320) for at in (0, 40)]).astype(np.float32)}
    raise KeyError(f"no samples for model {name!r}")


def given_and_unseen(models, clips, name):
    """Those that a tool may use, and those that judge its result."""
    count = 4 if name.startswith("whisper") else 8
    return [[sample(models, clips, name, first + index) for index in range(count)] for first in (0, count)]
