"""The interface of a streaming model, and its description in the metadata.

A streaming model takes the next piece of an utterance, of any length, a flag `final` on the last
call, and its state. It gives the scores that have become ready, and the next state.
"""

import dataclasses
import json
from collections.abc import Sequence

from onnxgraft.errors import GraftError
from onnxgraft.ir import DType, Value
from onnxgraft.ir.names import Namer
from onnxgraft.model import Model
from onnxgraft.model_builder import ModelBuilder

METADATA_KEY = "onnxgraft.streaming"
VERSION = 1


@dataclasses.dataclass(frozen=True)
class Pair:
    """Each call's `output` is the next call's `input`. The first is filled with `initial`."""

    input: str
    output: str
    type: str
    shape: list[int | str]
    initial: float


@dataclasses.dataclass(frozen=True, kw_only=True)
class Description:
    """`chunk_size` and `delay` count along the second axis of `input`: frames, or samples."""

    input: str
    output: str
    final: str
    chunk_size: int
    delay: int
    state: list[Pair]

    def to_json(self) -> str:
        return json.dumps({"version": VERSION, **dataclasses.asdict(self)})

    @classmethod
    def of(cls, model: Model) -> "Description":
        if METADATA_KEY not in model.metadata:
            raise GraftError("the model does not stream; convert it with `onnxgraft kaldi --streaming`")
        try:
            fields = json.loads(model.metadata[METADATA_KEY])
            if (version := fields.pop("version")) != VERSION:
                raise GraftError(f"the model streams in format {version!r}, not {VERSION}; upgrade onnxgraft")
            description = cls(**fields | {"state": [Pair(**pair) for pair in fields["state"]]})
            if description.fits(model):
                return description
        except (ValueError, TypeError, KeyError, AttributeError):
            pass
        raise GraftError(f"the metadata {METADATA_KEY!r} is damaged or describes another graph; convert again")

    def fits(self, model: Model) -> bool:
        inputs, outputs = ({v.name: v for v in values} for values in (model.graph.inputs, model.graph.outputs))
        sizes = (size for pair in self.state for size in pair.shape if size != "batch")
        return (
            all(type(size) is int and size > 0 for size in (self.chunk_size, *sizes))
            and {self.input, self.final} <= inputs.keys()
            and {self.output, *(pair.output for pair in self.state)} <= outputs.keys()
            and all(pair.type == _type_name(inputs[pair.input].dtype) for pair in self.state)
        )


def _type_name(dtype: DType | None) -> str | None:
    return None if dtype is None else dtype.numpy.name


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
        value = self._op.input(f"state.{name}", dtype, shape)
        self._pairs[value] = Pair(f"state.{name}", f"next.{name}", dtype.numpy.name, list(shape), initial)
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
