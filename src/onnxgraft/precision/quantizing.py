"""Quantising a model: optimising it, and then narrowing it as far as the budget allows."""

import math
import warnings
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from onnxgraft.errors import GraftError, GraftWarning, did_you_mean
from onnxgraft.ir import Node
from onnxgraft.model import Model
from onnxgraft.passes.optimizing import Options, optimized
from onnxgraft.precision.forms import Form
from onnxgraft.precision.half import HalfQuantizer
from onnxgraft.precision.integers import IntegerQuantizer
from onnxgraft.precision.judging import Judge
from onnxgraft.precision.report import Outcome
from onnxgraft.rules import REGROUPING
from onnxgraft.runtime.feeds import AnyFeed, Feeds

BUDGETS = {"int8": 0.05, "int4": 0.2, "float16": 0.01}
# Optimising changes the last digits. A model that turns those into this share of the budget magnifies rounding.
_MAGNIFIED = 0.25


class Request(NamedTuple):
    """As `onnxgraft.quantize` describes it."""

    to: str = "int8"
    feed: AnyFeed | None = None
    max_error: float | None = None
    keep: Sequence[str] = ()
    reduce_range: bool = False


def quantize_model(source: Model, request: Request, say: Callable[[str], None] = lambda _: None) -> Outcome:
    """`say` is told what goes on."""
    budget = _budget(request)
    kept_names = _kept_names(source, request.keep)
    judge = None if request.feed is None else Judge(source, Feeds.of(request.feed).items)
    say("Optimising")
    options = Options(opset=max(source.opsets.get("", 0), _needed_opset(source, request)))
    base = optimized(source.copy, options)
    if judge and (error := judge.measure(base).error) > budget * _MAGNIFIED:
        _warn(f"the model magnifies rounding: regrouping its floats alone gives an error of {error:.1%}")
        base = optimized(source.copy, options._replace(skip=sorted(REGROUPING)))
    if judge and not judge.unseen:
        _warn("with one sample, the error is measured on what the scales were fitted to; give more")
    kept = {
        node for node in base.graph.walk() if _is_kept(node, request.keep) or not kept_names.isdisjoint(_names(node))
    }
    quantizer = (
        HalfQuantizer(base, kept)
        if request.to == "float16"
        else IntegerQuantizer(base, int(request.to[3:]), kept, request.reduce_range)
    )
    outcome = quantizer.within(budget, judge, say) if judge else quantizer.unmeasured()
    if not outcome.forms:
        _warn("there is nothing to gain: the model has no large float weights that may be changed")
    elif set(outcome.forms) == {Form.AS_IT_WAS}:
        _warn(f"there is nothing to gain within an error of {budget:.2g}: every layer stays as it was")
    return outcome


def _warn(message: str) -> None:
    warnings.warn(message, GraftWarning, stacklevel=4)


def _budget(request: Request) -> float:
    if request.to not in BUDGETS:
        raise GraftError(f"cannot quantise to {request.to!r}: choose {', '.join(BUDGETS)}")
    if request.max_error is None:
        return BUDGETS[request.to]
    if request.feed is None:
        raise GraftError("--max-error (max_error=) needs --feed (feed=): the error is measured on real inputs")
    if not 0 <= request.max_error < math.inf:
        raise GraftError(f"the largest error is a share, such as 0.05, not {request.max_error}")
    return request.max_error


def _needed_opset(model: Model, request: Request) -> int:
    """Blocks of int4 came with 21, a scale for each filter with 13, and dynamic quantising with 11."""
    operators = {node.op for node in model.walk()}
    if request.to != "int8":
        return 21 if request.to == "int4" else 7
    return 13 if request.feed is not None and "Conv" in operators else 11 if operators & {"MatMul", "Gemm"} else 7


def _names(node: Node) -> list[str]:
    """Those under which a node is found again after optimising: its own, its results' and its weights'."""
    weights = (value for value in node.inputs if value.const and len(value.const.shape) > 1)
    return [name for name in (node.name, *(value.name for value in (*node.outputs, *weights))) if name]


def _is_kept(node: Node, patterns: Sequence[str]) -> bool:
    return any(
        pattern.lower() == node.op_type.lower()
        or any(name == pattern or fnmatchcase(name, pattern) for name in _names(node))
        for pattern in patterns
    )


def _kept_names(source: Model, patterns: Sequence[str]) -> set[str]:
    names: set[str] = set()
    for pattern in patterns:
        if not (nodes := [node for node in source.walk() if _is_kept(node, [pattern])]):
            known = {name for node in source.walk() for name in (node.op_type, *_names(node))}
            raise GraftError(f"there is no node or operator {pattern!r} to keep{did_you_mean(pattern, known)}")
        names.update(name for node in nodes for name in _names(node))
    return names
