"""What a lowering is, and the steps that many take."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from onnxgraft.ir import DType, Node, Shape, Unknown, Value
from onnxgraft.ir import dim as dims
from onnxgraft.ops.layout import is_nonempty
from onnxgraft.rewrite import Kind, Rule, RuleBuilder
from onnxgraft.rewrite.rule import OLDEST_OPSET

# Returns the first result, or the results in order. Those that it cannot give are None, or left off the end.
Spelling: TypeAlias = Callable[[RuleBuilder, Node], Value | Sequence[Value | None]]


class Declined(Unknown):
    """Says in full why a node cannot be lowered."""


class NeedsOpset(Declined):
    def __init__(self, opset: int) -> None:
        super().__init__(f"that takes opset {opset}")
        self.opset = opset


def require(condition: object, reason: str) -> None:
    if not condition:
        raise Declined(reason)


def require_opset(op: RuleBuilder, opset: int) -> None:
    if op.opset < opset:
        raise NeedsOpset(opset)


def lowering(*ops: str, since: int = OLDEST_OPSET) -> Callable[[Spelling], Rule]:
    """`since` is the oldest opset that has all that it builds."""

    def make(spelling: Spelling) -> Rule:
        def rewrite(op: RuleBuilder, node: Node) -> dict[Value, Value]:
            require_opset(op, since)
            for value in node.inputs:
                require(value.omitted or value.dtype, f"the type of {value.name!r} is not known")
            built = spelling(op, node)
            results = zip(node.outputs, [built] if isinstance(built, Value) else built, strict=False)
            replacements = {old: new for old, new in results if new}
            for value in node.outputs:
                require(value in replacements or not value.is_used, f"we cannot compute its output {value.name!r}")
            return replacements

        name = "lower-" + spelling.__name__.replace("_", "-")
        return Rule(name, ops, rewrite, spelling.__doc__ or "", kind=Kind.LOWERS, exact=False)

    return make


def dtype_of(x: Value) -> DType:
    if x.dtype is None:
        raise Declined(f"the type of {x.name!r} is not known")
    return x.dtype


def cast_like(op: RuleBuilder, x: Value, like: Value) -> Value:
    return x if x.dtype == like.dtype else op.Cast(x, to=int(dtype_of(like)))


def widened(op: RuleBuilder, x: Value) -> Value:
    """In 32 bits at least: sums overflow in half precision, and runtimes have few kernels for short integers."""
    dtype = dtype_of(x)
    return x if dtype.bits >= 32 else op.Cast(x, to=int(DType.FLOAT if dtype.is_float else DType.INT32))


def in_shape(op: RuleBuilder, x: Value, shape: Shape) -> Value:
    if x.shape == shape:
        return x
    if is_nonempty(shape):
        return op.Reshape(x, op.sizes(shape))
    if op.opset >= 14:
        return op.Reshape(x, op.sizes(shape), allowzero=1)
    # Until then, a size of 0 stands for the input's size on that axis.
    doubtful = [axis for axis, size in enumerate(shape) if dims.low(size) <= 0]
    if all(axis < x.rank and dims.divide_exactly(x.dims[axis], shape[axis]) is not None for axis in doubtful):
        return op.Reshape(x, op.sizes(shape))
    if len(doubtful) == 1:
        return op.Reshape(x, op.sizes(tuple(-1 if axis in doubtful else size for axis, size in enumerate(shape))))
    require_opset(op, 9)
    sizes = op.sizes(shape)
    return op.Reshape(op.Expand(op.Reshape(x, [-1]), op.Concat(op.Sign(sizes), [1], axis=0)), sizes)


def cut(op: RuleBuilder, x: Value, axis: int, start: int, end: int) -> Value:
    return op.Slice(x, starts=[start], ends=[end], axes=[axis])


def zeros_like(op: RuleBuilder, x: Value) -> Value:
    return op.Expand(op.constant(0, dtype_of(x)), op.Shape(x))


def size_of(op: RuleBuilder, x: Value, axis: int) -> Value:
    """As a scalar."""
    return op.Gather(op.Shape(x), axis)


def counting(op: RuleBuilder, x: Value, axis: int) -> Value:
    """0, 1, 2, ... for each place on an axis."""
    return op.Range(0, size_of(op, x, axis), 1)
