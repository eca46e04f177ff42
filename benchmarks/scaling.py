"""How the time of each job grows when a model is ten times as large, for models that are large in different ways.

python benchmarks/scaling.py [SHAPE ...] [--size N]
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import onnxgraft
from onnxgraft.listing import as_dot, describe

node = helper.make_node


def typed(name, dtype=TensorProto.FLOAT, shape=("n", 300)):
    return helper.make_tensor_value_info(name, dtype, shape)


def model(nodes, inputs=("x",), outputs=("y",), weights=(), functions=()):
    inputs = [*map(typed, inputs), typed("flag", TensorProto.BOOL, ())]
    graph = helper.make_graph(nodes, "main", inputs, list(map(typed, outputs)), weights)
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("local", 1)]
    return helper.make_model(graph, opset_imports=opsets, functions=functions, ir_version=8)


def spread(count):
    """Distinct results, each behind a node that optimize removes."""
    pairs = (
        (node("Elu", ["x"], [f"a{i}"], alpha=i + 1.0), node("Identity", [f"a{i}"], [f"b{i}"])) for i in range(count)
    )
    return [step for pair in pairs for step in pair], [f"b{i}" for i in range(count)]


def wide(count):
    nodes, results = spread(count)
    return model([*nodes, node("Concat", results, ["y"], axis=0)])


def outputs(count):
    nodes, results = spread(count)
    return model(nodes, outputs=results)


def inputs(count):
    names, results = ([f"{letter}{i}" for i in range(count)] for letter in "xy")
    return model([node("Relu", [x], [y]) for x, y in zip(names, results, strict=True)], names, results)


def split(count):
    parts = [f"p{i}" for i in range(count)]
    readers = [node("Relu", [part], [f"r{part}"]) for part in parts]
    return model([node("Split", ["x"], parts), *readers, node("Sum", [f"r{part}" for part in parts], ["y"])])


def slices(count):
    """Each has a length of its own, as the axis may be too short for it."""
    bounds = [numpy_helper.from_array(np.array([i]), f"c{i}") for i in range(count + 1)]
    cuts = [node("Slice", ["x", f"c{i}", f"c{i + 1}", "c0"], [f"p{i}"]) for i in reversed(range(count))]
    return model([*cuts, node("Concat", [cut.output[0] for cut in cuts], ["y"], axis=0)], weights=bounds)


def chain(count, step, **parts):
    names = ["x", *(f"v{i}" for i in range(1, count)), "y"]
    return model([step(i, names[i], names[i + 1]) for i in range(count)], **parts)


def subgraphs(count):
    def branch(op, x, y):
        return helper.make_graph([node(op, [x], [y + op])], op, [], [typed(y + op)])

    return chain(
        count,
        lambda _, x, y: node("If", ["flag"], [y], then_branch=branch("Sin", x, y), else_branch=branch("Cos", x, y)),
    )


def functions(count):
    body, opsets = [node("Sin", ["a"], ["b"]), node("Add", ["a", "b"], ["c"])], [helper.make_opsetid("", 17)]
    made = [helper.make_function("local", f"F{i}", ["a"], ["c"], body, opsets) for i in range(count)]
    return chain(count, lambda i, x, y: node(f"F{i}", [x], [y], domain="local"), functions=made)


def weights(count):
    """They differ only in their last element."""
    data = [numpy_helper.from_array(np.array([0] * 299 + [i], np.float32), f"w{i}") for i in range(count)]
    return chain(count, lambda i, x, y: node("PRelu", [x, f"w{i}"], [y]), weights=data)


SHAPES = {shape.__name__: shape for shape in (wide, outputs, inputs, split, slices, subgraphs, functions, weights)}
JOBS = {
    "load": lambda _, path: onnxgraft.load(path),
    "save": lambda source, path: source.save(path.with_name("out.onnx")),
    "optimize": lambda source, _: onnxgraft.optimize(source),
    "infer": lambda source, _: onnxgraft.infer_shapes(source),
    "compress": lambda source, _: onnxgraft.compress(source),
    "expand": lambda source, _: onnxgraft.expand(source),
    "show": lambda source, _: as_dot(describe(source)),
}


def seconds(proto):
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(proto, path := Path(folder, "in.onnx"))
        source = onnxgraft.load(path)
        for job in JOBS.values():
            start = time.process_time()
            job(source, path)
            yield time.process_time() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("shapes", nargs="*", default=SHAPES, metavar="SHAPE", help=", ".join(SHAPES))
    parser.add_argument("--size", type=int, default=1000)
    arguments = parser.parse_args()
    print(f"{'':10}" + "".join(f"{job:>14}" for job in JOBS))
    for name in arguments.shapes:
        small, large = (list(seconds(SHAPES[name](arguments.size * factor))) for factor in (1, 10))
        cells = (f"{b:7.2f} s x{b / a:<3.0f}" for a, b in zip(small, large, strict=True))
        print(f"{name:10}" + "".join(cells), flush=True)


if __name__ == "__main__":
    main()
