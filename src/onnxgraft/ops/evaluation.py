"""Computing a node whose inputs are constants."""

import itertools
import math

import numpy as np

from onnxgraft.errors import blame
from onnxgraft.ir import Impossible, Node, Tensor, Unknown, Value
from onnxgraft.ops import onnx_fallback
from onnxgraft.ops.registry import KERNELS, SYMBOLIC

# These are computed even where the size of the result is not known beforehand: it is never much above the input's.
_SELECTING = frozenset(
    "NonZero Unique Compress NonMaxSuppression Range StringSplit TopK MaxPool AveragePool LpPool".split()
)
# These move elements, or round as IEEE 754 says, so that every runtime gives the same bits.
_EXACT = frozenset(
    "CastLike Ceil Clip Compress Floor GatherElements GatherND If OneHot Pad Range Reciprocal ReduceMax ReduceMin Relu "
    "Round ScatterElements ScatterND Sign Sqrt TopK Trilu".split()
)


def may_round_otherwise(node: Node, result: Tensor) -> bool:
    """Whether a runtime's kernel may differ from ours in the last bit. On whole numbers they agree."""
    exact = not result.dtype.is_float or node.op in _EXACT or (node.op in SYMBOLIC and not node.op.startswith("Reduce"))
    return not exact and bool((np.rint(data := result.numpy()) != data).any())


def expected_bytes(node: Node) -> int | None:
    """The size of the results, or None if it could be any."""
    if node.is_hidden:
        return None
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
                results = onnx_fallback.evaluate(node, inputs)
            paired = itertools.zip_longest(node.outputs, results if isinstance(results, list) else [results])
            return [None if value.omitted else _checked(value, result) for value, result in paired]
    except (Unknown, Impossible):
        return None
    except Exception as error:
        blame(error, "kernel", node.op, node)
        raise


def _checked(value: Value, result: object) -> Tensor:
    """Inference and evaluation are written apart, so each checks the other."""
    if value.dtype is None or result is None or isinstance(result, list | dict):
        raise Unknown("only tensors can be stored")
    array = np.asarray(result)
    if array.dtype != value.dtype.numpy:
        array = array.astype(value.dtype.numpy)
    pairs = zip(value.dims, array.shape, strict=False)
    if array.ndim != value.rank or any(isinstance(a, int) and a != b for a, b in pairs):
        raise Unknown("the result's shape is not the inferred one")
    return Tensor(array)
