"""Checks the constants by which `quantize` estimates the time of a form: `python -m benchmarks.costs`.

Chains of layers are written in each integer form and timed beside the same chain in float, on one thread. The
constants that fit those times best are printed beside the target's own. Only their order of size matters: they
decide whether a small layer is worth integers, and which layer is given up first.
"""

import statistics
import time

import numpy as np
import onnx
import onnxruntime as ort
from onnx import helper, numpy_helper

import onnxgraft
from onnxgraft.feeds.feed import feeds_for
from onnxgraft.measuring.reference import Terms
from onnxgraft.precision.integers import IntegerNarrowing
from onnxgraft.precision.sampling import checked_reference
from onnxgraft.targets.cpu import Cpu
from onnxgraft.targets.target import Costs

LAYERS, ROUNDS = 4, 9
# The rows and the width of a product.
SIZES = ((16, 256), (64, 256), (512, 256), (64, 768), (512, 768))
FORMS = ("int8, dynamic by tensor", "int8, dynamic by row", "int8, rotated")


def chain(rows, width, rng):
    nodes = [helper.make_node("MatMul", [f"x{i}", f"w{i}"], [f"x{i + 1}"]) for i in range(LAYERS)]
    weights = [
        numpy_helper.from_array(np.float32(rng.normal(0, width**-0.5, (width, width))), f"w{i}") for i in range(LAYERS)
    ]
    ends = ([helper.make_tensor_value_info(f"x{i}", onnx.TensorProto.FLOAT, [1, rows, width])] for i in (0, LAYERS))
    graph = helper.make_graph(nodes, "chain", *ends, weights)
    return onnxgraft.Model.from_proto(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    )


def narrowed(model, reference, form, costs):
    """The model in one form, and the share of the float time that these costs predict for it."""
    target = type("OneForm", (Cpu,), {"forms": {"int8": (form,)}, "costs": costs})()
    narrowing = IntegerNarrowing(model, "int8", target, reference, reference.feeds)
    rough, plain = (sum(ladder.rungs[rung].time for ladder in narrowing.ladders) for rung in (0, -1))
    return narrowing.built((0,) * LAYERS), rough / plain


def time_share(model, other, feed):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    sessions, ratios = [ort.InferenceSession(one.to_proto().SerializeToString(), options) for one in (model, other)], []
    for _ in range(ROUNDS):
        marks = [time.process_time()]
        for session in sessions:
            session.run(None, feed)
            marks.append(time.process_time())
        ratios.append((marks[2] - marks[1]) / (marks[1] - marks[0]))
    return statistics.median(ratios)


def main():
    rng, terms, measured = np.random.default_rng(0), [], []
    # Times are linear in the constants. Each is tried so small that no form declines.
    units = [Costs(*row) for row in np.diag([0.01, 0.1, 1000.0])]
    own = Cpu.costs[: len(units)]
    print(f"{'form':24} {'rows':>5} {'width':>6} {'predicted':>10} {'measured':>9}")
    for rows, width in SIZES:
        model = chain(rows, width, rng)
        feeds = [{"x0": np.float32(rng.normal(size=(1, rows, width)))} for _ in range(8)]
        reference = checked_reference(model, Terms(max_error=1), feeds_for(model, feeds))
        for form in FORMS:
            result, fixed = narrowed(model, reference, form, Costs(0, 0, 0))
            terms.append([(narrowed(model, reference, form, unit)[1] - fixed) / max(unit) for unit in units])
            measured.append((share := time_share(model, result, feeds[0])) - fixed)
            print(f"{form:24} {rows:5} {width:6} {fixed + np.dot(terms[-1], own):10.2f} {share:9.2f}")
    for name, given, fitted in zip(Costs._fields, own, np.linalg.lstsq(terms, measured)[0], strict=False):
        print(f"{name}: {given:g} in the target, {fitted:.3g} here")


if __name__ == "__main__":
    main()
