"""Deciding which nodes become constants."""

import math
from collections.abc import Container

from onnxgraft.io import views
from onnxgraft.ir import Node, Tensor, Value
from onnxgraft.ops.effects import is_random
from onnxgraft.ops.evaluation import evaluate, expected_bytes, may_round_otherwise
from onnxgraft.ops.interpreter import interpret
from onnxgraft.ops.layout import RESHAPES, fixed_shape
from onnxgraft.ops.runtime_support.fusions import is_for_the_runtime
from onnxgraft.rewrite.cost import Allowance, freed_by


def fold(node: Node, allowance: Allowance, before_steps: Container[Value]) -> dict[Value, Tensor] | None:
    """The data of each used output, if all of it is known and worth storing."""
    if node.output.contents is not None and (known := _known_contents(node)):
        return known
    for value in node.reads:
        if value.const is None and not value.omitted:
            return None
    if is_random(node) or is_for_the_runtime(node):
        return None
    used = [value for value in node.outputs if value.is_used]
    freed, expected = freed_by(used), 0 if node.subgraphs else expected_bytes(node)
    if expected is None or not allowance.covers(expected, freed):
        return None
    if view := _view(node):
        return {node.output: view}
    results = interpret(node) if node.subgraphs else evaluate(node)
    if results is None or len(results) != len(node.outputs):
        return None
    folded = {value: data for value, data in zip(node.outputs, results, strict=True) if data and value in used}
    if any(may_round_otherwise(node, data) and value in before_steps for value, data in folded.items()):
        return None
    return folded if allowance.covers(sum(data.nbytes for data in folded.values()), freed) else None


def _view(node: Node) -> Tensor | None:
    """The result, where it can be had without reading the weights."""
    data = node.inputs[0].const if node.inputs else None
    if data is None or node.op == "Identity":
        return data
    if node.op in RESHAPES and views.is_large(data):
        return views.reshaped(data, shape) if math.prod(shape := fixed_shape(node.output)) == data.size else None
    if node.op == "Transpose" and views.is_large(data) and node["perm"] in (None, (1, 0)) and len(data.shape) == 2:
        return views.transposed(data)
    return None


def _known_contents(node: Node) -> dict[Value, Tensor] | None:
    """Sizes can be constant although the tensors that have them are not."""
    known = {}
    for value in node.outputs:
        contents = value.contents
        if contents is None or value.dtype is None or not all(isinstance(item, int) for item in contents.flat):
            return None
        known[value] = Tensor(contents.astype(value.dtype.numpy))
    return known
