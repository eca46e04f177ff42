"""Writing scheduled signals as ONNX nodes. A signal is a tensor `[batch, rows, dim]`, with one row if timeless."""

from collections.abc import Callable, Mapping

import numpy as np

from onnxgraft.audio.sequences import Sequences
from onnxgraft.ir import Array, DType, Value
from onnxgraft.kaldi.compiler.clocks import END, Clock, even_step
from onnxgraft.kaldi.compiler.grid import Grid
from onnxgraft.kaldi.compiler.loop import Loop
from onnxgraft.kaldi.compiler.products import Quantized, product
from onnxgraft.kaldi.compiler.recurrence import Recurrence
from onnxgraft.kaldi.signals.kinds import (
    Affine,
    Append,
    ClampedSplice,
    Columns,
    Constant,
    Features,
    Feedback,
    IVector,
    Map,
    Round,
    Scaled,
    Select,
    Signal,
    WindowSum,
)
from onnxgraft.model_builder import ModelBuilder


class Emitter:
    def __init__(self, clock: Clock, ivector: Value | None, quantized: Mapping[Signal, Quantized]) -> None:
        self._clock, self._op, self._schedule = clock, clock.op, clock.schedule
        self._ivector, self._quantized = ivector, quantized
        self._values: dict[Signal, Value] = {}

    def rows(self) -> Value:
        """The output at all times of its grid."""
        return self._repeated(self.row(), self._schedule.output, self._schedule.outputs)

    def row(self) -> Value:
        """The output, with a single row if it is timeless."""
        for step in self._schedule.steps:
            self._op.scope = step.name
            if isinstance(step, Recurrence):
                self._loop(step)
            elif isinstance(step, Features):
                self._values[step] = self._clock.features(self._schedule.held[step])
            else:
                self._hold(step, self._compute(step))
        return self._read(self._schedule.output, self._schedule.outputs)

    def _hold(self, signal: Signal, value: Value) -> None:
        if not signal.timeless:
            computed, held = self._schedule.computed[signal], self._schedule.held[signal]
            value = self._clock.with_past(signal.name, value, signal.dim, computed, held)
        self._values[signal] = value

    def _read(self, signal: Signal, grid: Grid, move: Callable[[Array], Array] = np.asarray) -> Value:
        """One row for each time of `grid`, taken from the time that `move` gives."""
        op, value, held = self._op, self._values[signal], self._schedule.held[signal]
        if signal.timeless:
            return value
        *head, last = map(held.row, move(np.append(grid.times(np.arange(grid.rows_per_block)), grid.last)).tolist())
        step = even_step(np.array(head), held.rows_per_block)
        if step is None:
            return op.Gather(value, self._clock.sequence(grid, np.array(head), held.rows_per_block), axis=1)
        end = (last + 1 - held.rows or END) if grid.grows else last + 1
        return value if (head[0], end, step) == (0, END, 1) else op.Slice(value, [head[0]], [end], [1], [step])

    def _operands(self, signal: Signal, among: list[Signal]) -> list[Value]:
        grid = self._schedule.operand_times(signal)
        values = [self._read(x, grid) for x in among]
        if isinstance(signal, Append | Feedback) and not signal.timeless:
            values = [self._repeated(v, x, grid) for x, v in zip(among, values, strict=True)]
        return values

    def _repeated(self, value: Value, signal: Signal, grid: Grid) -> Value:
        return self._op.Expand(value, self._clock.shape(self._clock.rows(grid), 1)) if signal.timeless else value

    def _compute(self, signal: Signal) -> Value:
        op, clock, grid = self._op, self._clock, self._schedule.computed[signal]
        match signal:
            case IVector():
                return op.Unsqueeze(self._ivector, axes=[1])
            case Constant():
                return op.Expand(signal.values.astype(np.float32), clock.shape(1, 1))
            case Round(operands=[source], period=period):
                return self._read(source, grid, lambda times: times - times % period)
            case ClampedSplice():
                return self._clamped_splice(signal, grid)
            case WindowSum():
                return self._window_sum(signal, grid)
        return self._frames(op, signal, self._masks(signal) + self._operands(signal, list(signal.operands)))

    def _masks(self, signal: Signal) -> list[Value]:
        if isinstance(signal, Select):
            return [self._clock.available(signal.when, self._schedule.computed[signal])]
        return []

    def _frames(self, op: ModelBuilder, signal: Signal, values: list[Value]) -> Value:
        """What is the same inside and outside a loop, once the operands' rows are lined up."""
        x = values[0]
        match signal:
            case Append():
                return op.Concat(*values, axis=2)
            case Columns():
                return op.Slice(x, [signal.start], [signal.start + signal.dim], [2])
            case Scaled():
                x = x if (signal.scale == 1).all() else op.Mul(x, _compact(signal.scale))
                return op.Add(x, _compact(signal.offset)) if signal.offset.any() else x
            case Affine():
                return product(op, x, signal, self._quantized.get(signal))
            case Map():
                return signal.build(op, *values)
            case Select(operands=[_]):
                return op.Where(*values, 0.0)
            case Select():
                return op.Where(*values)
        return x  # it only says at which time to read

    def _clamped_splice(self, signal: ClampedSplice, grid: Grid) -> Value:
        op, clock, (source,) = self._op, self._clock, signal.operands
        times = op.Reshape(op.Add(op.Unsqueeze(clock.time(grid), axes=[1]), signal.offsets), [-1])
        start = self._schedule.held[source].first
        rows = op.Sub(op.Min(op.Max(times, 0), clock.last_frame), clock.origin)
        # Rows outside the utterance, which nothing reads, may point outside what is held.
        inside = op.Clip(clock.plus(rows, -start), 0, op.Sub(clock.rows(self._schedule.held[source]), 1))
        return op.Reshape(Sequences(self._values[source], clock.lengths).picked(op, inside), [0, -1, signal.dim])

    def _window_sum(self, signal: WindowSum, grid: Grid) -> Value:
        op, clock, offsets = self._op, self._clock, signal.offsets
        window = self._schedule.operand_times(signal)
        terms = op.Where(clock.available(signal.when, window), self._read(signal.operands[0], window), 0.0)
        starts = (grid.times(np.arange(grid.rows_per_block)) + offsets[0] - window.first) // offsets.step
        if grid.rows == 1 and not grid.grows:
            low, high = (max(int(starts[0]) + extra, 0) for extra in (0, len(offsets)))
            return op.ReduceSum(op.Slice(terms, [low], [high], [1]), axes=[1])
        # In float32, the difference of two long running sums would keep few digits.
        running = op.CumSum(op.Pad(op.Cast(terms, to=DType.DOUBLE), pads=[0, 1, 0, 0, 0, 0]), 1)
        first = clock.sequence(grid, starts, grid.period // offsets.step)
        before, after = (
            op.Gather(running, op.Clip(clock.plus(first, extra), 0, clock.rows(window)), axis=1)
            for extra in (0, len(offsets))
        )
        return op.Cast(op.Sub(after, before), to=DType.FLOAT)

    def _loop(self, plan: Recurrence) -> None:
        loop = Loop(self._clock, plan)

        def operand(reader: Signal, source: Signal) -> Value:
            if source in plan.grids:
                return loop.read(reader, source)
            (value,) = self._operands(reader, [source])
            broadcasts = source.timeless and not isinstance(reader, Append)
            return value if broadcasts else loop.per_turn(value, "batch", source.dim)

        for signal in plan.members:
            self._op.scope = loop.body.scope = signal.name
            masks = [loop.per_turn(mask, "batch" if self._clock.lengths else 1, 1) for mask in self._masks(signal)]
            loop.now[signal] = self._frames(loop.body, signal, masks + [operand(signal, x) for x in signal.operands])
        for signal, value in loop.close().items():
            self._hold(signal, value)


def _compact(vector: Array) -> Array:
    return np.asarray(vector[0] if (vector == vector[0]).all() else vector, np.float32)
