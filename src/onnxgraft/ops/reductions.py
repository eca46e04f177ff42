"""Operators that combine the elements along axes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from onnxgraft.ir import Array, Node, Shape, Unknown
from onnxgraft.ir import dim as dims
from onnxgraft.ops.elementwise import like_first_input
from onnxgraft.ops.facts import Facts
from onnxgraft.ops.registry import axes_in, axis_in, kernel, shape, symbolic
from onnxgraft.ops.traits import Trait, declare


def _log_sum_exp(x: Array, **where: Any) -> Any:
    return np.logaddexp.reduce(x, **where)


_REDUCERS: dict[str, Callable[..., Any]] = {
    "ReduceL1": lambda x, **where: np.abs(x).sum(**where),
    "ReduceL2": lambda x, **where: np.sqrt((x * x).sum(**where)),
    "ReduceLogSum": lambda x, **where: np.log(x.sum(**where)),
    "ReduceLogSumExp": _log_sum_exp,
    "ReduceMax": np.max,
    "ReduceMean": np.mean,
    "ReduceMin": np.min,
    "ReduceProd": np.prod,
    "ReduceSum": np.sum,
    "ReduceSumSquare": lambda x, **where: (x * x).sum(**where),
}
REDUCTIONS = tuple(_REDUCERS)

shape("Softmax", "LogSoftmax", "Hardmax")(like_first_input)

declare(Trait.ACCUMULATES, [*sorted(set(REDUCTIONS) - {"ReduceMax", "ReduceMin"}), "CumSum", "CumProd", "DFT", "STFT"])
declare(Trait.GROWS, "CumProd CumSum DFT ReduceL1 ReduceProd ReduceSum ReduceSumSquare STFT")
declare(Trait.POLE, "ReduceLogSum")
declare(Trait.LEVELLED, "Softmax Hardmax")
declare(Trait.RANKED, "ArgMax ArgMin Hardmax TopK")
declare(Trait.RANKED, "NonMaxSuppression", slice(2))


def reduced_axes(node: Node) -> list[int]:
    rank = node.inputs[0].rank
    if node.op in ("ArgMax", "ArgMin"):
        return [axis_in(node["axis"], rank)]
    return axes_in(node.ints("axes") or (() if node["noop_with_empty_axes"] else range(rank)), rank)


@shape(*REDUCTIONS, "ArgMax", "ArgMin")
def reduction_shape(node: Node, facts: Facts) -> Shape:
    sizes, axes = node.inputs[0].dims, reduced_axes(node)
    return tuple(1 if i in axes else size for i, size in enumerate(sizes) if node["keepdims"] or i not in axes)


@kernel(*REDUCTIONS)
def reduce(node: Node, x: Array, *_: Array | None) -> Any:
    if x.size == 0:
        if node.op == "ReduceMean" or x.dtype.kind != "f":
            raise Unknown("runtimes differ on the result for no elements")
        return NotImplemented
    where = {"axis": tuple(reduced_axes(node)), "keepdims": bool(node["keepdims"])}
    if node.op in ("ReduceMax", "ReduceMin", "ReduceLogSumExp") and np.isnan(x).any():
        raise Unknown("whether NaN wins depends on its position in ONNX Runtime")
    if node.op in ("ReduceMax", "ReduceMin"):
        return _REDUCERS[node.op](x, **where)
    result = _REDUCERS[node.op](x.astype(np.float64), **where)
    if x.dtype.kind in "iu":
        exact = node.op in ("ReduceSum", "ReduceProd", "ReduceL1", "ReduceSumSquare", "ReduceMean")
        if not exact or max(np.abs(result).max(), np.abs(x).max()) > min(2**53, np.iinfo(x.dtype).max):
            raise Unknown("runtimes round or overflow differently")
    elif not np.isfinite(x).all() and node.op == "ReduceLogSumExp":
        raise Unknown("runtimes differ on infinity")
    return result


@symbolic("ReduceProd", "ReduceSum")
def reduce_sizes(node: Node, x: Array, *_: Array | None) -> Any:
    return _REDUCERS[node.op](x, axis=tuple(reduced_axes(node)), keepdims=bool(node["keepdims"]))


@kernel("ArgMax", "ArgMin")
def arg_extreme(node: Node, x: Array) -> Any:
    if np.isnan(x).any():
        raise Unknown("whether NaN wins depends on its position in ONNX Runtime")
    return NotImplemented


@kernel("Softmax", "LogSoftmax", "Hardmax")
def softmax(node: Node, x: Array) -> Any:
    axis, rows = axis_in(node["axis"], x.ndim), x.astype(np.float64)
    if x.size == 0:
        return x
    if node.version < 13:  # all axes from `axis` on counted as one
        rows = rows.reshape(*x.shape[:axis], dims.low(dims.product(x.shape[axis:])))
    if not np.isfinite(rows.max(axis)).all():
        raise Unknown("runtimes differ on rows whose largest element is NaN or infinite")
    if node.op == "Hardmax":
        result = np.zeros_like(rows)
        np.put_along_axis(result, rows.argmax(axis, keepdims=True), 1, axis)
        return result.reshape(x.shape)
    rows -= rows.max(axis, keepdims=True)
    rows -= _log_sum_exp(rows, axis=axis, keepdims=True)
    return (rows if node.op == "LogSoftmax" else np.exp(rows)).reshape(x.shape)
