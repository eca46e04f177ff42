"""Every operator, through the cases that come with onnx: folded results and inferred shapes against ONNX Runtime."""

import numpy as np

import onnxgraft
from tests.support.operator_cases import agree, runnable_cases, variant


def true_shape(value, array):
    """Names are written so that evaluating them gives the size that they stand for."""
    if value.shape is None:
        return True
    names = {f"is{size}": size for size in range(300)} | {"broadcast": lambda *a: max(a) if all(a) else 0}

    def holds(size, actual):
        try:
            return eval(str(size), names) == actual
        except (NameError, SyntaxError):
            return True

    return len(value.shape) == array.ndim and all(map(holds, value.shape, array.shape))


def test_folding_and_inference_agree_with_the_runtime():
    faults, total, folded = [], 0, 0
    for case, feed, results in runnable_cases():
        total += 1
        graph = onnxgraft.optimize(onnxgraft.Model.from_proto(variant(case.model, feed))).graph
        folded += not graph.nodes
        if not all(v.const is None or agree(v.numpy(), x) for v, x in zip(graph.outputs, results, strict=True)):
            faults.append(f"{case.name}: folded wrongly")
        integers = {name: x for name, x in feed.items() if x.dtype == np.int64}
        model = onnxgraft.Model.from_proto(variant(case.model, integers, symbolic=True))
        inferred = onnxgraft.infer_shapes(model, trust_dim_names=True).graph.outputs
        if not all(map(true_shape, inferred, results)):
            faults.append(f"{case.name}: false shape {inferred}")
    assert not faults, "\n".join(faults)
    assert folded > 0.93 * total > 1000
