"""The record of what a run does, through which it can be watched and stopped."""

import collections
from collections.abc import Callable, Mapping
from typing import NamedTuple

from onnxgraft.ir import Node, Value

_REMEMBERED = 32


class Step(NamedTuple):
    """One change to a graph: a rewrite, a fold, a shared node or weight, or an inlined branch."""

    # Counted from 1.
    number: int
    # The name of the rule, or of the driver's own work, as `--skip` takes it.
    name: str
    # The node that is rewritten, or the weight that is shared.
    subject: Node | Value
    replacements: Mapping[Value, Value]


class Record:
    """`listener` sees each step just before it is taken. After `limit` steps, a run only removes dead nodes."""

    def __init__(self, listener: Callable[[Step], None] | None = None, limit: int | None = None) -> None:
        self.count = 0
        self.is_full = limit == 0
        # The names of the last steps.
        self.recent: collections.deque[str] = collections.deque(maxlen=_REMEMBERED)
        self._listener, self._limit = listener, limit

    def note(self, name: str, subject: Node | Value, replacements: Mapping[Value, Value]) -> None:
        self.count += 1
        self.is_full = self.count == self._limit
        self.recent.append(name)
        if self._listener:
            self._listener(Step(self.count, name, subject, replacements))
