"""Every operator, through the cases that come with onnx: folded results and inferred shapes against ONNX Runtime."""

import warnings

import numpy as np
import onnx

import onnxgraft
from onnxgraft.ops.generators import RANDOM
from tests.support.oracle import operators, run


def runnable_cases():
    with warnings.catch_warnings(action="ignore"):
        from onnx.backend.test.case.node import collect_testcases

        cases = collect_testcases()
    for case in cases:
        inputs, outputs = case.data_sets[0]
        plain = all(isinstance(x, np.ndarray | np.generic) and x.dtype.kind in "fiub" for x in (*inputs, *outputs))
        if not plain or RANDOM.intersection(operators(case.model)):
            continue
        feed = {value.name: np.asarray(x) for value, x in zip(case.model.graph.input, inputs, strict=False)}
        try:
            results = run(case.model, feed)
        except Exception:
            continue
        # Where the runtime departs from the specification, there is no one right answer.
        if all(map(agree, results, outputs)):
            yield case, feed, results


def agree(got, expected):
    tolerance = 1e-2 if expected.dtype == np.float16 else 1e-5
    same_type = (got.shape, got.dtype) == (expected.shape, expected.dtype)
    return same_type and np.allclose(got, expected, rtol=max(tolerance, 1e-3), atol=tolerance, equal_nan=True)


def variant(model, constants, symbolic=False):
    """A copy with some inputs made constant, and no declared output shapes."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    copy.ir_version = max(copy.ir_version, 4)
    copy.graph.initializer.extend(onnx.numpy_helper.from_array(x, name) for name, x in constants.items())
    del copy.graph.input[:]
    copy.graph.input.extend(value for value in model.graph.input if value.name not in constants)
    for value in copy.graph.output:
        value.type.tensor_type.ClearField("shape")
    for value in copy.graph.input if symbolic else ():
        for dim in value.type.tensor_type.shape.dim:
            dim.dim_param = f"is{dim.dim_value}"
    return copy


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
