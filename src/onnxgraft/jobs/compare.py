"""`compare`."""

from collections.abc import Mapping

import numpy.typing as npt
from onnx import ModelProto

from onnxgraft.model import Model
from onnxgraft.runtime.comparison import Comparison, compare_models
from onnxgraft.working_copies import working_copy


def compare(
    a: Model | ModelProto,
    b: Model | ModelProto,
    *,
    feed: Mapping[str, npt.ArrayLike] | None = None,
    atol: float | None = None,
    rtol: float | None = None,
) -> Comparison:
    """Runs two models in ONNX Runtime, with its optimisations off, on `feed` or on seeded inputs.

    An element agrees if `|b - a| <= atol + rtol * |a|`; the defaults suit its type.
    """
    return compare_models(working_copy(a), working_copy(b), ("the first model", "the second model"), feed, atol, rtol)
