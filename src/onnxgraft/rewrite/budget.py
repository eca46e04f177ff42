"""Rewriting a whole model within the limit on its growth."""

from collections.abc import Callable

from onnxgraft.ir.calls import check_inlined_size
from onnxgraft.model import Model
from onnxgraft.rewrite.cost import Allowance
from onnxgraft.rewrite.dead import prune_model
from onnxgraft.rewrite.driver import rewrite
from onnxgraft.rewrite.plan import Plan
from onnxgraft.rewrite.record import Record

_LEAST_GROWTH = 4096
_LEAST_ALLOWANCE = 1 << 16
_BYTES_PER_TENSOR = 24


def _weigh(model: Model) -> int:
    return sum(tensor.file_bytes + _BYTES_PER_TENSOR for tensor in model.tensors())


def rewrite_within_budget(prepare: Callable[[], Model], plan: Plan, record: Record | None = None) -> Model:
    """Rewrites a model from `prepare`, which must give a new copy on each call.

    If the steps that add bytes pass the limit together, the job starts again without any of them. Taking them
    until the limit is reached would not do: optimising the result again would then take some more.
    The record runs on through both attempts.
    """
    model, record = prepare(), record or Record()
    before = _weigh(model)
    limit = max(before // 100, _LEAST_GROWTH)
    allowance = Allowance(max(1 << limit.bit_length() >> 3, _LEAST_ALLOWANCE))
    _rewrite(model, plan, allowance, record)
    if allowance.drawn_on and not record.is_full and _weigh(model) > before + limit:
        model = prepare()
        _rewrite(model, plan, Allowance(0), record)
    return model


def _rewrite(model: Model, plan: Plan, allowance: Allowance, record: Record) -> None:
    model.ir_version = max(model.ir_version, 4)  # older versions list every weight as an input
    prune_model(model)
    check_inlined_size(model.graph, model.functions)
    rewrite(model, plan, allowance, record)
    prune_model(model)
