"""ONNX Runtime with its optimisations off, and small models written as text."""

import zlib
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort

CASES = Path(__file__).parents[1] / "cases"
ort.set_default_logger_severity(4)


def parse(text, opset=18, ir_version=8, imports=""):
    """A model from a graph's text. The header and the graph's name may be left out."""
    text = text.strip()
    if not text.startswith("<"):
        name = "g " if text.startswith("(") else ""
        text = f'<ir_version: {ir_version}, opset_import: ["": {opset}{imports and ", "}{imports}]> {name}{text}'
    return onnx.parser.parse_model(text)


def session(model):
    """A function from a feed to the list of outputs. `model` is a proto or a path."""
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    live = ort.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    return lambda feed: live.run(None, feed)


def run(model, feed):
    return session(model)(feed)


def noise(key, shape, dtype):
    dtype, generator = np.dtype(dtype), np.random.default_rng(zlib.crc32(key.encode()))
    if dtype.kind == "f":
        return np.asarray(generator.standard_normal(shape) * 2, dtype)
    low, high = {"b": (0, 2), "u": (0, 10), "i": (-9, 10)}[dtype.kind]
    return np.asarray(generator.integers(low, high, shape), dtype)


def feed_for(model, size):
    """Seeded inputs. `size` is that of every open axis, or a dict of sizes by dimension name."""
    defaults, feed = {tensor.name for tensor in model.graph.initializer}, {}
    for value in model.graph.input:
        if value.name not in defaults:
            tensor = value.type.tensor_type
            shape = [
                dim.dim_value if dim.HasField("dim_value") else size[dim.dim_param] if isinstance(size, dict) else size
                for dim in tensor.shape.dim
            ]
            feed[value.name] = noise(
                f"{value.name}{size}", shape, onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
            )
    return feed


def assert_same(got, expected, exact=False):
    """Arrays, or lists of them. Floats may differ by rounding, unless `exact`."""
    if isinstance(expected, list):
        assert len(got) == len(expected)
        for a, b in zip(got, expected, strict=True):
            assert_same(a, b, exact)
        return
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind == "f" and not exact:
        tolerance = 4e-3 if expected.dtype == np.float16 else 1e-4
        np.testing.assert_allclose(got, expected, rtol=tolerance, atol=tolerance)
    else:
        np.testing.assert_array_equal(got, expected)


def assert_equivalent(result, original, sizes=(2, 5)):
    before, after = session(original), session(result)
    for size in sizes:
        feed = feed_for(original, size)
        assert_same(after(feed), before(feed))


def graphs(graph):
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            for subgraph in [attribute.g] if attribute.HasField("g") else attribute.graphs:
                yield from graphs(subgraph)


def operators(model):
    """The operator of each node but Constants, in subgraphs and functions too."""
    bodies = [graph for root in (model.graph, *model.functions) for graph in graphs(root)]
    return [node.op_type for graph in bodies for node in graph.node if node.op_type != "Constant"]
