"""`prune`."""

from onnxgraft.errors.arguments import check_arguments
from onnxgraft.model import paused_gc
from onnxgraft.rewrite.dead import prune_model
from onnxgraft.working_copies import AnyGraph, refuse_opset, same_kind, working_copy


def prune(model: AnyGraph, *, opset: int | None = None) -> AnyGraph:
    """Removes the nodes, initializers, functions and `value_info` that no output needs.

    `opset` is that of a bare graph (default 17).
    """
    check_arguments(prune, locals())
    refuse_opset(model, opset)
    with paused_gc():
        result = working_copy(model, opset)
        prune_model(result)
        return same_kind(model, result)
