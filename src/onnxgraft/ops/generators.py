"""Operators that make a tensor from a description of it."""

from typing import Any

import numpy as np

from onnxgraft.ir import Array, DType, Node, Shape, Tensor, Unknown, well_formed
from onnxgraft.ir import dim as dims
from onnxgraft.ops.facts import Facts
from onnxgraft.ops.layout import fixed_shape, only_element
from onnxgraft.ops.registry import Sizes, dtype, kernel, mover, shape
from onnxgraft.ops.traits import EVERY, Trait, declare

# It rounds a float to get its length.
declare(Trait.STEP, "Range", EVERY)


def filling(node: Node) -> Tensor:
    """The one element of a ConstantOfShape."""
    value: Tensor = node["value"] or Tensor(np.zeros(1, np.float32))
    return value


@dtype("ConstantOfShape")
def constant_of_shape_type(node: Node) -> DType:
    return filling(node).dtype


@shape("ConstantOfShape")
def constant_of_shape_shape(node: Node, facts: Facts) -> Shape:
    well_formed(filling(node).size == 1, "its value is not one element")
    return node.inputs[0].elements()


@mover("ConstantOfShape")
def constant_of_shape(node: Node, _: Array) -> Array:
    return np.broadcast_to(filling(node).numpy().reshape(()), fixed_shape(node.output))


@shape("Range")
def range_shape(node: Node, facts: Facts) -> Sizes:
    try:
        start, limit, step = map(only_element, node.inputs)
    except Unknown:
        return (None,)
    if not isinstance(step, int) or step == 0:
        return (None,)
    span = limit - start if step > 0 else start - limit
    return (dims.maximum((span + abs(step) - 1) // abs(step), 0),)


@kernel("Range")
def arange(node: Node, start: Array, limit: Array, step: Array) -> Any:
    well_formed(start.size == limit.size == step.size == 1 and step.item() != 0, "it needs three numbers, and a step")
    if start.dtype.kind in "iu":
        return np.arange(start.item(), limit.item(), step.item())
    count = np.ceil((limit.item() - start.item()) / step.item())
    if not abs(count) <= 1 << 20 or count != np.ceil((limit - start) / step):
        raise Unknown("the length is too large, or hangs on rounding")
    values = start.item() + np.arange(count) * step.item()
    summed = np.cumsum([start.item(), *[step.item()] * (len(values) - 1)], dtype=start.dtype)[: len(values)]
    if not np.allclose(summed, values, rtol=1e-6, atol=0):
        raise Unknown("runtimes that add up the steps drift from those that multiply")
    return summed
