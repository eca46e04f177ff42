"""The cases that come with onnx, for every operator."""

import functools
import warnings

import numpy as np
import onnx

from onnxgraft.ops.effects import RANDOM
from tests.support.oracle import operators, run


@functools.cache
def all_cases():
    with warnings.catch_warnings(action="ignore"):
        from onnx.backend.test.case.node import collect_testcases

        return collect_testcases()


def runnable_cases():
    for case in all_cases():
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
