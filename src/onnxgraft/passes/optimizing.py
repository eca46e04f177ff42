"""Optimising a model."""

import dataclasses
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from onnxgraft.errors import GraftError, GraftWarning
from onnxgraft.ir import Node
from onnxgraft.ir.names import settle_names
from onnxgraft.ir.notes import strip_notes
from onnxgraft.model import Model, paused_gc
from onnxgraft.ops.declarations import completed
from onnxgraft.opsets import convert
from onnxgraft.passes.avoiding import Avoidance
from onnxgraft.passes.interface import fix_sizes, make_defaults_constant
from onnxgraft.passes.selection import INLINE_FUNCTIONS, select
from onnxgraft.passes.shapes import annotate
from onnxgraft.rewrite import Rule
from onnxgraft.rewrite.budget import rewrite_within_budget
from onnxgraft.rewrite.dead import prune_model
from onnxgraft.rewrite.inline import inline_functions
from onnxgraft.rewrite.plan import FOLD_CONSTANTS, SHARE_NODES, SHARE_WEIGHTS, Plan
from onnxgraft.rewrite.record import Record
from onnxgraft.targets import CPU
from onnxgraft.targets.legality import require_legal


class Options(NamedTuple):
    """As `onnxgraft.optimize` describes them."""

    opset: int | None = None
    input_shapes: Mapping[str, Sequence[int]] | None = None
    dims: Mapping[str, int] | None = None
    trust_dim_names: bool | frozenset[str] = False
    freeze_defaults: bool = False
    keep_functions: bool = False
    rules: Sequence[Rule] = ()
    skip: Sequence[str] = ()
    only: Sequence[str] | None = None
    enable: Sequence[str] = ()
    avoid: Sequence[str] = ()
    strip: bool = False
    write_shapes: bool = False
    # The nodes that no rule may change.
    keeps: Callable[[Node], bool] | None = None


_DEFAULTS = Options()


@paused_gc()
def optimized(fresh: Callable[[], Model], options: Options = _DEFAULTS, record: Record | None = None) -> Model:
    """Optimises a model from `fresh`, which must give one that may be changed, and a new one on each call."""
    work, rules = select(options.rules, options.skip, options.only, options.enable)
    plan = Plan(
        rules,
        fold_constants=FOLD_CONSTANTS in work,
        share_nodes=SHARE_NODES in work,
        share_weights=SHARE_WEIGHTS in work,
        trust_dim_names=options.trust_dim_names,
        sharpen_outputs=bool(options.input_shapes or options.dims),
        target=dataclasses.replace(CPU, opset=options.opset),
        keeps=options.keeps,
    )
    inlining = INLINE_FUNCTIONS in work and not options.keep_functions

    def prepare() -> Model:
        model = fresh()
        if options.strip:
            model.doc_string = ""
            for graph in model.graphs():
                strip_notes(graph)
        if options.freeze_defaults:
            make_defaults_constant(model)
        fix_sizes(model, options.input_shapes or {}, options.dims or {})
        if inlining:
            inline_functions(model)
        return model

    avoidance = Avoidance(options.avoid, fresh(), plan.target) if options.avoid else None
    if avoidance:
        plan = dataclasses.replace(plan, rules=(*avoidance.rules, *rules), target=avoidance.target)
    opset, record = options.opset, record or Record()
    result = _rewritten(prepare, opset, plan, record, inlining=inlining)
    while avoidance:
        if avoidance.spell_out_the_rest(result, record):
            result = rewrite_within_budget(result.copy, plan, record)
        elif options.opset is None and (needed := avoidance.choose_opset(result, record)):
            warnings.warn(f"the opset rises to {needed}, which the operators to avoid need", GraftWarning, stacklevel=1)
            result = _rewritten(result.copy, opset := needed, plan, record, inlining=inlining)
        elif record.is_full:  # it was stopped before it could avoid them all
            plan = dataclasses.replace(plan, target=dataclasses.replace(plan.target, avoided=frozenset()))
            break
        else:
            avoidance.finish(result)
            break
    if opset is not None:
        convert(result, opset)  # what is left may fit an older IR version
    require_legal(result, plan.target, lambda: [fresh()], as_asked=bool(options.rules))
    if options.write_shapes:
        annotate(result, completed, trust_dim_names=options.trust_dim_names)
    for root in result.roots():
        settle_names(root)
    return result


def finished(built: Model) -> Model:
    """Optimises a model of our own making, in which nothing illegal can be excused."""
    require_legal(built, CPU)
    return optimized(built.copy)


def _rewritten(prepare: Callable[[], Model], opset: int | None, plan: Plan, record: Record, *, inlining: bool) -> Model:
    source = prepare if opset is None else _converted(prepare, opset, plan, inlining=inlining).copy
    return rewrite_within_budget(source, plan, record)


def _converted(prepare: Callable[[], Model], target: int, plan: Plan, *, inlining: bool) -> Model:
    model = prepare()
    prune_model(model)
    try:
        convert(model, target)
    except GraftError:
        # Folding may give an operand the constant that it needs, or remove the node.
        model = rewrite_within_budget(prepare, dataclasses.replace(plan, rules=()))
        convert(model, target)
    if inlining:
        inline_functions(model)  # those that had another opset than the main graph
    return model
