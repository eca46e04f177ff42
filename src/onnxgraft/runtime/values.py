"""Making a model give its inner values."""

from collections.abc import Iterable

import numpy as np

from onnxgraft.ir import DType, Graph, Node, Value
from onnxgraft.model import Model
from onnxgraft.ops import Builder
from onnxgraft.rewrite.dead import prune_model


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
