"""Following the elements of small integer tensors, which is where models keep sizes."""

import itertools
from typing import Any

import numpy as np

from onnxgraft.errors import blame
from onnxgraft.ir import Array, Dim, DType, Impossible, Node, Type, Unknown, Value
from onnxgraft.ir import dim as dims
from onnxgraft.ops.facts import Facts
from onnxgraft.ops.layout import fixed_shape
from onnxgraft.ops.registry import SYMBOLIC

MAX_ELEMENTS = 32
MAX_WEIGHT = 48
# With the least and the most that each can hold.
FOLLOWED_TYPES = {DType.INT64: (-(2**63), 2**63 - 1), DType.INT32: (-(2**31), 2**31 - 1), DType.BOOL: (0, 1)}


def is_followed(value: Value) -> bool:
    dtype, shape, _, _ = value.known
    if dtype not in FOLLOWED_TYPES or shape is None:
        return False
    count = 1
    for size in shape:
        if not isinstance(size, int) or size > MAX_ELEMENTS:
            return False
        count *= size
    return count <= MAX_ELEMENTS


def contents_of(value: Value) -> Array | None:
    if value.contents is None and value.const and is_followed(value):
        value.proven = Type(value.dtype, value.shape, None, value.numpy().astype(np.int64).astype(object))
    return value.contents


def follow(node: Node, facts: Facts) -> None:
    """Sets the contents of a node's followed outputs."""
    results = [None] * len(node.outputs)
    if (function := SYMBOLIC.get(node.op)) and not node.is_hidden:
        inputs = [contents_of(value) for value in node.inputs]
        if node.op in ("Shape", "Size") or all(
            x is not None or v.omitted for x, v in zip(inputs, node.inputs, strict=True)
        ):
            try:
                found = function(node, *inputs)
                results = found if isinstance(found, list) else [found]
            except (Unknown, Impossible):
                pass
            except Exception as error:
                blame(error, "kernel on sizes", node.op, node)
                raise
    for value, result in itertools.zip_longest(node.outputs, results[: len(node.outputs)]):
        if is_followed(value):
            set_contents(value, result, facts)


def set_contents(value: Value, known: Any, facts: Facts) -> None:
    """Each element that is not known becomes a symbol of its own."""
    assert value.dtype
    least, most = FOLLOWED_TYPES[value.dtype]
    contents = np.empty(fixed_shape(value), object)  # of None
    if getattr(known, "shape", ()) == contents.shape:
        contents[...] = known
    flat = contents.reshape(-1)
    for index, element in enumerate(flat.tolist()):
        if isinstance(element, (bool, np.generic)):
            flat[index] = int(element)
        elif element is None or not _fits(element, least, most):
            flat[index] = facts.symbol((value, "element", index), low=least, high=most)
    value.proven = Type(value.dtype, value.shape, None, contents)


def _fits(element: Dim, least: int, most: int) -> bool:
    """Whether it cannot have overflowed its integer type. We assume that modest arithmetic on sizes does not."""
    if isinstance(element, int):
        return least <= element <= most
    if dims.weight(element) > MAX_WEIGHT:
        return False
    if (atom := element.atom) and least <= atom.low and atom.high <= most:
        return True
    of_sizes = all(max(-atom.low, atom.high) <= dims.LARGEST_SIZE and atom.low >= 0 for atom in dims.symbols(element))
    if of_sizes and max(map(abs, element.terms.values())) ** 2 <= most:
        return True
    return least <= dims.low(element) and dims.high(element) <= most
