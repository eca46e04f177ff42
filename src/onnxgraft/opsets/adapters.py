"""What an adapter between two versions of an operator is, and the tables of adapters.

Most versions only add types, attributes or inputs. Their schemas say all there is to say, and they need no adapter.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias, TypeVar

from onnxgraft.ir import Node, Unknown, Value
from onnxgraft.ir.signature import Signature, find_signature
from onnxgraft.ops import Builder

# An adapter sees the node with the version that it leaves. It edits the node into the next version and
# returns None; or it builds a replacement with `op`, which writes the final opset, and returns that.
Adapter: TypeAlias = Callable[[Builder, Node], Value | Sequence[Value] | None]
A = TypeVar("A", bound=Adapter)

# By operator and the newer of the two versions.
UP: dict[tuple[str, int], list[Adapter]] = {}
DOWN: dict[tuple[str, int], list[Adapter]] = {}

OLDEST = 7
# Later versions may change meanings in ways that no adapter here knows of.
NEWEST = 29

REDUCTIONS_BUT_SUM = [f"Reduce{name}" for name in "L1 L2 LogSum LogSumExp Max Mean Min Prod SumSquare".split()]
SOFTMAXES = ("Softmax", "LogSoftmax", "Hardmax")
GRID_MODES = {"bilinear": "linear", "bicubic": "cubic"}


def _entering(table: dict[tuple[str, int], list[Adapter]], version: int, ops: Sequence[str]) -> Callable[[A], A]:
    def register(adapter: A) -> A:
        for op in ops:
            table.setdefault((op, version), []).append(adapter)
        return adapter

    return register


def up_to(version: int, *ops: str) -> Callable[[A], A]:
    return _entering(UP, version, ops)


def down_from(version: int, *ops: str) -> Callable[[A], A]:
    return _entering(DOWN, version, ops)


def require(condition: object, reason: str) -> None:
    if not condition:
        raise Unknown(reason)


def next_change(domain: str, op_type: str, version: int, target: int) -> tuple[int, int] | None:
    """On the way to `target`: the opset in which the operator changes, and the first one beyond the change."""
    if target < version:
        signature = find_signature(domain, op_type, version)
        return (signature.since, signature.since - 1) if signature and signature.since > target else None
    for later in range(version + 1, target + 1):
        if (signature := find_signature(domain, op_type, later)) and signature.since == later:
            return later, later
    return None


def adapters_between(domain: str, op_type: str, version: int, target: int) -> Iterator[Adapter]:
    table = UP if version < target else DOWN
    while change := next_change(domain, op_type, version, target):
        yield from table.get((op_type, change[0]), ())
        version = change[1]


def usable(domain: str, op_type: str, version: int) -> Signature | None:
    signature = find_signature(domain, op_type, version)
    return None if signature is None or signature.schema.deprecated else signature
