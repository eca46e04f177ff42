"""`quantize` beside ONNX Runtime's quantiser: error, size and speed, and what the error does to each model's task.

    pip install ".[run,benchmark]"
    python -m benchmarks.quantize MODELS CLIPS [--svg docs/quantize.svg]

Models that the folder MODELS lacks are downloaded or exported into it. CLIPS holds WAV files of English speech at
16 kHz. Errors are on samples that neither tool has seen, and speed is the median ratio of CPU times on one thread.
"""

import argparse
import logging
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
from onnxruntime import quantization

import onnxgraft
from benchmarks import tasks
from benchmarks.chart import Point, error_against_speed
from benchmarks.corpus import models, samples

CONVOLUTIONAL = ("resnet18_bn", "ppocr_rec")
LANGUAGE_MODELS = ("gpt2_kv_ts", "whisper_dec_dynamo")
TITLES = {
    "minilm": "MiniLM",
    "t5_enc_ts": "T5's encoder",
    "gpt2_kv_ts": "DistilGPT2",
    "whisper_enc_ts": "Whisper's encoder",
    "whisper_dec_dynamo": "Whisper's decoder",
    "resnet18_bn": "ResNet-18",
    "ppocr_rec": "PP-OCRv4",
}


def session(path):
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return ort.InferenceSession(path, options)


def ours(source, target, given):
    onnxgraft.quantize(onnxgraft.load(source), feed=given).save(target, external_data=False)


def peer(source, target, given):
    """As its guide advises: optimised first, then static for convolutional networks and dynamic for others.

    Like ours, its result is to be right on processors without VNNI, which takes `reduce_range`.
    """
    logging.disable(logging.WARNING)
    model = onnx.load(source)
    if model.opset_import[0].version < 13:
        model = onnx.version_converter.convert_version(model, 13)
    options, plain = ort.SessionOptions(), target.with_suffix(".plain")
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath, options.log_severity_level = str(plain), 4
    ort.InferenceSession(model.SerializeToString(), options)
    common = {"per_channel": True, "reduce_range": True}
    if source.stem in CONVOLUTIONAL:
        unsigned = quantization.QuantType.QUInt8
        quantization.quantize_static(plain, target, Reader(given), activation_type=unsigned, **common)
    else:
        quantization.quantize_dynamic(plain, target, ["MatMul", "Gemm", "Gather"], **common)


class Reader(quantization.CalibrationDataReader):
    def __init__(self, feeds):
        self.feeds = iter(feeds)

    def get_next(self):
        return next(self.feeds, None)


TOOLS = {"onnxgraft": ours, "ONNX Runtime": peer}


def probability_moved(runs):
    """The mean over all tokens. The logits are the first output."""
    moved = []
    for outputs in runs:
        a, b = (np.exp(logits - logits.max(-1, keepdims=True)) for logits, *_ in outputs)
        moved.extend(np.abs(a / a.sum(-1, keepdims=True) - b / b.sum(-1, keepdims=True)).sum(-1).ravel() / 2)
    return np.mean(moved)


def relative_l2(runs):
    """Of the worst output."""
    pairs = [[(a.astype(float), b.astype(float)) for a, b in zip(*outputs, strict=True)] for outputs in runs]
    sums = np.array([[[np.sum((a - b) ** 2), np.sum(a**2)] for a, b in run] for run in pairs]).sum(0)
    return np.sqrt(np.max(sums[:, 0] / sums[:, 1]))


def error_and_speed(original, other, unseen, measure):
    runs, ratios = [], []
    for feed in unseen * (16 // len(unseen)):
        start = time.process_time()
        expected = original.run(None, feed)
        middle = time.process_time()
        runs.append((expected, other.run(None, feed)))
        ratios.append((middle - start) / (time.process_time() - middle))
    return measure(runs[: len(unseen)]), statistics.median(ratios)


def size(path):
    return sum(file.stat().st_size for file in path.parent.glob(f"{path.name}*"))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", type=Path)
    parser.add_argument("clips", type=Path)
    parser.add_argument("--svg", type=Path)
    args = parser.parse_args()
    clips, points = sorted(args.clips.glob("*.wav")), []
    sources = {name: models.obtain(name, args.models) for name in samples.NAMES}
    paths = {"original": sources} | {tool: {} for tool in TOOLS}
    with tempfile.TemporaryDirectory() as folder:
        print("| model |", *(f"{tool}: error | size | speed |" for tool in TOOLS))
        for name, source in sources.items():
            given, unseen = samples.given_and_unseen(args.models, clips, name)
            cells, measure = [], probability_moved if name in LANGUAGE_MODELS else relative_l2
            for tool, quantize in TOOLS.items():
                target = paths[tool][name] = Path(folder, f"{tool} {name}.onnx")
                quantize(source, target, given)
                error, speed = error_and_speed(session(source), session(target), unseen, measure)
                points.append(Point(TITLES[name], tool, error, speed))
                cells.append(f"{error:.1%} | {size(target) / size(source):.2f} | {speed:.2f} |")
            print(f"| {TITLES[name]} |", *cells, flush=True)
        if args.svg:
            args.svg.write_text(error_against_speed(points), "utf-8")
        print("\n| |", *(f"{tool} |" for tool in paths))
        for title, (result, score) in tasks.TASKS.items():
            results = [result(lambda name, at=at: session(at[name]), clips) for at in paths.values()]
            print(f"| {title} |", *(f"{score(results[0], found):.4g} |" for found in results), flush=True)


if __name__ == "__main__":
    main()
