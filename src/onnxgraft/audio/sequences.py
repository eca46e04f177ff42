"""Batches of sequences, which may be padded to one size.

Arithmetic on `counts` broadcasts, so one formula serves padded batches and others, and the others pay nothing for it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from onnxgraft.audio.sizes import between, size_of
from onnxgraft.interface.inputs import LENGTHS
from onnxgraft.ir import DType, Value
from onnxgraft.model_builder import ModelBuilder
from onnxgraft.ops import Builder


class Sequences(NamedTuple):
    """`data` is `[batch, time]` or `[batch, time, dim]`.

    With `lengths`, which is `[batch, 1]`, only so many rows of each item count. The rest may hold anything, NaN too.
    """

    data: Value
    lengths: Value | None = None

    @classmethod
    def input(cls, op: ModelBuilder, name: str, shape: list[int | str], *, padded: bool) -> Sequences:
        data = op.input(name, DType.FLOAT, ["batch", *shape])
        if not padded:
            return cls(data)
        lengths = op.Min(op.Max(op.input(LENGTHS, DType.INT64, ["batch"]), 0), size_of(op, data))
        return cls(data, op.Unsqueeze(lengths, axes=[1]))

    def output_lengths(self, op: ModelBuilder, name: str) -> None:
        if self.lengths:
            op.output(op.Squeeze(self.lengths, axes=[1]), name, ["batch"])

    def holding(self, data: Value, count: Callable[[Value], Value] | None = None) -> Sequences:
        """Other data of the same items. `count` gives its lengths from these, if they differ."""
        return Sequences(data, count(self.lengths) if self.lengths and count else self.lengths)

    def with_all_rows(self, op: Builder, data: Value, rows: int) -> Sequences:
        """Other data, of which each item has so many rows."""
        return self.holding(data, lambda lengths: op.Expand(op.constant(rows, DType.INT64), op.Shape(lengths)))

    def counts(self, op: Builder) -> Value:
        """The rows of each item: `[batch, 1]`, or one number for all."""
        return self.lengths or size_of(op, self.data)

    def filled(self, op: Builder, padding: float = 0.0) -> Value:
        if not self.lengths:
            return self.data
        inside = op.Less(op.Range(0, size_of(op, self.data), 1), self.lengths)
        return op.Where(self._per_row(op, inside), self.data, padding)

    def picked(self, op: Builder, times: Value) -> Value:
        """The rows at `times`, which are `[batch, n]` with lengths, and else `[n]`."""
        if not self.lengths:
            return op.Gather(self.data, times, axis=1)
        return op.GatherND(self.data, op.Unsqueeze(times, axes=[2]), batch_dims=1)

    def at(self, op: Builder, times: Value) -> Value:
        """The rows at `times`, where each item goes on by repeating its ends."""
        return self.picked(op, op.Max(op.Min(times, op.Sub(self.counts(op), 1)), 0))

    def mean(self, op: Builder, ddof: int = 0) -> Value:
        """Of each item over time, as one row. `ddof` is subtracted from the count."""
        count = op.Cast(op.Max(op.Sub(self.counts(op), ddof), 1), to=DType.FLOAT)
        return op.Div(op.ReduceSum(self.filled(op), axes=[1]), self._per_row(op, count) if self.lengths else count)

    def moments(self, op: Builder, ddof: int = 0) -> tuple[Value, Value]:
        """The data less each item's mean, and its variance."""
        # Counted from the first row, a constant is exactly zero. Else dividing would magnify its rounding.
        relative = op.Sub(self.data, between(op, self.data, 0, 1))
        centred = op.Sub(relative, self.holding(relative).mean(op))
        return centred, self.holding(op.Mul(centred, centred)).mean(op, ddof)

    def _per_row(self, op: Builder, numbers: Value) -> Value:
        return op.Unsqueeze(numbers, axes=[2]) if self.data.rank == 3 else numbers
