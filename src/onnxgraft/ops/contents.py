"""Following the elements of small integer tensors, which is where models keep sizes."""

import itertools
import math
from typing import Any

import numpy as np

from onnxgraft.ir import Array, Dim, DType, Node, Value
from onnxgraft.ir import dim as dims
from onnxgraft.ops.facts import Facts
from onnxgraft.ops.registry import MALFORMED, SYMBOLIC

MAX_ELEMENTS = 32
MAX_WEIGHT = 48
_RANGES = {DType.INT64: (-(2**63), 2**63 - 1), DType.INT32: (-(2**31), 2**31 - 1), DType.BOOL: (0, 1)}


def is_followed(value: Value) -> bool:
    shape = value.shape
    if value.dtype not in _RANGES or shape is None:
        return False
    sizes = [size for size in shape if isinstance(size, int)]
    return len(sizes) == len(shape) and math.prod(sizes) <= MAX_ELEMENTS >= max(sizes, default=0)


def contents_of(value: Value) -> Array | None:
    if value._sizes is None and value.const and is_followed(value):
        value._sizes = value.numpy().astype(np.int64).astype(object)
    return value._sizes


def follow(node: Node, facts: Facts) -> None:
    """Sets the contents of a node's followed outputs."""
    results = [None] * len(node.outputs)
    if function := SYMBOLIC.get(node.op):
        inputs = [contents_of(value) for value in node.inputs]
        if node.op in ("Shape", "Size") or all(
            x is not None or v.omitted for x, v in zip(inputs, node.inputs, strict=True)
        ):
            try:
                found = function(node, *inputs)
                results = found if isinstance(found, list) else [found]
            except MALFORMED:
                pass
    for value, result in itertools.zip_longest(node.outputs, results[: len(node.outputs)]):
        if is_followed(value):
            set_contents(value, result, facts)


def set_contents(value: Value, known: Any, facts: Facts) -> None:
    """Each element that is not known becomes a symbol of its own."""
    assert value.dtype
    least, most = _RANGES[value.dtype]
    contents = np.full([dims.low(size) for size in value.dims], None, object)
    if np.shape(known) == contents.shape:
        contents[...] = known
    flat = contents.reshape(-1)
    for index, element in enumerate(flat.tolist()):
        if isinstance(element, bool | np.generic):
            flat[index] = int(element)
        elif element is None or not _fits(element, least, most):
            flat[index] = facts.symbol((value, "element", index), low=least, high=most)
    value._sizes = contents


def _fits(element: Dim, least: int, most: int) -> bool:
    """Whether computing it cannot have wrapped around. Modest sums and products of sizes never do."""
    if isinstance(element, int):
        return least <= element <= most
    if dims.weight(element) > MAX_WEIGHT:
        return False
    of_sizes = all(max(-atom.low, atom.high) <= dims.LARGEST_SIZE and atom.low >= 0 for atom in dims.symbols(element))
    if of_sizes and max(map(abs, element.terms.values())) ** 2 <= most:
        return True
    return least <= dims.low(element) and dims.high(element) <= most
