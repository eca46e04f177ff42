"""Feeds at the edges of what an operator takes."""

import contextlib

import numpy as np
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, RuntimeException

from tests.support.oracle import assert_same, feed_for, session
from tests.support.private_operators import GIVEN, batch_for

TINY, LARGE, HUGE, NOT_FINITE = (0, 1e-30), (1e15, -1e15), (3e38, -3e38), (np.inf, -np.inf, np.nan)
# Where the runtime's own answer is an accident of its kernel.
ILL_DEFINED = {
    # The order of a sum decides whether it overflows.
    **dict.fromkeys(("Attention", "GroupNormalization", "LayerNormalization", "RotaryEmbedding"), HUGE),
    # Rounding is all that is left of equal numbers, or of small ones beside a large one.
    "InstanceNormalization": LARGE,
    "MeanVarianceNormalization": TINY + LARGE,
    "STFT": LARGE + HUGE + NOT_FINITE,
    # Codes have no NaN, and one of this operator's kernels drops it.
    **dict.fromkeys(("DynamicQuantizeLinear", "DynamicQuantizeMatMul"), NOT_FINITE),
    "GroupQueryAttention": HUGE + NOT_FINITE,
}


def _at_small_sizes(model):
    names = sorted({dim.dim_param for value in model.graph.input for dim in value.type.tensor_type.shape.dim} - {""})
    for sizes in (0, 1, 3, *(dict.fromkeys(names, 3) | {name: size} for name in names for size in (0, 1))):
        yield feed_for(model, sizes)


def _with_extremes(feed, operator):
    """In one place of the first input, and in all."""
    name, first = next(iter(feed.items()))
    if name in GIVEN or not first.ndim:
        return
    if first.dtype.kind == "f":
        extremes = [x for x in TINY + LARGE + HUGE + NOT_FINITE if x not in ILL_DEFINED.get(operator, ())]
    else:
        extremes = [np.iinfo(first.dtype).min, np.iinfo(first.dtype).max]
    for extreme in extremes:
        one = first.copy()
        one.flat[1] = extreme
        yield from (feed | {name: one}, feed | {name: np.full_like(first, extreme)})


def assert_agrees_at_the_edges(result, model, feed, operator):
    """On the feed, and on each of the edges that the original takes."""
    original, lowered = session(model), session(result)
    is_given = bool(GIVEN.keys() & feed.keys())
    for valid in (feed, *(batch_for(model, size) for size in (1, 3) if is_given)):
        assert_same(lowered(valid), original(valid))
    for edges in (() if is_given else list(_at_small_sizes(model)), list(_with_extremes(feed, operator))):
        taken = list(_taken(original, edges))
        assert taken or not edges, "the original takes none of these edges"
        for edge, expected in taken:
            assert_same(lowered(edge), expected)


def _taken(original, edges):
    for edge in edges:
        with contextlib.suppress(Fail, InvalidArgument, RuntimeException):
            yield edge, original(edge)
