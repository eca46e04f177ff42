"""Changes of element type."""

import numpy as np

from onnxgraft.ir import DType, Node, Value
from onnxgraft.ops.layout import RESHAPES
from onnxgraft.rewrite import RuleBuilder, simplification

_SIGNIFICAND_BITS = {DType.FLOAT16: 11, DType.BFLOAT16: 8, DType.FLOAT: 24, DType.DOUBLE: 53}


def _is_number(dtype: DType) -> bool:
    return dtype.is_float or dtype.is_integer or dtype == DType.BOOL


def _holds(wide: DType, narrow: DType) -> bool:
    """Whether every value of one type is a value of the other."""
    if wide == narrow or narrow == DType.BOOL:
        return True
    if narrow.is_float:
        return wide.is_float and wide.bits > narrow.bits
    if wide.is_float:
        return narrow.bits <= _SIGNIFICAND_BITS[wide]
    return bool(np.can_cast(narrow.numpy, wide.numpy))


@simplification("Cast", "CastLike")
def drop_same_type_cast(op: RuleBuilder, node: Node) -> Value | None:
    """Casting to the type that a value has."""
    x = node.inputs[0]
    return x if x.dtype and x.dtype == node.output.dtype and (_is_number(x.dtype) or x.dtype == DType.STRING) else None


@simplification("CastLike")
def name_cast_type(op: RuleBuilder, node: Node) -> Value | None:
    """A CastLike to a known type is a Cast, which does not need the other tensor."""
    return op.Cast(node.inputs[0], to=int(node.output.dtype), **node.attributes) if node.output.dtype else None


@simplification("Cast")
def compose_casts(op: RuleBuilder, node: Node) -> Value | None:
    """A Cast that loses nothing can be skipped by the next."""
    match node.inputs[0]:
        case Value("Cast", [x]) as between if x.dtype and between.dtype and node.output.dtype:
            first, middle, last = x.dtype, between.dtype, node.output.dtype
            if not all(map(_is_number, (first, middle, last))) or not _holds(middle, first):
                return None
            # Out of range, an integer wraps around but a float does not.
            if middle.is_float and last.is_integer and not first.is_float and not _holds(last, first):
                return None
            return x if first == last else op.like(node, x).output
    return None


def _unwidened(op: RuleBuilder, value: Value) -> Value | None:
    """What a value would be without a Cast from int32 to int64, which may lie before a change of shape."""
    if value.op in RESHAPES and value.has_one_reader and (narrow := _unwidened(op, value.operands[0])):
        return op.like(value.node, narrow, *value.operands[1:]).output
    is_widened = value.op == "Cast" and (value.operands[0].dtype, value.dtype) == (DType.INT32, DType.INT64)
    return value.operands[0] if is_widened and value.contents is None else None


@simplification("Gather", "GatherElements", "Cast")
def read_narrow_integers(op: RuleBuilder, node: Node) -> Value | None:
    """Indices, and what is cast again, need not become int64 first."""
    narrow = _unwidened(op, node.inputs[-1])
    return op.like(node, *node.inputs[:-1], narrow).output if narrow else None
