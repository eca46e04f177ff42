"""Working with sizes and positions that are known only when a model runs."""

from onnxgraft.ir import Value
from onnxgraft.ops import Builder


def size_of(op: Builder, value: Value, axis: int = 1) -> Value:
    return op.Gather(op.Shape(value), axis)


def vector(op: Builder, *sizes: Value | int) -> Value:
    """Scalars as one operand, such as a shape."""
    parts = [op.Unsqueeze(size, axes=[0]) if isinstance(size, Value) else op.constant([size]) for size in sizes]
    return op.Concat(*parts, axis=0) if len(parts) > 1 else parts[0]


def between(op: Builder, value: Value, start: Value | int, stop: Value | int, axis: int = 1) -> Value:
    return op.Slice(value, vector(op, start), vector(op, stop), [axis])


def fitted(op: Builder, value: Value, size: Value | int, fill: float | None = None) -> Value:
    """The second axis cut, or filled up (by default with zeros), to this size."""
    missing = op.Max(op.Sub(size, size_of(op, value)), 0)
    pads = vector(op, *[0] * (value.rank + 1), missing, *[0] * (value.rank - 2))
    return between(op, op.Pad(value, pads=pads, constant_value=fill), 0, size)
