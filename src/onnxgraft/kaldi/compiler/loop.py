"""A recurrence as a `Scan`. In a turn, a signal is a tensor `[batch, width, dim]`."""

from onnxgraft.ir import DType, Value
from onnxgraft.kaldi.compiler.clocks import Clock
from onnxgraft.kaldi.compiler.recurrence import BACKWARD, FORWARD, Recurrence
from onnxgraft.kaldi.signals.kinds import Signal


class Loop:
    """Compute each member in `body`, put it in `now`, and `close`."""

    def __init__(self, clock: Clock, plan: Recurrence) -> None:
        self._clock, self._op, self._plan = clock, clock.op, plan
        self.body = clock.op.subgraph(plan.name)
        self.now: dict[Signal, Value] = {}
        self._scanned: list[Value] = []
        # How many rows of a member from earlier turns are still to be read. They lie in the order of time.
        self._depths: dict[Signal, int] = {}
        for reader in plan.members:
            for source in reader.operands:
                if source in plan.grids and (lag := plan.lag(reader, source)):
                    self._depths[source] = max(lag, self._depths.get(source, 0))
        self._pasts = {
            x: self.body.input(f"{x.name}/past", DType.FLOAT, ["batch", rows, x.dim])
            for x, rows in self._depths.items()
        }

    def per_turn(self, value: Value, batch: int | str, dim: int) -> Value:
        """A turn's share of the rows of a value from outside."""
        assert value.dtype
        self._scanned.append(self._op.Reshape(value, [0, -1, self._plan.width, dim]))
        return self.body.input(f"{self._op.scope}/turn", value.dtype, [batch, self._plan.width, dim])

    def read(self, reader: Signal, source: Signal) -> Value:
        """What one member takes from another."""
        if not (lag := self._plan.lag(reader, source)):
            return self.now[source]
        start = self._depths[source] - lag if self._plan.direction == FORWARD else lag - self._plan.width
        return self._past_rows(source, start, self._plan.width)

    def _past_rows(self, signal: Signal, start: int, count: int) -> Value:
        past = self._pasts[signal]
        return past if count == self._depths[signal] else self.body.Slice(past, [start], [start + count], [1])

    def _next_past(self, signal: Signal) -> Value:
        if not (kept := self._depths[signal] - self._plan.width):
            return self.now[signal]
        if self._plan.direction == FORWARD:
            return self.body.Concat(self._past_rows(signal, self._plan.width, kept), self.now[signal], axis=1)
        return self.body.Concat(self.now[signal], self._past_rows(signal, 0, kept), axis=1)

    def close(self) -> dict[Signal, Value]:
        """Adds the node, and returns the members that are read from outside."""
        op, body, plan = self._op, self.body, self._plan
        op.scope = body.scope = plan.name
        for signal, rows in self._depths.items():
            body.output(self._next_past(signal), f"{signal.name}/next", ["batch", rows, signal.dim])
        for signal in plan.results:
            body.output(self.now[signal], f"{signal.name}/result", ["batch", plan.width, signal.dim])
        starts = [self._clock.loop_state(x.name, rows, x.dim) for x, rows in self._depths.items()]
        inputs, outputs, backward = len(self._scanned), len(plan.results), int(plan.direction == BACKWARD)
        ends = op.node(
            "Scan",
            *starts,
            *self._scanned,
            outputs=len(starts) + outputs,
            body=body.graph,
            num_scan_inputs=inputs,
            scan_input_axes=[1] * inputs,
            scan_output_axes=[1] * outputs,
            scan_input_directions=[backward] * inputs,
            scan_output_directions=[backward] * outputs,
        ).outputs
        for start, end in zip(starts, ends, strict=False):
            self._clock.save_loop_state(start, end)
        return {
            x: op.Reshape(turns, [0, -1, x.dim]) for x, turns in zip(plan.results, ends[len(starts) :], strict=True)
        }
