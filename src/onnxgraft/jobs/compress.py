"""`compress`."""

from typing import Literal

from onnx import FunctionProto, GraphProto

from onnxgraft.errors import GraftError
from onnxgraft.errors.arguments import check_arguments
from onnxgraft.ir.calls import inlined_size
from onnxgraft.model import paused_gc
from onnxgraft.outlining import Outliner, outline_blocks, outline_expressions
from onnxgraft.rewrite.inline import undo_compression
from onnxgraft.working_copies import AnyBody, same_body, working_body

Form = Literal["function", "attribute"]


def compress(model: AnyBody, *, blocks: bool = True, expressions: bool = True, form: Form = "function") -> AnyBody:
    """Returns the same model with fewer nodes to read. No weight is read or copied.

    Args:
        model: A `Model` or an `onnx.ModelProto`; in the attribute form also a bare `GraphProto` or `FunctionProto`.
        blocks: Make one local function of each block that repeats. A bare graph or function has no room for them.
        expressions: Fuse each result that is read once with its reader.
        form: Write an expression as the call of a local function, which runtimes run, or as
            mlprodict's `Expression` node, which has the fused nodes in an attribute.
    """
    check_arguments(compress, locals())
    if form not in ("function", "attribute"):
        raise GraftError(f"the form is 'function' or 'attribute', not {form!r}")
    bare = isinstance(model, GraphProto | FunctionProto)
    if bare and form == "function":
        raise GraftError("a bare graph or function cannot hold local functions: pass a model, or form='attribute'")
    with paused_gc():
        result = working_body(model)
        undo_compression(result)
        outliner = Outliner(result)
        if blocks and not bare:
            outline_blocks(outliner)
        if expressions:
            outline_expressions(outliner, as_attribute=form == "attribute")
        outliner.finish()
        inlined_size(result.graph, result.functions)  # refuses a result that nests too deeply to load
        return same_body(model, result)
