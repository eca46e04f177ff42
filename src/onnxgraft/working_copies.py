"""From the model or proto that a job is given to a copy that it may change, and back to the same kind of thing."""

import os
from typing import Any, TypeVar, cast

from onnx import FunctionProto, GraphProto, ModelProto

from onnxgraft.errors import GraftError
from onnxgraft.io.reader import Reader
from onnxgraft.io.writer import Writer
from onnxgraft.ir import Function
from onnxgraft.ir.names import settle_names
from onnxgraft.model import Model, load
from onnxgraft.targets import CPU
from onnxgraft.targets.legality import require_legal

AnyModel = TypeVar("AnyModel", Model, ModelProto)
AnyGraph = TypeVar("AnyGraph", Model, ModelProto, GraphProto)
AnyBody = TypeVar("AnyBody", Model, ModelProto, GraphProto, FunctionProto)

DEFAULT_OPSET = 17


def working_copy(source: Model | ModelProto | GraphProto, opset: int | None = None) -> Model:
    """A model that the job may change. `opset` is that of a bare graph."""
    match source:
        case Model():
            return source.copy()
        case ModelProto():
            return Model.read(source, Reader(source.ir_version))
        case GraphProto():
            return Model(Reader().graph(source, {"": opset or DEFAULT_OPSET}))
    hint = ": open it with onnxgraft.load(path)" if hasattr(source, "__fspath__") or isinstance(source, str) else ""
    raise GraftError(f"expected a Model or an onnx.ModelProto, not {type(source).__name__}{hint}")


def named_copy(source: Model | ModelProto) -> Model:
    """A working copy whose values have the names that they would have in a file."""
    model = working_copy(source)
    for root in model.roots():
        settle_names(root)
    return model


def opened(source: str | os.PathLike[str] | Model | ModelProto) -> Model:
    return load(source) if isinstance(source, str | os.PathLike) else working_copy(source)


def refuse_opset(source: Model | ModelProto | GraphProto, opset: int | None) -> None:
    if opset is not None and not isinstance(source, GraphProto):
        raise GraftError("`opset` is for bare graphs; to change a model's, use optimize(model, opset=...)")


def same_kind(source: AnyGraph, result: Model, *others: Model | ModelProto | GraphProto) -> AnyGraph:
    """A job's result, checked and ready to run, as the kind of thing that `source` is. `others` went into it too."""
    opset = result.opsets.get("")
    require_legal(result, CPU, lambda: [working_copy(model, opset) for model in (source, *others)], as_asked=True)
    for root in result.roots():
        settle_names(root)
    return as_kind_of(source, result)


def as_kind_of(source: AnyGraph, result: Model) -> AnyGraph:
    converted: Any = result if isinstance(source, Model) else result.to_proto()
    return cast("AnyGraph", converted.graph if isinstance(source, GraphProto) else converted)


def working_body(source: Model | ModelProto | GraphProto | FunctionProto) -> Model:
    """`working_copy` for the jobs that also take a bare function."""
    return Model(Reader().function(source)) if isinstance(source, FunctionProto) else working_copy(source)


def same_body(source: AnyBody, result: Model) -> AnyBody:
    if not isinstance(source, FunctionProto):
        return same_kind(source, result)
    assert isinstance(result.graph, Function)
    settle_names(result.graph)
    proto = FunctionProto()
    Writer().function(result.graph, proto)
    written: Any = proto
    return cast("AnyBody", written)
