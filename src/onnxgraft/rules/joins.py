"""Joining tensors, and taking joined ones apart."""

from onnxgraft.ir import Node, Unknown, Value
from onnxgraft.ops.indexing import windows
from onnxgraft.ops.layout import is_nonempty
from onnxgraft.ops.patterns import scalar
from onnxgraft.ops.registry import axis_in
from onnxgraft.rewrite import RuleBuilder, simplification
from onnxgraft.targets.cpu.kernels import refuses_concat, splits_as_specified

# Beyond this, flattening a growing chain of Concats again and again would take quadratic time.
_MOST_PARTS = 64


def _along(value: Value, op: str, axis: int) -> bool:
    return value.op == op and axis_in(value.node["axis"], value.rank) == axis


@simplification("Concat")
def flatten_concats(op: RuleBuilder, node: Node) -> Value | None:
    """A Concat takes the parts of a Concat on the same axis, and leaves out empty parts."""
    axis, parts = axis_in(node["axis"], node.output.rank), list[Value]()
    for part in node.inputs:
        if _along(part, "Concat", axis) and part.has_one_reader and len(part.operands) < _MOST_PARTS:
            parts += part.operands
        elif part.dims[axis] != 0:
            parts.append(part)
    if not parts or parts == list(node.inputs):
        return None
    joined = op.like(node, *parts).output
    misfit = refuses_concat([part.dims for part in node.inputs], joined.dims, axis)
    same = joined.shape == node.output.shape or any(is_nonempty(part.dims) for part in parts)
    return joined if same or misfit else None


@simplification("Concat")
def concat_of_split(op: RuleBuilder, node: Node) -> Value | None:
    """Joining all the parts of a Split in order gives its input back."""
    first = node.inputs[0]
    if _along(first, "Split", axis_in(node["axis"], first.rank)) and first.node.outputs == node.inputs:
        return first.operands[0]
    return None


def _parts_line_up(joined: Value, axis: int) -> bool:
    """False where an empty part could have other sizes, which Concat tolerates."""
    others = {value.dims[:axis] + value.dims[axis + 1 :] for value in (joined, *joined.operands)}
    return len(others) == 1


@simplification("Split")
def split_of_concat(op: RuleBuilder, node: Node) -> tuple[Value, ...] | None:
    """Splitting at the seams of a Concat gives its parts back."""
    joined = node.inputs[0]
    axis = axis_in(node["axis"], joined.rank)
    if _along(joined, "Concat", axis) and [v.dims for v in joined.operands] == [v.dims for v in node.outputs]:
        return joined.operands
    return None


@simplification("Slice")
def slice_of_concat(op: RuleBuilder, node: Node) -> Value | None:
    """A Slice from seam to seam of a Concat is one of its parts."""
    joined = node.inputs[0]
    if joined.op != "Concat" or len(cuts := windows(node)) != 1:
        return None
    ((axis, window),) = cuts.items()
    if not _along(joined, "Concat", axis) or not _parts_line_up(joined, axis):
        return None
    start, end, step = window.clamped(joined.dims[axis])
    for part in joined.operands:
        if (start, end, step) == (0, part.dims[axis], 1):
            return part
        start, end = start - part.dims[axis], end - part.dims[axis]
    return None


@simplification("SequenceAt")
def item_of_sequence(op: RuleBuilder, node: Node) -> Value | None:
    """An item at a constant position is the tensor that was put there."""
    sequence, position = node.inputs
    return _item(sequence.operands, position) if sequence.op == "SequenceConstruct" else None


def _item(items: tuple[Value, ...], position: Value) -> Value:
    index = scalar(position)
    if not isinstance(index, int) or not -len(items) <= index < len(items):
        raise Unknown("the position is not constant, or out of range")
    return items[index]


@simplification("SplitToSequence")
def sequence_into_split(op: RuleBuilder, node: Node) -> dict[Value, Value] | None:
    """A sequence of known parts that is only read at constant positions is a Split."""
    x, readers, lengths = node.inputs[0], node.output.readers, node.input("split")
    if lengths is None or node.output.is_output or not all(r.op == "SequenceAt" and not r.is_hidden for r in readers):
        return None
    if not splits_as_specified(node):
        return None
    parts, total = lengths.numpy().reshape(-1).tolist(), x.dims[axis_in(node["axis"], x.rank)]
    if lengths.rank == 0:
        if not isinstance(total, int) or not 0 < total <= parts[0] * _MOST_PARTS:
            return None
        parts = [min(parts[0], total - start) for start in range(0, total, parts[0])]
    split = op.node("Split", x, axis=node["axis"], split=parts, outputs=len(parts))
    return {reader.output: _item(split.outputs, reader.inputs[1]) for reader in readers}
