"""Rewriting a whole model within the limit on its growth."""

from collections.abc import Callable

from onnxgraft.ir import DType, Tensor
from onnxgraft.ir.calls import check_inlined_size
from onnxgraft.model import Model
from onnxgraft.rewrite.cost import Allowance
from onnxgraft.rewrite.dead import prune_model
from onnxgraft.rewrite.driver import Driver, Plan

_LEAST_GROWTH = 4096
_LEAST_STEP = 1 << 16
_BYTES_PER_TENSOR = 24


def _stored_bytes(tensor: Tensor) -> int:
    if tensor._source is not None and tensor._span is None and tensor.dtype in (DType.INT64, DType.INT32):
        return min(tensor.nbytes, tensor._source.ByteSize())  # small numbers take one byte
    return tensor.nbytes


def _weigh(model: Model) -> int:
    return sum(_stored_bytes(tensor) + _BYTES_PER_TENSOR for tensor in model._tensors())


def rewrite_within_budget(prepare: Callable[[], Model], plan: Plan) -> Model:
    """Rewrites a model from `prepare`, which must give a new copy on each call.

    Steps that add bytes are taken all or not at all: spending a budget bit by bit would
    leave some for a second run to take.
    """
    model = prepare()
    before = _weigh(model)
    limit = max(before // 100, _LEAST_GROWTH)
    allowance = Allowance(max(1 << limit.bit_length() >> 3, _LEAST_STEP))
    _rewrite(model, plan, allowance)
    if allowance.drawn_on and _weigh(model) > before + limit:
        model = prepare()
        _rewrite(model, plan, Allowance(0))
    return model


def _rewrite(model: Model, plan: Plan, allowance: Allowance) -> None:
    model.ir_version = max(model.ir_version, 4)  # from which weights need not be inputs
    prune_model(model)
    check_inlined_size(model.graph, model.functions)
    for root in reversed(model._roots()):
        Driver(root, model.functions, plan, allowance).run()
    prune_model(model)
