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


def session(path):
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return ort.InferenceSession(path, options)


def ours(source, target, given):
    onnxgraft.quantize(onnxgraft.load(source), feed=given).save(target, external_data=False)


def peer(source, target, given):
    """As its guide advises: optimised first, then static for convolutional networks and dynamic for others."""
    logging.disable(logging.WARNING)
    model = onnx.load(source)
    if model.opset_import[0].version < 13:
        model = onnx.version_converter.convert_version(model, 13)
    options, plain = ort.SessionOptions(), target.with_suffix(".plain")
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath, options.log_severity_level = str(plain), 4
    ort.InferenceSession(model.SerializeToString(), options)
    if source.stem in CONVOLUTIONAL:
        unsigned = quantization.QuantType.QUInt8
        quantization.quantize_static(plain, target, Reader(given), per_channel=True, activation_type=unsigned)
    else:
        quantization.quantize_dynamic(plain, target, ["MatMul", "Gemm", "Gather"], per_channel=True)


class Reader(quantization.CalibrationDataReader):
    def __init__(self, feeds):
        self.feeds = iter(feeds)

    def get_next(self):
        return next(self.feeds, None)


TOOLS = {"onnxgraft": ours, "ONNX Runtime": peer}


def error_and_speed(original, other, unseen):
    sums, ratios = 0, []
    for feed in unseen * (16 // len(unseen)):
        start = time.process_time()
        expected = original.run(None, feed)
        middle = time.process_time()
        got = other.run(None, feed)
        ratios.append((middle - start) / (time.process_time() - middle))
        pairs = [(a.astype(float), b.astype(float)) for a, b in zip(expected, got, strict=True)]
        sums = sums + np.array([[np.sum((a - b) ** 2), np.sum(a**2)] for a, b in pairs])
    return np.sqrt(np.max(sums[:, 0] / sums[:, 1])), statistics.median(ratios)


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
            cells = []
            for tool, quantize in TOOLS.items():
                target = paths[tool][name] = Path(folder, f"{tool} {name}.onnx")
                quantize(source, target, given)
                error, speed = error_and_speed(session(source), session(target), unseen)
                points.append(Point(name, tool, error, speed))
                cells.append(f"{error:.1%} | {size(target) / size(source):.2f} | {speed:.2f} |")
            print(f"| {name} |", *cells, flush=True)
        if args.svg:
            args.svg.write_text(error_against_speed(points), "utf-8")
        print("\n| |", *(f"{tool} |" for tool in paths))
        for title, (result, score) in tasks.TASKS.items():
            results = [result(lambda name, at=at: session(at[name]), clips) for at in paths.values()]
            print(f"| {title} |", *(f"{score(results[0], found):.4g} |" for found in results), flush=True)


if __name__ == "__main__":
    main()
