"""The interface of a streaming model, and its description in the metadata.

A streaming model takes the next piece of an utterance, of any length, a flag `final` on the last
call, and its state. It gives the scores that have become ready, and the next state.
"""

import dataclasses
import json

from onnxgraft.errors import GraftError
from onnxgraft.ir import DType
from onnxgraft.model import Model

METADATA_KEY = "onnxgraft.streaming"
VERSION = 1
# State that a decoder may overwrite, to keep silence out of the i-vector: the weights of the last rows of scores
# that it has judged, and how many it has judged in all.
SPEECH, JUDGED = "speech", "judged"


def state_input(name: str) -> str:
    return f"state.{name}"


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
