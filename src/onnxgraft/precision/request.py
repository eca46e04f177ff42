"""What `quantize` is asked for, and the target and the budget that follow from it."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

from onnxgraft.errors import GraftError
from onnxgraft.feeds.feed import AnyFeed
from onnxgraft.measuring.measures.measure import AnyMeasure
from onnxgraft.measuring.reference import require_budget
from onnxgraft.targets import TARGETS, Npu, Target

BUDGETS = {"int8": 0.05, "int4": 0.2, "float16": 0.01}
# For int4. It is about a KL divergence of 0.07.
BUDGET_OF_LANGUAGE = 0.13


class Request(NamedTuple):
    """As `onnxgraft.quantize` describes it."""

    to: str = "int8"
    feed: AnyFeed | None = None
    max_error: float | None = None
    measure: AnyMeasure | None = None
    keep: Sequence[str] = ()
    reduce_range: bool = True
    max_size: int | None = None
    # How the result will be saved, which its size depends on.
    external_data: bool | None = None
    target: str = "cpu"

    @property
    def has_only_a_size(self) -> bool:
        """Then no budget limits the error."""
        return self.max_size is not None and self.max_error is None


def target_of(request: Request) -> Target:
    if (target := TARGETS.get(request.target)) is None:
        raise GraftError(f"there is no target {request.target!r}: choose {' or '.join(TARGETS)}")
    if request.to in BUDGETS and request.to not in target.forms:
        raise GraftError(f"the target {request.target} takes {', '.join(target.forms)}, and not {request.to}")
    if isinstance(target, Npu) and request.feed is None:
        raise GraftError("--target npu (target=) needs --feed (feed=): an NPU's scales are fixed from real inputs")
    return dataclasses.replace(target, saturates=request.reduce_range)


def require_no_measuring(request: Request) -> None:
    """For where nothing is run."""
    for name in ("max_error", "measure"):
        if getattr(request, name) is not None:
            flag = f"--{name.replace('_', '-')} ({name}=)"
            raise GraftError(f"{flag} needs --feed (feed=): the error is measured on real inputs")


def budget_of(request: Request, *, is_language: bool = False) -> float:
    if request.to not in BUDGETS:
        raise GraftError(f"cannot quantise to {request.to!r}: choose {', '.join(BUDGETS)}")
    usual = BUDGET_OF_LANGUAGE if is_language and request.to == "int4" else BUDGETS[request.to]
    require_budget(budget := usual if request.max_error is None else request.max_error)
    return budget


def whole_bytes(size: float | None) -> int | None:
    if size is not None and not 1 <= size < math.inf:
        raise GraftError(f"the largest size is a number of bytes, as 90e6 or 90MB, not {size:g}")
    return None if size is None else int(size)
