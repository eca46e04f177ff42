"""Divergence, size and speed of quantised language models: `python -m benchmarks.language FOLDER TEXT LABEL=FILE ...`.

FOLDER is the float export, and TEXT has 2,048 tokens or more. The divergence is that of `llama-perplexity
--kl-divergence -c 256 --chunks 8`: the mean over the second halves of 8 pieces of 256 tokens. So llama.cpp's figures
for that text can join the chart, as `--point LABEL=MB,KL`. A label is a tool, and after a colon a format. Speeds are in
CPU time on one thread, as multiples of those of the first file.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from benchmarks.chart import Point, divergence_against_size
from benchmarks.quantize import session, size

PIECE, PIECES, PROMPT, GENERATED, ROUNDS = 256, 8, 128, 16, 5


def step(model, ids, caches=None):
    """The logits, and the caches for the next step."""
    inputs = model.get_inputs()
    caches = caches or {x.name: np.zeros((1, x.shape[1], 0, x.shape[3]), "f4") for x in inputs if "past" in x.name}
    past = next(iter(caches.values())).shape[2]
    given = {"input_ids": ids, "attention_mask": np.ones((1, past + ids.size), "i8")}
    given |= caches | {"position_ids": past + np.arange(ids.size)[None]}
    logits, *presents = model.run(None, {x.name: given[x.name] for x in inputs})
    names = (x.name.replace("present", "past_key_values") for x in model.get_outputs()[1:])
    return logits[0], dict(zip(names, presents, strict=True))


def log_probabilities(model, ids):
    logits = step(model, ids)[0][PIECE // 2 : -1]
    logits -= logits.max(-1, keepdims=True)
    return logits - np.log(np.exp(logits).sum(-1, keepdims=True))


def seconds(model, ids):
    """Of a prompt, and of each token after it."""
    times, caches = [], None
    for piece in np.split(ids[:, : PROMPT + GENERATED], range(PROMPT, PROMPT + GENERATED), axis=1):
        start = time.process_time()
        caches = step(model, piece, caches)[1]
        times.append(time.process_time() - start)
    return times[0], np.median(times[1:])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("text", type=Path)
    parser.add_argument("files", nargs="+", metavar="LABEL=FILE")
    parser.add_argument("--point", action="append", default=[], metavar="LABEL=MB,KL")
    parser.add_argument("--svg", type=Path)
    args = parser.parse_args()
    ids = Tokenizer.from_file(str(args.folder / "tokenizer.json")).encode(args.text.read_text("utf-8")).ids
    pieces, original = np.reshape(ids[: PIECE * PIECES], (PIECES, 1, PIECE)), session(args.folder / "model.onnx")
    expected = [log_probabilities(original, piece) for piece in pieces]
    files = [item.split("=") for item in args.files]
    models, points = [session(path) for _, path in files], []
    times = np.array([[seconds(model, pieces[0]) for model in models] for _ in range(ROUNDS)])
    print("| | MB | KL divergence | same best token | prompt | generating |")
    for (label, path), model, speeds in zip(files, models, np.median(times[:, :1] / times, 0), strict=True):
        pairs = [(want, log_probabilities(model, piece)) for want, piece in zip(expected, pieces, strict=True)]
        divergence = np.mean([(np.exp(want) * (want - got)).sum(-1) for want, got in pairs])
        same, megabytes = np.mean([want.argmax(-1) == got.argmax(-1) for want, got in pairs]), size(Path(path)) / 1e6
        print(f"| {label} | {megabytes:.1f} | {divergence:.2g} | {same:.0%} | {speeds[0]:.2f} | {speeds[1]:.2f} |")
        points.append(Point(*label.partition(":")[::-2], divergence, megabytes))
    for label, figures in (item.split("=") for item in args.point):
        points.append(Point(*label.partition(":")[::-2], *map(float, figures.split(",")[::-1])))
    if args.svg:
        args.svg.write_text(divergence_against_size(points), "utf-8")


if __name__ == "__main__":
    main()
