"""`optimize`."""

from collections.abc import Iterable, Mapping, Sequence

import numpy.typing as npt
from onnx import GraphProto

from onnxgraft.passes.optimizing import Options, optimized
from onnxgraft.rewrite import Rule
from onnxgraft.runtime.comparison import require_same
from onnxgraft.working_copies import AnyGraph, as_kind_of, working_copy


def optimize(
    model: AnyGraph,
    *,
    opset: int | None = None,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    dims: Mapping[str, int] | None = None,
    trust_dim_names: bool = False,
    freeze_defaults: bool = False,
    keep_functions: bool = False,
    rules: Iterable[Rule] = (),
    skip: Iterable[str] = (),
    only: Iterable[str] | None = None,
    enable: Iterable[str] = (),
    check: bool = False,
    feed: Mapping[str, npt.ArrayLike] | None = None,
) -> AnyGraph:
    """Returns a smaller model that computes the same.

    Args:
        model: A `Model`, an `onnx.ModelProto` or a bare `onnx.GraphProto`.
        opset: The opset to convert a model to; or that of a bare graph (default 17).
        input_shapes: Sizes to fix, by input; -1 leaves an axis as it is.
        dims: Sizes to fix, by dimension name.
        trust_dim_names: Take input axes with equal names to have equal sizes.
        freeze_defaults: Make overridable initializers constants.
        keep_functions: Optimise inside local functions, and do not inline them.
        rules: Your own rewrites, made with `@rule`.
        skip: Names of rules not to apply.
        only: Names of the only built-in rules to apply.
        enable: Names of rules that are off by default.
        check: Compare the result with `model` in ONNX Runtime, and raise if they differ.
        feed: The inputs for `check`, in place of generated ones.
    """
    graph_opset, target = (opset, None) if isinstance(model, GraphProto) else (None, opset)
    options = Options(
        target, input_shapes, dims, trust_dim_names, freeze_defaults, keep_functions, rules, skip, only, enable
    )
    result = optimized(lambda: working_copy(model, graph_opset), options)
    if check or feed is not None:
        require_same(working_copy(model, graph_opset), result, feed)
    return as_kind_of(model, result)
