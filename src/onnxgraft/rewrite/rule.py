"""What a rewrite is."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from onnxgraft.errors import GraftError
from onnxgraft.ir import Node, Value
from onnxgraft.rewrite.context import RuleBuilder

# A value for the node's first output, one for each output, or a map from old values to new ones.
Replacement: TypeAlias = Value | Sequence[Value] | Mapping[Value, Value] | None
Rewrite: TypeAlias = Callable[[RuleBuilder, Node], Replacement]


@dataclasses.dataclass(frozen=True)
class Rule:
    """A rewrite, and the operators at which it is tried. Made by `@rule`."""

    name: str
    ops: tuple[str, ...]
    rewrite: Rewrite
    summary: str
    # Why the rule is off by default, if it is.
    off: str = ""

    @functools.cached_property
    def is_ours(self) -> bool:
        return str(self.rewrite.__module__).startswith("onnxgraft.")


def rule(*ops: str, off: str = "") -> Callable[[Rewrite], Rule]:
    """Makes a rule from a function `(op, node)`, which is tried on each node of these operators.

    The function builds with `op` and returns what replaces the node's result, or None. It changes
    nothing itself. Name an operator of another domain as `"com.example.Op"`.
    """
    if not ops or not all(isinstance(op, str) for op in ops):
        raise GraftError('@rule needs the operators at which it is tried, as in @rule("Relu")')

    def make(rewrite: Rewrite) -> Rule:
        summary = (rewrite.__doc__ or "").strip().partition("\n")[0]
        return Rule(rewrite.__name__.replace("_", "-"), ops, rewrite, summary, off)

    return make
