"""`infer_shapes`."""

from onnxgraft.errors.arguments import check_arguments
from onnxgraft.model import paused_gc
from onnxgraft.ops.declarations import completed
from onnxgraft.passes.shapes import annotate
from onnxgraft.working_copies import AnyGraph, refuse_opset, same_kind, working_copy


def infer_shapes(model: AnyGraph, *, trust_dim_names: bool = False, opset: int | None = None) -> AnyGraph:
    """Gives each value the type and shape that it has on every run.

    Each dynamic input axis is its own symbol, unless `trust_dim_names` takes equal names as equal
    sizes. `opset` is that of a bare graph (default 17).
    """
    check_arguments(infer_shapes, locals())
    refuse_opset(model, opset)
    with paused_gc():
        result = working_copy(model, opset)
        annotate(result, completed, trust_dim_names=trust_dim_names)
        return same_kind(model, result)
