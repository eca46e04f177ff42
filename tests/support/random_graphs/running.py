"""ONNX Runtime as the judge of random graphs, and where it cannot be one."""

import numpy as np
import onnxruntime as ort
from onnx import helper

ort.set_default_logger_severity(4)
_OPTIONS = ort.SessionOptions()
_OPTIONS.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
_OPTIONS.intra_op_num_threads = 1
_OPTIONS.log_severity_level = 4
# Its planner reuses buffers between values whose dimensions have equal names, which we feed unequal sizes.
_OPTIONS.enable_mem_reuse = _OPTIONS.enable_mem_pattern = _OPTIONS.enable_cpu_mem_arena = False


def load(model, required=False):
    try:
        return ort.InferenceSession(model.SerializeToString(), _OPTIONS, ["CPUExecutionProvider"], enable_fallback=0)
    except Exception:
        if required:
            raise
        return None


def run_or_none(session, feed):
    try:
        return session.run(None, feed)
    except Exception:
        return None


def _has_nan(node, x, *_):
    return x.dtype.kind == "f" and np.isnan(x).any()


def _is_empty(node, x, *_):
    return x.size == 0


def _leaves_gaps(node, *parts):
    """An empty part is not checked, but its size on the axis counts."""
    axis = _attribute(node, "axis")
    if len({x.ndim for x in parts}) > 1 or not -parts[0].ndim <= axis < parts[0].ndim:
        return False
    others = {tuple(np.delete(x.shape, axis)) for x in parts}
    return len(others) > 1 and any(x.shape[axis] and not x.size for x in parts)


def _attribute(node, name):
    return next((helper.get_attribute_value(item) for item in node.attribute if item.name == name), None)


def _opens_beside_zero(node, x, target):
    return _attribute(node, "allowzero") and 0 in target and -1 in target


def _enlarges(node, x, slope):
    return slope.ndim > x.ndim or any(a == 1 != b for a, b in zip(x.shape[::-1], slope.shape[::-1], strict=False))


def _outgrows_data(node, x):
    return _attribute(node, "count_include_pad") and (np.array(_attribute(node, "kernel_shape")) > x.shape[2:]).any()


def _collects_nothing(node, turns, _, *state):
    return turns < 1 and len(node.output) > len(state)


def _has_other_labels(node, scores, labels, *_):
    return labels.shape != scores.shape[:1] + scores.shape[2:]


def _has_unsorted_axes(node, *_):
    axes = _attribute(node, "axes") or []
    return min(axes, default=0) >= 0 and axes != sorted(axes)


def _has_no_variance(node, x):
    axes = tuple(_attribute(node, "axes") or (0, 2, 3))
    return not x.size or (x.max(axes) == x.min(axes)).any()


def _divides_by_zero(node, a, b):
    return b.dtype.kind in "iu" and not b.all()


# Faults of ONNX Runtime 1.32: the operators, the inputs that show it, and what happens. The generator avoids them.
RUNTIME_FAULTS = [
    ("ReduceMax ReduceMin ArgMax ArgMin TopK MaxPool GlobalMaxPool Hardmax Unique", _has_nan, "NaN wins by position"),
    ("Div Mod", _divides_by_zero, "the process may die"),
    ("Det Einsum EyeLike GridSample GRU LSTM RNN RoiAlign Trilu Unique", _is_empty, "the process may die"),
    ("GroupNormalization InstanceNormalization LayerNormalization RMSNormalization", _is_empty, "the process may die"),
    ("Reshape", _opens_beside_zero, "it runs, though ONNX forbids -1 beside a literal 0"),
    ("PRelu", _enlarges, "it runs, though ONNX forbids a slope that enlarges the result"),
    ("AveragePool", _outgrows_data, "its versions divide by different counts"),
    ("Attention", _is_empty, "some of its versions refuse"),
    ("GatherND", _is_empty, "indices that are out of range pass"),
    ("Loop", _collects_nothing, "the shape of the empty result is made up from what it has inferred of the body"),
    ("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss", _has_other_labels, "labels of another shape pass"),
    ("Squeeze", _has_unsorted_axes, "before opset 11 it infers a false shape, as onnx does"),
    ("MeanVarianceNormalization", _has_no_variance, "it lacks the epsilon of ONNX's definition, and gives NaN"),
    ("Concat", _leaves_gaps, "part of the result is never written"),
]
_FAULTS_BY_OPERATOR = {}
for ops, shows, _ in RUNTIME_FAULTS:
    for op in ops.split():
        _FAULTS_BY_OPERATOR.setdefault(op, []).append(shows)


def meets_runtime_fault(node, inputs):
    return any(shows(node, *inputs) for shows in _FAULTS_BY_OPERATOR.get(node.op_type, ()))
