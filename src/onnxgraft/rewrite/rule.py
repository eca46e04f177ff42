"""What a rewrite is."""

import dataclasses
import enum
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from onnxgraft.errors import GraftError
from onnxgraft.ir import Node, Value
from onnxgraft.rewrite.rule_builder import RuleBuilder

# A value for the node's first output, one for each output, or a map from old values to new ones.
Replacement: TypeAlias = Value | Sequence[Value] | Mapping[Value, Value] | None
Rewrite: TypeAlias = Callable[[RuleBuilder, Node], Replacement]


# Before this opset, operands were broadcast otherwise.
OLDEST_OPSET = 7


class Kind(enum.Enum):
    """What a rule is for. `Plan` decides by it where the rule is tried, and which of its results are taken."""

    # Says the same with fewer or cheaper nodes.
    SIMPLIFIES = enum.auto()
    # Replaces a pattern by the operator that stands for it.
    FUSES = enum.auto()
    # Spells an operator out in others, which takes more nodes.
    LOWERS = enum.auto()
    # A user's own, which may do anything.
    CUSTOM = enum.auto()


@dataclasses.dataclass(frozen=True)
class Rule:
    """A rewrite, and the operators at which it is tried."""

    name: str
    ops: tuple[str, ...]
    rewrite: Rewrite
    summary: str
    # Why the rule is off by default, if it is.
    off: str = ""
    kind: Kind = Kind.CUSTOM
    # The oldest opset in which it applies.
    since: int = 0
    # False if it regroups operations on floats, so that they round differently.
    exact: bool = True


def rule(*ops: str, off: str = "") -> Callable[[Rewrite], Rule]:
    """Makes a rule from a function `(op, node)`, which is tried on each node of these operators.

    The function builds with `op` and returns what replaces the node's result, or None. It changes
    nothing itself. Name an operator of another domain as `"com.example.Op"`.
    """
    if not ops or not all(isinstance(op, str) for op in ops):
        raise GraftError('@rule needs the operators at which it is tried, as in @rule("Relu")')
    return _making(ops, Kind.CUSTOM, off=off, since=0, exact=True)


def simplification(*ops: str, since: int = OLDEST_OPSET, exact: bool = True) -> Callable[[Rewrite], Rule]:
    return _making(ops, Kind.SIMPLIFIES, off="", since=since, exact=exact)


def fusion(*ops: str, since: int = OLDEST_OPSET, off: str = "") -> Callable[[Rewrite], Rule]:
    """A fused kernel rounds in its own way, so no fusion is exact."""
    return _making(ops, Kind.FUSES, off=off, since=since, exact=False)


def _making(ops: tuple[str, ...], kind: Kind, *, off: str, since: int, exact: bool) -> Callable[[Rewrite], Rule]:
    def make(rewrite: Rewrite) -> Rule:
        summary = (rewrite.__doc__ or "").strip().partition("\n")[0]
        return Rule(rewrite.__name__.replace("_", "-"), ops, rewrite, summary, off, kind, since, exact)

    return make
