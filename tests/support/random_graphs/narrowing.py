"""What must hold for `quantize` on every network. Each takes one, and uses only what users can."""

import random
import warnings

import numpy as np
import onnx
import onnxruntime as ort
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

import onnxgraft
from tests.support.emulator import emulated
from tests.support.oracle import graphs

_BUDGETS = {"int8": 0.05, "int4": 0.2}
# How far beyond the budget the error of a few fresh inputs may be by chance.
_CHANCE = 1.5
# About the relative error that each type gives a layer.
_ROUNDING = {"int8": 0.015, "int4": 0.1, "float16": 0.001}
# The blocks that an NPU cannot take, and what the message says.
_REFUSED = {"in_a_branch": "no control flow", "quantized_already": "quantised already"}


def optimised_run(model, feeds):
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = ort.InferenceSession(model.SerializeToString(), options)
    return np.stack([session.run(None, feed)[0] for feed in feeds])


class DequantizeLinear(OpRun):
    """The reference has none before opset 19."""

    def _run(self, codes, step, zero, **_):
        return ((codes.astype(step.dtype) - zero) * step,)


def run_in_half(model, feeds):
    """As a GPU would. On a CPU, ONNX Runtime computes float16 in float."""
    evaluator = ReferenceEvaluator(model, new_ops=[DequantizeLinear])
    with np.errstate(all="ignore"):
        return np.stack([evaluator.run(None, feed)[0] for feed in feeds])


def _error(network, expected, got):
    """Of the worst part, for the worst item of the batch. The mean of each channel is no signal."""
    if network.kind == "choices":
        return np.mean(expected != got)
    if network.kind == "probabilities":
        return np.abs(expected - got).sum(-1).mean() / 2
    errors = []
    for part in network.parts:
        a, b = (np.stack([run[part] for run in side]).astype(float) for side in (expected, got))
        signal = a - (a.mean((0, 1, 3, 4), keepdims=True) if a.ndim == 5 else a.mean((0, 1, 2)))
        errors.append(np.linalg.norm(a - b) / np.linalg.norm(a - a.mean(0) if "anchors" in network.blocks else signal))
    return np.nan_to_num(errors, nan=np.inf).max()


def _quantized(network, **options):
    with warnings.catch_warnings(record=True, action="always") as warned:
        result = onnxgraft.quantize(network.model, **options)
    assert not [warning for warning in warned if "given up" in str(warning.message)], warned[0].message
    onnx.checker.check_model(result, full_check=True)
    if options.get("target") != "npu":  # which fixes the sizes
        assert (result.graph.input, result.graph.output) == (network.model.graph.input, network.model.graph.output)
    return result


def _explained(network, feeds, to):
    """The most error that rounding explains: some times what noise of that size in the weights does."""
    shaken, rng = onnx.ModelProto.FromString(network.model.SerializeToString()), np.random.default_rng(0)
    for tensor in (tensor for tensor in shaken.graph.initializer if tensor.name in network.weights):
        w = numpy_helper.to_array(tensor)
        noisy = w * (1 + _ROUNDING[to] * rng.standard_normal(w.shape))
        tensor.CopyFrom(numpy_helper.from_array(noisy.astype(w.dtype), tensor.name))
    expected = optimised_run(network.model, feeds)
    return expected, 4 * _error(network, expected, optimised_run(shaken, feeds)) + 0.02


def _fresh(network, count, hard=False):
    """Where the error lies in rare rows, a few inputs do not show its size: a near tie, or a peak at its threshold."""
    is_rare = network.kind == "choices" or "massive_channels" in network.blocks
    return network.feeds(count * (8 if is_rare else 1), 100, hard=hard)


def _choose(network, *choices):
    return random.Random(network.seed).choice(choices)


def budget_holds_on_fresh_inputs(network):
    budget = _BUDGETS[to := _choose(network, "int8", "int8", "int4")]
    result, fresh = _quantized(network, to=to, feed=network.feeds(8)), _fresh(network, 8)
    error = _error(network, optimised_run(network.model, fresh), optimised_run(result, fresh))
    assert error <= _CHANCE * budget, f"{to} is {error:.1%} off"


def safe_without_a_feed(network):
    to, feeds = _choose(network, "int8", "int8", "int4"), _fresh(network, 4, hard=True)
    result, (expected, most) = _quantized(network, to=to), _explained(network, feeds, to)
    assert (error := _error(network, expected, optimised_run(result, feeds))) <= most, f"{to} is {error:.1%} off"
    assert result.ByteSize() < network.model.ByteSize()
    assert _quantized(network, to=to) == result


def roughest_forms_hold_on_hard_inputs(network):
    """A loose budget shows the graph that is written. Fixed scales round each value, which adds a few times more."""
    result, feeds = _quantized(network, feed=network.feeds(8), max_error=0.9), _fresh(network, 4, hard=True)
    expected, most = _explained(network, feeds, "int8")
    assert (error := _error(network, expected, optimised_run(result, feeds))) <= 2 * most, f"it is {error:.1%} off"


def float16_holds_on_a_gpu(network):
    result = _quantized(network, to="float16", feed=_choose(network, None, network.feeds(4)))
    feeds = _fresh(network, 2, hard=True)
    # In the same evaluator, since a constant row is all rounding once it is normalised, even in float.
    expected, most = run_in_half(network.model, feeds), _explained(network, feeds, "float16")[1]
    optimised_run(result, feeds)
    assert (error := _error(network, expected, run_in_half(result, feeds))) <= most, f"it is {error:.1%} off"


def kept_weights_stay(network):
    if not network.layers:
        return
    name = _choose(network, *network.layers)
    node = next(node for graph in graphs(network.model.graph) for node in graph.node if node.name == name)
    [kept] = {
        tensor.name: tensor
        for tensor in network.model.graph.initializer
        if tensor.name in network.weights and tensor.name in node.input
    }.values()
    result = _quantized(network, keep=[name], to=_choose(network, "int8", "float16"))
    stored = (numpy_helper.to_array(tensor) for graph in graphs(result.graph) for tensor in graph.initializer)
    assert any(np.array_equal(np.sort(data, None), np.sort(numpy_helper.to_array(kept), None)) for data in stored)


def _for_an_npu(network):
    """None where it is rightly refused."""
    try:
        return _quantized(network, target="npu", feed=network.feeds(8))
    except onnxgraft.GraftError as error:
        assert any(block in network.blocks and words in str(error) for block, words in _REFUSED.items()), error
        return None


def budget_holds_on_an_npu(network):
    if result := _for_an_npu(network):
        fresh = _fresh(network, 8)
        error = _error(network, optimised_run(network.model, fresh), optimised_run(result, fresh))
        assert error <= _CHANCE * _BUDGETS["int8"], f"it is {error:.1%} off"


def the_emulator_agrees(network):
    """It needs onnxruntime-qnn. What is left to the CPU has a Compress before it."""
    if result := _for_an_npu(network):
        is_whole = all(node.op_type != "Compress" for node in result.graph.node)
        fresh, session = _fresh(network, 2), emulated(result.SerializeToString(), is_whole=is_whole)
        expected, on_npu = optimised_run(network.model, fresh), np.stack([session.run(None, x)[0] for x in fresh])
        here, there = (_error(network, expected, got) for got in (optimised_run(result, fresh), on_npu))
        assert there <= 1.3 * here + 0.02, f"it is {there:.1%} off, and {here:.1%} on the CPU"


NARROWING = (
    budget_holds_on_fresh_inputs,
    safe_without_a_feed,
    roughest_forms_hold_on_hard_inputs,
    float16_holds_on_a_gpu,
    kept_weights_stay,
    budget_holds_on_an_npu,
)
