"""Computing a node whose inputs are constants."""

import math

import numpy as np

from onnxgraft.ir import Node, Tensor, Unknown, Value
from onnxgraft.ops import borrowed
from onnxgraft.ops.registry import KERNELS, MALFORMED

# Without a fixed shape a result's size cannot be told beforehand. These never give much more than they take.
_SELECTING = frozenset(
    "NonZero Unique Compress NonMaxSuppression Range StringSplit TopK MaxPool AveragePool LpPool".split()
)


def expected_bytes(node: Node) -> int | None:
    """The size of the results, or None if it could be any."""
    total = 0
    for value in node.outputs:
        if value.omitted:
            continue
        if value.dtype is None or value.shape is None:
            return None
        sizes = [size for size in value.shape if isinstance(size, int)]
        if len(sizes) == len(value.shape):
            total += math.prod(sizes) * value.dtype.bits // 8
        elif node.op not in _SELECTING:
            return None
    return total


def evaluate(node: Node) -> list[Tensor | None] | None:
    """A tensor for each output that is not omitted, or None if we cannot be sure of them."""
    inputs = [None if value.omitted else value.numpy() for value in node.inputs]
    try:
        with np.errstate(all="ignore"):
            results = KERNELS[node.op](node, *inputs) if node.op in KERNELS else NotImplemented
            if results is NotImplemented:
                results = borrowed.evaluate(node, inputs)
            paired = zip(node.outputs, results if isinstance(results, list) else [results], strict=True)
            return [None if value.omitted else _checked(value, result) for value, result in paired]
    except MALFORMED:
        return None


def _checked(value: Value, result: object) -> Tensor:
    """Inference and evaluation are written apart, so each checks the other."""
    if value.dtype is None or result is None or isinstance(result, list | dict):
        raise Unknown("only tensors can be stored")
    array = np.asarray(result)
    if array.dtype != value.dtype.numpy:
        array = array.astype(value.dtype.numpy)
    if any(isinstance(a, int) and a != b for a, b in zip(value.dims, array.shape, strict=True)):
        raise Unknown("the result's shape is not the inferred one")
    return Tensor(array)
