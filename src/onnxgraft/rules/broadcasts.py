"""Repeating a tensor where broadcasting would do."""

from onnxgraft.ir import Node, Tensor, Value
from onnxgraft.ir import dim as dims
from onnxgraft.ops.elementwise import BROADCASTING, UNARY, broadcast_shapes
from onnxgraft.ops.evaluation import evaluate
from onnxgraft.ops.generators import filling
from onnxgraft.ops.layout import RESHAPES
from onnxgraft.ops.patterns import fits_in, uniform
from onnxgraft.rewrite import RuleBuilder, simplification

_REPEATING = ("Expand", "ConstantOfShape")


def _unrepeated(op: RuleBuilder, value: Value) -> Value:
    return value.operands[0] if value.op == "Expand" else op.constant(filling(value.node).numpy().reshape(()))


@simplification(*sorted(BROADCASTING))
def broadcast_instead_of_expand(op: RuleBuilder, node: Node) -> Value | None:
    """An operand need not be expanded to sizes that the other operands give anyway."""
    for index, value in enumerate(node.inputs):
        if value.op in _REPEATING:
            inputs = [*node.inputs[:index], _unrepeated(op, value), *node.inputs[index + 1 :]]
            if broadcast_shapes(*(operand.dims for operand in inputs)) == node.output.dims:
                return op.like(node, *inputs).output
    return None


@simplification("Expand")
def compose_expands(op: RuleBuilder, node: Node) -> Value | None:
    """An Expand need not be preceded by a smaller one."""
    inner, target = node.inputs
    if inner.op not in _REPEATING:
        return None
    direct = op.Expand(_unrepeated(op, inner), target)
    return direct if direct.dims == node.output.dims else None


@simplification(*sorted(UNARY | BROADCASTING))
def compute_filling_once(op: RuleBuilder, node: Node) -> Value | None:
    """A function of a tensor filled with one number is filled with one number."""
    if not any(map(_is_filled, node.inputs)):
        return None
    varying = [value for value in node.inputs if value.const is None or value.const.size != 1]
    if len(set(varying)) != 1 or not _is_filled(filled := varying[0]) or node.output.dims != filled.dims:
        return None
    (result,) = evaluate(op.like(node, *(_unrepeated(op, v) if v is filled else v for v in node.inputs))) or [None]
    return _filled(op, result, filled) if result else None


def _is_filled(value: Value) -> bool:
    if value.op == "Expand":
        return bool((source := value.operands[0].const) and source.size == 1)
    return value.op == "ConstantOfShape"


def _filled(op: RuleBuilder, number: Tensor, like: Value) -> Value | None:
    shape = like.operands[0] if like.op == "ConstantOfShape" else op.sizes(like.dims)
    return op.ConstantOfShape(shape, value=number.numpy().reshape(1)) if op.opset >= 9 else None


@simplification(*RESHAPES, "Transpose", "Slice", "Tile", "Gather", "Resize")
def rearrange_filling(op: RuleBuilder, node: Node) -> Value | None:
    """Any part or arrangement of a tensor filled with one number is filled with that number."""
    source = node.inputs[0]
    if not _is_filled(source) or op.opset < 9 or min(map(dims.low, node.output.dims), default=0) < 0:
        return None
    if node.op == "Resize" and (
        node["mode"] != "nearest" or node["coordinate_transformation_mode"] == "tf_crop_and_resize"
    ):
        return None
    return op.ConstantOfShape(op.sizes(node.output.dims), value=_unrepeated(op, source).numpy().reshape(1))


@simplification("Where")
def decide_where(op: RuleBuilder, node: Node) -> Value | None:
    """A Where whose condition is the same everywhere is one of its operands."""
    condition, yes, no = node.inputs
    if (truth := True if yes is no else uniform(condition)) is None:
        return None
    chosen = yes if truth else no
    return chosen if all(fits_in(value, chosen) for value in node.inputs) else None


@simplification("Where")
def swap_negated_where(op: RuleBuilder, node: Node) -> Value | None:
    """Negating the condition swaps the operands."""
    match node.inputs:
        case [Value("Not", [condition]), yes, no]:
            return op.Where(condition, no, yes)
    return None
