"""`compress` and `expand` take a bare `FunctionProto` besides the kinds that other jobs take."""

from typing import Any, TypeVar, cast

from onnx import FunctionProto, GraphProto, ModelProto

from onnxgraft.io.reader import Reader
from onnxgraft.io.writer import Writer
from onnxgraft.ir import Function
from onnxgraft.ir.names import settle_names
from onnxgraft.jobs.kinds import same_kind, working_copy
from onnxgraft.model import Model

AnyBody = TypeVar("AnyBody", Model, ModelProto, GraphProto, FunctionProto)


def working_body(source: Model | ModelProto | GraphProto | FunctionProto) -> Model:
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
