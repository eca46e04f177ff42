"""Changes in the order of axes."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from onnxgraft.ir import Node, Unknown, Value
from onnxgraft.ops.elementwise import BROADCASTING, UNARY
from onnxgraft.ops.indexing import windows
from onnxgraft.ops.layout import fixed, pad_widths, permutation
from onnxgraft.ops.reductions import REDUCTIONS, reduced_axes
from onnxgraft.ops.registry import axis_in
from onnxgraft.rewrite import RuleBuilder, simplification
from onnxgraft.rewrite.cost import freed_by
from onnxgraft.rules.reshapes import is_reshape, reshaped
from onnxgraft.rules.slices import sliced

# Operators that can work in any order of axes.
_ANY_LAYOUT = UNARY | BROADCASTING | {"Clip", "PRelu", "Concat", "Pad", "Slice"}
_SOFTMAXES = ("Softmax", "LogSoftmax")
_LARGEST_REGION = 24


def transposed(op: RuleBuilder, x: Value, perm: Sequence[int]) -> Value:
    """`x` transposed, through the Transpose that made it if one did."""
    if x.op == "Transpose":
        x, perm = x.operands[0], [permutation(x.node)[axis] for axis in perm]
    return x if list(perm) == sorted(perm) else op.Transpose(x, perm=perm)


@simplification("Transpose")
def compose_transposes(op: RuleBuilder, node: Node) -> Value | None:
    """Two permutations are one, and the identity is none."""
    x, perm = node.inputs[0], permutation(node)
    return transposed(op, x, perm) if x.op == "Transpose" or list(perm) == sorted(perm) else None


@simplification("Reshape")
def transpose_between_reshapes(op: RuleBuilder, node: Node) -> Value | None:
    """Leading axes need not be merged into one for a Transpose that leaves them in front."""
    turned = node.inputs[0]
    if turned.op != "Transpose" or not turned.has_one_reader or not is_reshape(stack := turned.operands[0]):
        return None
    first, *others = permutation(turned.node)
    extra = node.output.rank - turned.rank
    if first != 0 or extra < 1 or node.output.dims[extra + 1 :] != turned.dims[1:]:
        return None
    source, shape = stack.operands[0], node.output.dims[: extra + 1] + stack.dims[1:]
    try:
        x = reshaped(op, source, shape)
    except Unknown:
        if op.opset < 14:
            return None
        x = op.Reshape(source, op.sizes(shape), allowzero=1)
    return transposed(op, x, [*range(extra + 1), *(axis + extra for axis in others)])


@simplification("Transpose")
def transpose_through_elementwise(op: RuleBuilder, node: Node) -> Value | None:
    """A Transpose moves up through elementwise operators, where it meets others and leaves fewer."""
    return _moved_up(op, node, _is_elementwise) if node.inputs[0].op in _ANY_LAYOUT else None


@simplification("Transpose", exact=False)
def transpose_through_reductions(op: RuleBuilder, node: Node) -> Value | None:
    """It also moves through Softmax and reductions, which then take other axes."""
    return _moved_up(op, node, _takes_any_axes) if _takes_any_axes(node.inputs[0]) else None


@simplification(*REDUCTIONS, exact=False)
def reduce_before_transpose(op: RuleBuilder, node: Node) -> Value | None:
    """Axes need not be moved to be reduced."""
    turned = node.inputs[0]
    if turned.op != "Transpose" or node["keepdims"] or not (axes := reduced_axes(node)):
        return None
    perm = permutation(turned.node)
    left = [source for axis, source in enumerate(perm) if axis not in axes]
    return (
        op.node(node.op, turned.operands[0], axes=sorted(perm[axis] for axis in axes), keepdims=0).output
        if left == sorted(left)
        else None
    )


def _is_elementwise(value: Value) -> bool:
    return value.op in _ANY_LAYOUT


def _takes_any_axes(value: Value) -> bool:
    if value.op in REDUCTIONS:
        # A reduction over the last axes may be part of a normalisation, which ONNX Runtime fuses only there.
        axes = sorted(reduced_axes(value.node))
        return bool(value.node["keepdims"]) and axes != list(range(value.rank - len(axes), value.rank))
    return value.op in _ANY_LAYOUT or (value.op in _SOFTMAXES and value.node.version >= 13)


def _moved_up(op: RuleBuilder, node: Node, passes: Callable[[Value], bool]) -> Value | None:
    region, perm = _region_above(node, passes), permutation(node)
    if not any(value.op == "Transpose" for inner in region for value in inner.inputs):
        return None
    moved: dict[Value, Value] = {}
    for inner in region:
        for value in _data(inner):
            if value not in moved:
                moved[value] = _permuted_operand(op, value, perm)
        moved[inner.output] = _in_layout(op, inner, [moved.get(value, value) for value in inner.inputs], perm)
    result = moved[node.inputs[0]]
    return result if len(op.added_nodes) < len(freed_by([node.output], [result]).nodes) else None


@simplification(*sorted(_ANY_LAYOUT))
def sink_transposes(op: RuleBuilder, node: Node) -> Value | None:
    """Equal Transposes of the operands become one of the result, on the way to another that it will cancel."""
    turned = [value for value in _data(node) if value.op == "Transpose"]
    if not turned or not _leads_to_transpose(node.output):
        return None
    perm = permutation(turned[0].node)
    back = sorted(range(len(perm)), key=perm.__getitem__)
    if node.output.rank != len(perm) or any(permutation(value.node) != perm for value in turned):
        return None
    if not all(value in turned or value.const or value.omitted for value in _data(node)):
        return None
    inputs = [_permuted_operand(op, value, back) if value in _data(node) else value for value in node.inputs]
    return op.Transpose(_in_layout(op, node, inputs, back), perm=perm)


def _leads_to_transpose(value: Value) -> bool:
    passed = [value]
    for result in itertools.islice(passed, _LARGEST_REGION):
        if any(reader.op == "Transpose" for reader in result.readers):
            return True
        passed += [reader.output for reader in result.readers if reader.op in _ANY_LAYOUT and not reader.is_hidden]
    return False


def _data(node: Node) -> tuple[Value, ...]:
    """The inputs that have the layout."""
    return node.inputs[:1] if node.op in ("Pad", "Slice", *REDUCTIONS) else node.inputs


def _in_layout(op: RuleBuilder, node: Node, inputs: Sequence[Value], perm: Sequence[int]) -> Value:
    """The node's result transposed, from its data transposed."""
    if node.op == "Pad":
        widths = pad_widths(node)
        pads = fixed(tuple(widths[axis][side] for side in (0, 1) for axis in perm))
        fill = node.input("constant_value") or node.attributes.get("value")
        return op.Pad(inputs[0], pads=pads, mode=node["mode"], constant_value=fill)
    if node.op == "Slice":
        return sliced(op, inputs[0], {perm.index(axis): window for axis, window in windows(node).items()})
    if node.op in REDUCTIONS:
        return op.node(node.op, inputs[0], axes=sorted(map(perm.index, reduced_axes(node)))).output
    axis = {"axis": perm.index(axis_in(node["axis"], len(perm)))} if node.op in ("Concat", *_SOFTMAXES) else {}
    return op.like(node, *inputs, **axis).output


def _region_above(transpose: Node, passes: Callable[[Value], bool]) -> list[Node]:
    """The nodes of full rank that it can pass and that only this Transpose needs, in order."""
    inside = {transpose: None}
    pending = list(transpose.inputs)
    while pending and len(inside) < _LARGEST_REGION:
        value = pending.pop()
        if not passes(value) or value.node in inside or value.graph is not transpose.graph:
            continue
        if value.rank == transpose.output.rank and not value.is_output and all(r in inside for r in value.readers):
            inside[value.node] = None
            pending += _data(value.node)
    return list(inside)[:0:-1]


def _permuted_operand(op: RuleBuilder, value: Value, perm: Sequence[int]) -> Value:
    if value.omitted or (value.op != "Transpose" and all(size == 1 for size in value.dims)):
        return value
    if value.const:
        data = value.numpy()
        return op.constant(np.expand_dims(data, tuple(range(len(perm) - data.ndim))).transpose(perm))
    if value.rank < len(perm):
        raise Unknown("it would have to be reshaped first")
    return transposed(op, value, perm)
