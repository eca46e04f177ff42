"""`expand`."""

import warnings

from onnxgraft.errors import GraftWarning
from onnxgraft.ir.calls import reached
from onnxgraft.model import paused_gc
from onnxgraft.rewrite.inline import inline_functions
from onnxgraft.working_copies import AnyBody, same_body, working_body


def expand(model: AnyBody) -> AnyBody:
    """Inlines local functions and `Expression` nodes, and changes nothing else.

    Takes a `Model`, an `onnx.ModelProto`, or a bare `GraphProto` or `FunctionProto`.
    """
    with paused_gc():
        result = working_body(model)
        inline_functions(result)
        if kept := [function.name for function in reached(result.graph, result.functions).values()]:
            message = f"kept the function {kept[0]!r}, as its operators mean something else in the model's opset"
            warnings.warn(message, GraftWarning, stacklevel=2)
        return same_body(model, result)
