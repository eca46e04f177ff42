"""Jobs take a `Model`, a `ModelProto` or a bare `GraphProto`, and return the same kind."""

from typing import Any, TypeVar, cast

from onnx import GraphProto, ModelProto

from onnxgraft.errors import GraftError
from onnxgraft.io.reader import Reader
from onnxgraft.ir.names import settle_names
from onnxgraft.model import Model

AnyModel = TypeVar("AnyModel", Model, ModelProto)
AnyGraph = TypeVar("AnyGraph", Model, ModelProto, GraphProto)

DEFAULT_OPSET = 17


def working_copy(source: Model | ModelProto | GraphProto, opset: int | None = None) -> Model:
    """A model that the job may change. `opset` is that of a bare graph."""
    match source:
        case Model():
            return source.copy()
        case ModelProto():
            return Model._read(source, Reader(source.ir_version))
        case GraphProto():
            return Model(Reader().graph(source, {"": opset or DEFAULT_OPSET}))
    hint = ": open it with onnxgraft.load(path)" if hasattr(source, "__fspath__") or isinstance(source, str) else ""
    raise GraftError(f"expected a Model or an onnx.ModelProto, not {type(source).__name__}{hint}")


def refuse_opset(source: Model | ModelProto | GraphProto, opset: int | None) -> None:
    if opset is not None and not isinstance(source, GraphProto):
        raise GraftError("`opset` is for bare graphs; to change a model's, use optimize(model, opset=...)")


def same_kind(source: AnyGraph, result: Model) -> AnyGraph:
    """A job's result, ready to run, as the kind of thing that `source` is."""
    for root in result._roots():
        settle_names(root)
    converted: Any = result if isinstance(source, Model) else result.to_proto()
    return cast("AnyGraph", converted.graph if isinstance(source, GraphProto) else converted)
