"""`optimize`."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy.typing as npt
from onnx import GraphProto

from onnxgraft.errors import GraftError
from onnxgraft.jobs.compare import require_same
from onnxgraft.jobs.interface import fix_sizes, make_defaults_constant, restore_interface
from onnxgraft.jobs.kinds import AnyGraph, same_kind, working_copy
from onnxgraft.jobs.selection import select
from onnxgraft.model import Model, paused_gc
from onnxgraft.opsets import convert, warn_of_runtime
from onnxgraft.rewrite import Rule
from onnxgraft.rewrite.budget import rewrite_within_budget
from onnxgraft.rewrite.dead import prune_model
from onnxgraft.rewrite.driver import Plan
from onnxgraft.rewrite.inline import inline_functions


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
    steps, chosen = select(rules, skip, only, enable)
    plan = Plan(chosen, "fold-constants" in steps, "share-nodes" in steps, "share-weights" in steps, trust_dim_names)

    graph_opset, target = (opset, None) if isinstance(model, GraphProto) else (None, opset)
    inlining = "inline-functions" in steps and not keep_functions

    def prepare() -> Model:
        copy = working_copy(model, graph_opset)
        if freeze_defaults:
            make_defaults_constant(copy)
        fix_sizes(copy, input_shapes or {}, dims or {})
        if inlining:
            inline_functions(copy)
        return copy

    with paused_gc():
        start = prepare if target is None else _converted(prepare, target, plan, inlining=inlining).copy
        optimized = rewrite_within_budget(start, plan)
        if target is not None:
            warn_of_runtime(optimized)
        restore_interface(optimized, sharpen=bool(input_shapes or dims))
        result = same_kind(model, optimized)
    if check or feed is not None:
        require_same(working_copy(model, graph_opset), optimized, feed)
    return result


def _converted(prepare: Callable[[], Model], target: int, plan: Plan, *, inlining: bool) -> Model:
    model = prepare()
    prune_model(model)
    try:
        convert(model, target)
    except GraftError:
        # Folding may give an operand the constant that it needs, or remove the node.
        model = rewrite_within_budget(prepare, dataclasses.replace(plan, rules=()))
        restore_interface(model)
        convert(model, target)
    if inlining:
        inline_functions(model)  # those that had another opset than the main graph
    return model
