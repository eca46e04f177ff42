"""A model's inner values: their types and sizes, and making it give them."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from onnxgraft.ir import DType, Graph, Node, Value
from onnxgraft.model import Model
from onnxgraft.ops import Builder
from onnxgraft.ops.declarations import as_proven
from onnxgraft.passes.shapes import annotate
from onnxgraft.rewrite.dead import prune_model


def typed(model: Model, inputs: Mapping[str, Any] | None = None) -> Model:
    """A copy whose values have their inferred types, at the sizes of these inputs."""
    copy = model.copy()
    for value in copy.graph.inputs:
        if isinstance(array := (inputs or {}).get(value.name), np.ndarray):
            value.shape = array.shape
    annotate(copy, as_proven)
    return copy


def bytes_in(value: Value) -> int:
    """0 where its size is open."""
    if value.dtype is None or value.shape is None:
        return 0
    return math.prod(size if isinstance(size, int) else 0 for size in value.shape) * value.dtype.bits // 8


def peak_bytes(graph: Graph) -> int:
    """The most that inputs and results take at once, if the nodes run in order and free what is no longer read."""
    nodes = graph.sorted_nodes()
    last_reader = {value: node for node in nodes for value in node.reads if not value.is_output}
    held = {value: bytes_in(value) for value in graph.inputs if value.default is None}
    now = peak = sum(held.values())
    for node in nodes:
        # What follows from weights alone is computed once, when the model loads.
        if any(value in held or (value.graph is not graph and not value.const) for value in node.reads):
            held.update(results := {value: bytes_in(value) for value in node.outputs})
            now += sum(results.values())
        peak = max(peak, now + max(map(peak_bytes, node.subgraphs), default=0))
        now -= sum(held.get(value, 0) for value in set(node.reads) if last_reader.get(value) is node)
    return peak


def show(model: Model, names: Iterable[str]) -> None:
    """Adds these values of the main graph to its outputs, if it has them. Nothing is claimed of their shapes."""
    values = {value.name: value for value in model.graph.values() if not value.is_output}
    shown = [values[name] for name in dict.fromkeys(names) if name in values]
    for value in shown:
        value.undeclare()
    model.graph.outputs += tuple(shown)


def giving(model: Model, names: Iterable[str]) -> Model:
    """A copy whose outputs are these values of the main graph. It has the same inputs, and only the nodes needed."""
    copy = model.copy()
    values = {value.name: value for value in copy.graph.values()}
    copy.graph.outputs = [values[name] for name in dict.fromkeys(names)]
    prune_model(copy)
    return copy


def can_hoist(graph: Graph) -> bool:
    """Whether only operators that `hoisted` knows stand between a graph and the main one."""
    owner = graph.owner
    if owner is None:
        return True
    known = owner.op in ("If", "Loop") or (owner.op == "Scan" and not owner.is_opaque and owner.version >= 9)
    return known and not owner.is_opaque and owner.graph is not None and can_hoist(owner.graph)


def hoisted(vector: Value) -> Value:
    """Leads a float vector out of its subgraphs, by new outputs.

    In the main graph it is empty if its branch was not taken, and holds all iterations of a loop, one after another.
    """
    body = vector.graph
    assert body
    if body.owner is None:
        return vector
    owner, outer = body.owner, body.parent
    assert outer
    if owner.op == "If":
        for branch in owner.subgraphs:
            branch.outputs += (_vector(Builder(branch).Identity(vector if branch is body else _empty(branch))),)
        return hoisted(_new_result(owner, len(owner.outputs)))
    if owner.op == "Loop":
        # As a state, since its length may change from one iteration to the next.
        states, so_far = len(body.inputs) - 2, _vector(Value())
        owner.inputs = (*owner.inputs, *[None] * (2 - len(owner.inputs)), _empty(outer))
        body.inputs += (so_far,)
        joined = _vector(Builder(body).Concat(so_far, vector, axis=0))
        body.outputs = (*body.outputs[: states + 1], joined, *body.outputs[states + 1 :])
        return hoisted(_new_result(owner, states))
    body.outputs += (_vector(vector),)
    for name in owner.attributes.keys() & {"scan_output_axes", "scan_output_directions"}:
        owner[name] += (0,)
    return hoisted(Builder(outer).Reshape(_new_result(owner, len(owner.outputs)), [-1]))


def _vector(value: Value) -> Value:
    value.dtype, value.shape = DType.FLOAT, (-1,)
    return value


def _empty(graph: Graph) -> Value:
    return graph.add_constant(np.zeros(0, np.float32))


def _new_result(node: Node, position: int) -> Value:
    result = Value()
    result.producer, result.graph = node, node.graph
    node.outputs = (*node.outputs[:position], result, *node.outputs[position:])
    return result
