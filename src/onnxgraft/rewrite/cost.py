"""What a replacement adds and frees. The driver refuses one that makes the model worse."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from onnxgraft.ir import Node, Value

# A constant this small takes no more room than the node that it replaces.
FREE_BYTES = 64
# A weight this large is not stored again in another form while the original is needed.
_TIED_BYTES = 4096
# No rewrite builds this many nodes. Counting on would make long chains take quadratic time.
_MOST_COUNTED = 64


class Freed(NamedTuple):
    nodes: set[Node]
    constants: set[Value]
    # Constants that the freed nodes read, and that others still need.
    shared: set[Value]


def freed_by(replaced: Iterable[Value], kept: Iterable[Value] = ()) -> Freed:
    """What goes once the `replaced` values have no readers, if the `kept` ones get some."""
    gone, needed = set(replaced), set(kept)
    freed = Freed(set(), set(), set())

    def is_free(value: Value) -> bool:
        if value in needed:
            return False
        return value in gone or (
            not value._exports and len(value._uses) <= len(freed.nodes) and freed.nodes.issuperset(value._uses)
        )

    pending = list(gone)
    while pending and len(freed.nodes) < _MOST_COUNTED:
        node = pending.pop().producer
        if node and node not in freed.nodes and all(map(is_free, node.outputs)):
            freed.nodes.add(node)
            pending += node.inputs
    for node in freed.nodes:
        for value in node.inputs:
            if value.const:
                (freed.constants if is_free(value) else freed.shared).add(value)
    return freed


def bytes_of(values: Iterable[Value]) -> int:
    return sum(value.const.nbytes for value in values if value.const)


def identities_needed(replacements: Mapping[Value, Value]) -> int:
    """Outputs need values of their own."""
    outputs = [(old, new) for old, new in replacements.items() if old._exports]
    return len(outputs) - len({new for old, new in outputs if old.graph and old.graph._can_rename(new)})


class Allowance:
    """How many bytes one step may add."""

    def __init__(self, step: int) -> None:
        self.step = step
        self.drawn_on = False

    def covers(self, added: int, freed: Freed) -> bool:
        growth = added - bytes_of(freed.constants)
        if growth <= FREE_BYTES:
            return True
        if growth > self.step or min(growth, bytes_of(freed.shared)) > _TIED_BYTES:
            return False
        self.drawn_on = True
        return True
