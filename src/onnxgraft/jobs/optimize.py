"""`optimize`."""

import functools
from collections.abc import Iterable, Mapping, Sequence

from onnx import GraphProto

from onnxgraft.errors.arguments import check_arguments, listed
from onnxgraft.feeds.feed import AnyFeed
from onnxgraft.jobs.checking_optimized import Terms, require_same
from onnxgraft.jobs.tolerances import require_tolerances
from onnxgraft.passes.optimizing import Options, optimized
from onnxgraft.rewrite import Rule
from onnxgraft.working_copies import AnyGraph, as_kind_of, working_copy


def optimize(
    model: AnyGraph,
    *,
    opset: int | None = None,
    input_shapes: Mapping[str, Sequence[int | None]] | None = None,
    dims: Mapping[str, int] | None = None,
    trust_dim_names: bool = False,
    freeze_defaults: bool = False,
    keep_functions: bool = False,
    rules: Iterable[Rule] = (),
    skip: Iterable[str] = (),
    only: Iterable[str] | None = None,
    enable: Iterable[str] = (),
    avoid: Iterable[str] = (),
    strip: bool = False,
    write_shapes: bool = False,
    check: bool = False,
    feed: AnyFeed | None = None,
    atol: float | None = None,
    rtol: float | None = None,
) -> AnyGraph:
    """Returns a smaller model that computes the same.

    Args:
        model: A `Model`, an `onnx.ModelProto` or a bare `onnx.GraphProto`.
        opset: The opset to convert a model to; or that of a bare graph (default 17).
        input_shapes: Sizes to fix, by input; None or -1 leaves an axis as it is.
        dims: Sizes to fix, by dimension name.
        trust_dim_names: Take input axes with equal names to have equal sizes.
        freeze_defaults: Make overridable initializers constants.
        keep_functions: Optimise inside local functions, and do not inline them.
        rules: Your own rewrites, made with `@rule`.
        skip: Names of rules not to apply.
        only: Names of the only built-in rules to apply.
        enable: Names of rules that are off by default.
        avoid: Operators to spell out in others, or "com.microsoft" for all of ONNX Runtime's own.
        strip: Remove doc strings and the metadata of nodes.
        write_shapes: Write what `infer_shapes` knows into the result.
        check: Compare the result with `model` in ONNX Runtime, and if they differ, name the rule to blame.
        feed: The inputs for `check`, in place of generated ones: arrays by name, or an iterable of such.
        atol: The absolute tolerance of `check`, as in `compare`.
        rtol: Its relative tolerance.
    """
    check_arguments(optimize, locals() | {"feed": None})
    require_tolerances(atol, rtol)
    graph_opset, target = (opset, None) if isinstance(model, GraphProto) else (None, opset)
    shapes = {name: [-1 if size is None else size for size in sizes] for name, sizes in (input_shapes or {}).items()}
    choice = tuple(rules), listed(skip), None if only is None else listed(only), listed(enable)
    options = Options(
        target,
        shapes,
        dims,
        trust_dim_names,
        freeze_defaults,
        keep_functions,
        *choice,
        listed(avoid),
        strip,
        write_shapes,
    )
    fresh = functools.partial(working_copy, model, graph_opset)
    result = optimized(fresh, options)
    if check or any(term is not None for term in (feed, atol, rtol)):
        require_same(fresh, result, options, Terms(feed, atol, rtol))
    return as_kind_of(model, result)
