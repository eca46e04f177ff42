"""How much `compress` stores, how long `show` prints, and how the time grows.

python benchmarks/compress.py [MODEL.onnx ...]
"""

import sys
import time
from pathlib import Path

import numpy as np

import onnxgraft
from onnxgraft import DType, Graph, Model, Node, Value
from onnxgraft.listing import as_text, describe


def chain(length):
    """A row of nodes in which a block of eight repeats, each time with its own weight."""
    graph, numbers = Graph(), np.random.default_rng(0)
    graph.inputs = [last := Value("x", DType.FLOAT, (2, 8))]
    for _ in range(length // 8):
        last = graph.add(Node("Add", [last, graph.add_constant(numbers.random(8, np.float32))])).output
        for op in "Identity Tanh Transpose Transpose Softmax Relu Sin".split():
            last = graph.add(Node(op, [last])).output
    graph.outputs = [last]
    return Model(graph)


def seconds(model):
    start = time.process_time()
    onnxgraft.compress(model)
    return time.process_time() - start


def stored(model):
    return sum(1 for _ in model.walk())


def main():
    for path in map(Path, sys.argv[1:]):
        model = onnxgraft.optimize(onnxgraft.load(path))
        before, after = stored(model), stored(onnxgraft.compress(model))
        lines = len(as_text(describe(model)).splitlines())
        print(f"{path.stem}: {before} nodes optimised, {after} stored ({after / before:.0%}), {lines} lines")
    short, long = (min(map(seconds, [chain(length)] * 3)) for length in (10_000, 100_000))
    print(f"chain: 10,000 nodes {short:.2f} s, 100,000 nodes {long:.2f} s, ratio {long / short:.1f}")


if __name__ == "__main__":
    main()
