"""Writes the table of reference kernels that agree with ONNX Runtime: `python -m tests.support.agreed_table`.

Each of onnx's own cases is tried in each version of its operator, with each element type, on three kinds of data.
"""

import collections
import itertools
import warnings
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from unittest import mock

import numpy as np
import onnx
import onnxruntime as ort

import onnxgraft
from onnxgraft.ops import agreed, onnx_fallback
from onnxgraft.ops.effects import RANDOM
from tests.support.operator_cases import all_cases, variant
from tests.support.oracle import noise
from tests.support.random_graphs.running import load, meets_runtime_fault, run_or_none

TYPES = "float32 float64 float16 int64 int32 int16 int8 uint64 uint32 uint16 uint8 bool".split()


def as_given(x, dtype, name, op):
    return x.astype(dtype)


def with_ties(x, dtype, name, op):
    """Halves, so that there are equal elements, and roundings that could go either way."""
    return (np.rint(noise(name, x.shape, dtype) * 2) / 2).astype(dtype) if x.size > 1 else x.astype(dtype)


def extreme(x, dtype, name, op):
    """Integers from their whole range, and floats of every size that we fold."""
    if x.size < 2 or dtype.kind == "b":
        return x.astype(dtype)
    rng = np.random.default_rng(x.size + len(name))
    if dtype.kind == "f":
        return (rng.choice([-1, 1], x.shape) * agreed.largest_tried(op) ** rng.uniform(-1, 1, x.shape)).astype(dtype)
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, x.shape, dtype)


def cases_by_operator():
    found = collections.defaultdict(list)
    for case in all_cases():
        graph, (inputs, outputs) = case.model.graph, case.data_sets[0]
        plain = all(isinstance(x, np.ndarray | np.generic) and x.dtype.kind in "fiub" for x in (*inputs, *outputs))
        if plain and inputs and len(graph.node) == 1 and not graph.node[0].domain:
            feed = {value.name: np.asarray(x) for value, x in zip(graph.input, inputs, strict=False)}
            found[graph.node[0].op_type].append((case.model, feed))
    return {op: cases for op, cases in sorted(found.items()) if op not in RANDOM}


def trials(model, feed):
    """The case on constants. The first input changes, and with it those that must have its type."""
    (node,) = model.graph.node
    schemas = [s for s in onnx.defs.get_all_schemas_with_history() if (s.name, s.domain) == (node.op_type, "")]
    for schema, dtype, data in itertools.product(schemas, map(np.dtype, TYPES), (as_given, with_ties, extreme)):
        formals = [formal.type_str for formal in schema.inputs]
        allowed = {c.type_param_str: c.allowed_type_strs for c in schema.type_constraints}.get(formals[0], formals)
        if f"tensor({onnxgraft.DType.of(dtype)})" not in allowed:
            continue
        tied = {name for i, name in enumerate(node.input) if formals[min(i, len(formals) - 1)] == formals[0]}
        arrays = {
            name: np.asarray(data(x, dtype, name, node.op_type)) if name in tied else x for name, x in feed.items()
        }
        trial = variant(model, arrays)
        trial.opset_import[0].version = max(schema.since_version, 7)
        for value in trial.graph.output:
            value.ClearField("type")
        if not meets_runtime_fault(node, [arrays.get(name) for name in node.input]):
            yield trial


def is_same(got, expected):
    if (got.shape, got.dtype) != (expected.shape, expected.dtype) or expected.dtype.kind != "f":
        return got.dtype == expected.dtype and np.array_equal(got, expected)
    tolerance = 1e-2 if expected.dtype == np.float16 else 1e-4
    peak = float(np.abs(expected[np.isfinite(expected)]).max(initial=1))
    return np.allclose(got, expected, rtol=tolerance, atol=tolerance * peak, equal_nan=True)


def rows(cases):
    """The version and the typing of each kind of trial in which the reference was asked, and never differed."""
    verdicts, asked = {}, []

    def trusting(node, inputs):
        asked.append((node.version, agreed.typing_of(node)))
        return agreed.is_within_trials(node, inputs)

    with mock.patch.object(onnx_fallback, "is_agreed", trusting), warnings.catch_warnings(action="ignore"):
        for trial in (trial for case in cases for trial in trials(*case)):
            asked.clear()
            folded = onnxgraft.fold_constants(onnxgraft.Model.from_proto(trial)).graph
            if asked and not folded.nodes and (session := load(trial)) and (expected := run_or_none(session, {})):
                same = all(is_same(value.numpy(), x) for value, x in zip(folded.outputs, expected, strict=True))
                verdicts[asked[0]] = verdicts.get(asked[0], True) and same
    return sorted(key for key, same in verdicts.items() if same)


def lines(op, cases):
    try:
        with ProcessPoolExecutor(1) as pool:
            found = pool.submit(rows, cases).result()
    except BrokenProcessPool:  # the runtime has crashed, which is no agreement
        return []
    versions = itertools.groupby(found, key=lambda row: row[0])
    return [f"{op} {version} {' '.join(typing for _, typing in group)}" for version, group in versions]


if __name__ == "__main__":
    head = f"# onnx {onnx.__version__}, ONNX Runtime {ort.__version__}. Written by `python -m {__spec__.name}`."
    table = [line for op, cases in cases_by_operator().items() for line in lines(op, cases)]
    agreed.TABLE.write_text("\n".join([head, *table, ""]), "utf-8")
