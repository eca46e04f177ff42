"""Changes in the order of axes."""

from collections.abc import Sequence

import numpy as np

from onnxgraft.ir import Node, Unknown, Value
from onnxgraft.ops.elementwise import BROADCASTING, UNARY
from onnxgraft.ops.layout import permutation
from onnxgraft.ops.registry import axis_in
from onnxgraft.rewrite import RuleBuilder, rule
from onnxgraft.rewrite.cost import freed_by
from onnxgraft.rules.reshapes import is_reshape, reshaped

_ELEMENTWISE = UNARY | BROADCASTING | {"Clip", "PRelu", "Concat"}
_LARGEST_REGION = 24


def transposed(op: RuleBuilder, x: Value, perm: Sequence[int]) -> Value:
    """`x` transposed, through the Transpose that made it if one did."""
    if x.op == "Transpose":
        x, perm = x.operands[0], [permutation(x.node)[axis] for axis in perm]
    return x if list(perm) == sorted(perm) else op.Transpose(x, perm=perm)


@rule("Transpose")
def compose_transposes(op: RuleBuilder, node: Node) -> Value | None:
    """Two permutations are one, and the identity is none."""
    x, perm = node.inputs[0], permutation(node)
    return transposed(op, x, perm) if x.op == "Transpose" or list(perm) == sorted(perm) else None


@rule("Reshape")
def transpose_between_reshapes(op: RuleBuilder, node: Node) -> Value | None:
    """Leading axes need not be merged into one for a Transpose that leaves them in front."""
    turned = node.inputs[0]
    if turned.op != "Transpose" or not turned.has_one_reader or not is_reshape(stack := turned.operands[0]):
        return None
    first, *others = permutation(turned.node)
    extra = node.output.rank - turned.rank
    if first != 0 or extra < 1 or node.output.dims[extra + 1 :] != turned.dims[1:]:
        return None
    x = reshaped(op, stack.operands[0], node.output.dims[: extra + 1] + stack.dims[1:])
    return transposed(op, x, [*range(extra + 1), *(axis + extra for axis in others)])


@rule("Transpose")
def transpose_through_elementwise(op: RuleBuilder, node: Node) -> Value | None:
    """A Transpose moves up through elementwise operators, where it meets others and leaves fewer."""
    if node.inputs[0].op not in _ELEMENTWISE:
        return None
    region, perm = _region_above(node), permutation(node)
    if not any(value.op == "Transpose" for inner in region for value in inner.inputs):
        return None
    moved: dict[Value, Value] = {}
    for inner in region:
        for value in inner.inputs:
            if value not in moved:
                moved[value] = _permuted_operand(op, value, perm)
        axis = {"axis": perm.index(axis_in(inner["axis"], len(perm)))} if inner.op == "Concat" else {}
        moved[inner.output] = op.like(inner, *(moved[value] for value in inner.inputs), **axis).output
    return moved[node.inputs[0]] if len(op._nodes) < len(freed_by([node.output]).nodes) else None


def _region_above(transpose: Node) -> list[Node]:
    """The elementwise nodes of full rank that only this Transpose needs, in order."""
    inside = {transpose: None}
    pending = list(transpose.inputs)
    while pending and len(inside) < _LARGEST_REGION:
        value = pending.pop()
        if value.op not in _ELEMENTWISE or value.node in inside or value.graph is not transpose.graph:
            continue
        if value.rank == transpose.output.rank and not value.is_output and all(r in inside for r in value.readers):
            inside[value.node] = None
            pending += value.operands
    return list(inside)[:0:-1]


def _permuted_operand(op: RuleBuilder, value: Value, perm: Sequence[int]) -> Value:
    if value.omitted or all(size == 1 for size in value.dims):
        return value
    if value.const:
        data = value.numpy()
        return op.constant(np.expand_dims(data, tuple(range(len(perm) - data.ndim))).transpose(perm))
    if value.rank < len(perm):
        raise Unknown("it would have to be reshaped first")
    return transposed(op, value, perm)
