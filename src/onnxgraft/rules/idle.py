"""Nodes that do nothing."""

from onnxgraft.ir import Node, Value
from onnxgraft.ir import dim as dims
from onnxgraft.ops.effects import is_random
from onnxgraft.ops.indexing import windows
from onnxgraft.ops.layout import RESHAPES, pad_widths
from onnxgraft.ops.reductions import reduced_axes
from onnxgraft.rewrite import RuleBuilder, simplification


@simplification("Identity")
def drop_identity(op: RuleBuilder, node: Node) -> Value:
    """An Identity is its input."""
    return node.inputs[0]


@simplification("Dropout")
def drop_dropout(op: RuleBuilder, node: Node) -> Value | None:
    """Outside training, Dropout passes its input on."""
    return None if is_random(node) or any(mask.is_used for mask in node.outputs[1:]) else node.inputs[0]


@simplification(*RESHAPES, "Expand", "Tile")
def drop_same_shape(op: RuleBuilder, node: Node) -> Value | None:
    """Reshaping or repeating to the same shape changes nothing."""
    return node.inputs[0] if node.output.dims == node.inputs[0].dims else None


@simplification("Slice")
def drop_whole_slice(op: RuleBuilder, node: Node) -> Value | None:
    """A forward Slice that keeps the shape takes everything."""
    x = node.inputs[0]
    if node.output.dims != x.dims:
        return None
    return x if all(w.step > 0 or dims.at_most(x.dims[axis], 1) for axis, w in windows(node).items()) else None


@simplification("Pad")
def drop_empty_pad(op: RuleBuilder, node: Node) -> Value | None:
    """Padding by nothing."""
    return node.inputs[0] if all(widths == (0, 0) for widths in pad_widths(node)) else None


@simplification("Concat", "Split", "Sum", "Max", "Min", "Mean")
def drop_single_part(op: RuleBuilder, node: Node) -> Value | None:
    """Joining one tensor, or splitting into one."""
    return node.inputs[0] if len(node.outputs if node.op == "Split" else node.inputs) == 1 else None


@simplification("ReduceSum", "ReduceMean", "ReduceProd", "ReduceMax", "ReduceMin")
def drop_reduction_of_one(op: RuleBuilder, node: Node) -> Value | None:
    """Reducing axes of size 1 at most removes them."""
    x, axes = node.inputs[0], reduced_axes(node)
    if any(x.dims[axis] != 1 for axis in axes):
        return None
    return x if node["keepdims"] or not axes else op.Squeeze(x, axes=sorted(axes))


@simplification("Relu", "Abs", "Floor", "Ceil", "Round", "Neg", "Not")
def drop_repetition(op: RuleBuilder, node: Node) -> Value | None:
    """Some operators do nothing the second time, and some undo themselves."""
    (inner,) = node.inputs
    if inner.op != node.op:
        return None
    return inner.operands[0] if node.op in ("Neg", "Not") else inner
