"""Makes `digits.onnx`, which reads a printed digit, and the pictures in `digits/`: `python examples/make_digits.py`."""

from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx
from PIL import Image, ImageDraw, ImageFont

SIDE, WIDTHS, STEPS, BATCH, RATE = 20, (400, 128, 64, 10), 4000, 64, 0.1
TEXT = """<ir_version: 8, opset_import: ["": 17]> digits (uint8[batch,20,20,1] pixels) => (float[batch,10] scores) {
    floats = Cast<to=1>(pixels)  white = Constant<value_float=255.0>()  ink = Div(floats, white)  x0 = Flatten(ink)
    [first] y0 = Gemm(x0, w0, b0)  x1 = Relu(y0)  [second] y1 = Gemm(x1, w1, b1)  x2 = Relu(y1)
    [third] y2 = Gemm(x2, w2, b2)  scores = Softmax(y2) }"""
rng, folder = np.random.default_rng(0), Path(__file__).parent


def picture(digit: int) -> np.ndarray:
    """Light on dark, a little moved, turned and noisy."""
    image, font = Image.new("L", (SIDE, SIDE)), ImageFont.load_default(int(rng.integers(14, 22)))
    ImageDraw.Draw(image).text(tuple(SIDE / 2 + rng.uniform(-2, 2, 2)), str(digit), 255, font, "mm")
    turned = np.asarray(image.rotate(rng.uniform(-20, 20), Image.Resampling.BILINEAR))
    return (turned + rng.normal(0, 20, turned.shape)).clip(0, 255).astype(np.uint8)


def trained(inputs: np.ndarray, labels: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    layers = [(rng.normal(0, (2 / a) ** 0.5, (a, b)), np.zeros(b)) for a, b in pairwise(WIDTHS)]
    for chosen in rng.integers(0, len(labels), (STEPS, BATCH)):
        xs = [inputs[chosen]]
        for weights, bias in layers:
            xs.append((logits := xs[-1] @ weights + bias).clip(0))
        odds = np.exp(logits - logits.max(1, keepdims=True))
        step = (odds / odds.sum(1, keepdims=True) - np.eye(10)[labels[chosen]]) * RATE / BATCH
        for (weights, bias), x in zip(layers[::-1], xs[-2::-1], strict=True):
            earlier = step @ weights.T * (x > 0)
            weights[:] -= x.T @ step
            bias[:] -= step.sum(0)
            step = earlier
    return layers


labels, model = np.arange(20_000) % 10, onnx.parser.parse_model(TEXT)
for number, layer in enumerate(trained(np.stack([picture(digit).ravel() / 255 for digit in labels]), labels)):
    for letter, data in zip("wb", layer, strict=True):
        model.graph.initializer.append(onnx.numpy_helper.from_array(data.astype(np.float32), f"{letter}{number}"))
onnx.save(model, folder / "digits.onnx")
(folder / "digits").mkdir(exist_ok=True)
for digit in range(10):
    Image.fromarray(picture(digit)).save(folder / "digits" / f"{digit}.png")
