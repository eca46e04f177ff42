"""Deciding which nodes become constants."""

import math
from collections.abc import Container

from onnxgraft.io import views
from onnxgraft.ir import Node, Tensor, Value
from onnxgraft.ops import Inference
from onnxgraft.ops.effects import is_random
from onnxgraft.ops.evaluation import evaluate, expected_bytes, may_round_otherwise
from onnxgraft.ops.interpreter import interpret
from onnxgraft.ops.layout import RESHAPES, fixed_shape
from onnxgraft.rewrite.cost import Allowance, freed_by
from onnxgraft.targets.cpu.fusions import is_for_the_runtime

_LONGEST_CHAIN, _LARGEST_LINK = 32, 16 << 20


def fold(
    node: Node, allowance: Allowance, before_steps: Container[Value], inference: Inference
) -> dict[Value, Tensor] | None:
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
    if expected is None:
        return None
    is_on_the_way = not allowance.covers(expected, freed)
    if is_on_the_way and not _chain_pays(node, allowance, inference):
        return None
    if view := _view(node):
        return {node.output: view}
    results = interpret(node) if node.subgraphs else evaluate(node)
    if results is None or len(results) != len(node.outputs):
        return None
    folded = {value: data for value, data in zip(node.outputs, results, strict=True) if data and value in used}
    if any(may_round_otherwise(node, data) and value in before_steps for value, data in folded.items()):
        return None
    return folded if is_on_the_way or allowance.covers(sum(data.nbytes for data in folded.values()), freed) else None


def _chain_pays(first: Node, allowance: Allowance, inference: Inference) -> bool:
    """Whether the constant nodes from this one on end in results that are no larger than what they free."""
    chain, results = {first: None}, set(first.outputs)
    pending = first.children
    for node in pending:
        if len(chain) < _LONGEST_CHAIN and node not in chain and _is_foldable(node, results):
            inference.node(node, learn=False)
            chain[node] = None
            results.update(node.outputs)
            pending += node.children
    sizes = list(map(expected_bytes, chain))
    if len(chain) == 1 or not all(size is not None and size <= _LARGEST_LINK for size in sizes):
        return False
    ends = [value for node in chain for value in node.outputs if not value.is_read_only_by(chain.keys())]
    added = sum(expected_bytes(node) or 0 for node in {value.node for value in ends})
    return allowance.may_pass_through(added, freed_by(ends))


def _is_foldable(node: Node, known: Container[Value]) -> bool:
    has_operands = all(value.const or value.omitted or value in known for value in node.inputs)
    return has_operands and not (node.subgraphs or node.is_opaque or is_random(node) or is_for_the_runtime(node))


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
