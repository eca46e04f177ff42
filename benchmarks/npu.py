"""`quantize --target npu` beside ONNX Runtime's recipe for Qualcomm's NPU, on the CPU and in Qualcomm's emulator.

    pip install ".[run,benchmark]" onnxruntime-qnn openvino
    python -m benchmarks.npu MODELS

Models that the folder MODELS lacks are downloaded or exported into it. The error is the relative L2 error on samples
that no tool has seen; for the detector, it is that of the scores.
"""

import argparse
import functools
import logging
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnxruntime import quantization
from onnxruntime.quantization.execution_providers.qnn import get_qnn_qdq_config

import onnxgraft
from benchmarks.corpus import models, samples
from benchmarks.quantize import Reader, session
from tests.support.emulator import emulated
from tests.support.runtimes import in_openvino

NAMES, TOKENS, BOX = ("resnet18_bn", "yolov8n", "minilm", "ppocr_rec"), 64, 4


def of_one_size(feed):
    """One item. Text is cut somewhere and padded."""
    if "input_ids" not in feed:
        return {name: data[:1] for name, data in feed.items()}
    length = min(24 + feed["input_ids"].sum() % 40, feed["input_ids"].size)
    return {name: np.pad(data[:, :length], [(0, 0), (0, TOKENS - length)]) for name, data in feed.items()}


def ours(source, target, given):
    onnxgraft.quantize(onnxgraft.load(source), target="npu", feed=given).save(target)


def peer(activations, source, target, given):
    logging.disable(logging.WARNING)
    quantization.quantize(source, target, get_qnn_qdq_config(source, Reader(given), activation_type=activations))


def in_onnxruntime(open_session, path, feeds):
    live = open_session(str(path))
    return [live.run(None, feed) for feed in feeds]


TOOLS = {
    "onnxgraft": ours,
    "ONNX Runtime, 8 bits": functools.partial(peer, quantization.QuantType.QUInt8),
    "ONNX Runtime, 16 bits": functools.partial(peer, quantization.QuantType.QUInt16),
}
PLACES = {
    "CPU": functools.partial(in_onnxruntime, session),
    "emulator": functools.partial(in_onnxruntime, emulated),
    "OpenVINO": lambda path, feeds: in_openvino(onnx.load(path), feeds),
}


def error(name, expected, got):
    a, b = (np.concatenate([run[0] for run in runs])[:, BOX * (name == "yolov8n") :] for runs in (expected, got))
    return np.linalg.norm(a - b) / np.linalg.norm(a)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", type=Path)
    args = parser.parse_args()
    print("| model | tool | size |", *(f"{place} |" for place in PLACES))
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "fixed.onnx"), Path(folder, "small.onnx")
        for name in NAMES:
            given, unseen = ([*map(of_one_size, part)] for part in samples.given_and_unseen(args.models, (), name))
            shapes, model = {key: data.shape for key, data in given[0].items()}, models.obtain(name, args.models)
            onnxgraft.optimize(onnxgraft.load(model), input_shapes=shapes, opset=21).save(source)
            expected = PLACES["CPU"](source, unseen)
            for tool, quantize in TOOLS.items():
                quantize(source, target, given)
                errors = (f"{error(name, expected, run(target, unseen)):.1%} |" for run in PLACES.values())
                print(f"| {name} | {tool} | {target.stat().st_size / source.stat().st_size:.2f} |", *errors, flush=True)


if __name__ == "__main__":
    main()
