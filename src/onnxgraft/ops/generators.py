"""Operators that make a tensor from a description of it."""

from typing import Any

import numpy as np

from onnxgraft.ir import Array, DType, Node, Shape, Tensor, Unknown
from onnxgraft.ir import dim as dims
from onnxgraft.ops.facts import Facts
from onnxgraft.ops.layout import fixed_shape
from onnxgraft.ops.registry import Sizes, dtype, kernel, mover, shape

RANDOM = frozenset("Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike".split())


def is_random(node: Node) -> bool:
    if node.op == "Dropout" and (training := node.input("training_mode")):
        return training.const is None or bool(training.numpy().any())
    return node.op in RANDOM or (node.op == "Dropout" and node.version < 7)


def filling(node: Node) -> Tensor:
    """The one element of a ConstantOfShape."""
    value: Tensor = node["value"] or Tensor(np.zeros(1, np.float32))
    return value


@dtype("ConstantOfShape")
def constant_of_shape_type(node: Node) -> DType:
    return filling(node).dtype


@shape("ConstantOfShape")
def constant_of_shape_shape(node: Node, facts: Facts) -> Shape:
    return node.inputs[0].elements()


@mover("ConstantOfShape")
def constant_of_shape(node: Node, _: Array) -> Array:
    return np.broadcast_to(filling(node).numpy().reshape(()), fixed_shape(node.output))


@shape("Range")
def range_shape(node: Node, facts: Facts) -> Sizes:
    try:
        (start,), (limit,), (step,) = (value.elements() for value in node.inputs)
    except Unknown:
        return (None,)
    if not isinstance(step, int):
        return (None,)
    span = limit - start if step > 0 else start - limit
    return (dims.maximum((span + abs(step) - 1) // abs(step), 0),)


@kernel("Range")
def arange(node: Node, start: Array, limit: Array, step: Array) -> Any:
    if start.dtype.kind in "iu":
        return np.arange(start.item(), limit.item(), step.item())
    count = np.ceil((limit.item() - start.item()) / step.item())
    if not count <= 1 << 20 or count != np.ceil((limit - start) / step):
        raise Unknown("the length is too large, or hangs on rounding")
    values = start.item() + np.arange(count) * step.item()
    summed = np.cumsum([start.item(), *[step.item()] * (len(values) - 1)], dtype=start.dtype)[: len(values)]
    if not np.allclose(summed, values, rtol=1e-6, atol=0):
        raise Unknown("runtimes that add up the steps drift from those that multiply")
    return summed
