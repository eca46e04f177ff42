"""`fold_constants`."""

from onnxgraft.errors.arguments import check_arguments
from onnxgraft.model import paused_gc
from onnxgraft.rewrite.budget import rewrite_within_budget
from onnxgraft.rewrite.plan import Plan
from onnxgraft.working_copies import AnyGraph, refuse_opset, same_kind, working_copy


def fold_constants(model: AnyGraph, *, opset: int | None = None) -> AnyGraph:
    """Computes what does not depend on the inputs' values, unless that makes the model larger.

    `opset` is that of a bare graph (default 17).
    """
    check_arguments(fold_constants, locals())
    refuse_opset(model, opset)
    with paused_gc():
        plan = Plan(share_nodes=False, share_weights=False)
        result = rewrite_within_budget(lambda: working_copy(model, opset), plan)
        return same_kind(model, result)
