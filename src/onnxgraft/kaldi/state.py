"""Building the state of a streaming model."""

from collections.abc import Sequence

from onnxgraft.interface.streaming import METADATA_KEY, Description, Pair, state_input
from onnxgraft.ir import DType, Value
from onnxgraft.ir.names import Namer
from onnxgraft.model_builder import ModelBuilder


class State:
    """Collects the state of a streaming model while it is built. Make it after the other inputs."""

    def __init__(self, op: ModelBuilder) -> None:
        self._op = op
        self.final = op.input("final", DType.BOOL, [1])
        self._pairs: dict[Value, Pair] = {}
        self._next: dict[Value, Value] = {}
        self._names = Namer()

    def read(self, name: str, dtype: DType, shape: Sequence[int | str], initial: float = 0) -> Value:
        """A new input `state.NAME`. Its sizes are fixed, apart from "batch"."""
        name = self._names.fresh(name)
        value = self._op.input(state_input(name), dtype, shape)
        self._pairs[value] = Pair(state_input(name), f"next.{name}", dtype.numpy.name, list(shape), initial)
        return value

    def write(self, read: Value, value: Value) -> None:
        """Sets what `read` is in the next call."""
        self._next[read] = value

    def declare(self, chunk: Value, scores: Value, chunk_size: int, delay: int) -> dict[str, str]:
        """Adds the outputs `next.NAME` after `scores`, which is an output already. Returns the metadata."""
        for read, pair in self._pairs.items():
            self._op.output(self._next[read], pair.output, pair.shape)
        description = Description(
            input=chunk.name,
            output=scores.name,
            final=self.final.name,
            chunk_size=chunk_size,
            delay=delay,
            state=list(self._pairs.values()),
        )
        return {METADATA_KEY: description.to_json()}
