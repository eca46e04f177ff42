"""What a replacement adds and frees. The driver refuses one that makes the model worse."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from onnxgraft.ir import Node, Value

# A constant this small takes no more room than the node that it replaces.
FREE_BYTES = 64
# A weight this large is not stored again in another form while the original is needed.
TIED_BYTES = 4096
# Counting stops here, or long chains would take quadratic time. No rewrite builds this many nodes.
_MOST_COUNTED = 64


class Freed(NamedTuple):
    nodes: set[Node]
    constants: set[Value]
    # Constants that the freed nodes read, and that others still need.
    shared: set[Value]


def freed_by(replaced: Iterable[Value], kept: Iterable[Value] = ()) -> Freed:
    """What becomes dead code when the `replaced` values lose their readers, while the `kept` ones stay in use."""
    gone, needed = set(replaced), set(kept)
    freed = Freed(set(), set(), set())

    def is_free(value: Value) -> bool:
        if value in needed:
            return False
        return value in gone or value.is_read_only_by(freed.nodes)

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
    """How many Identity nodes it takes to give each replaced output a value of its own to bear its name."""
    outputs = [(old, new) for old, new in replacements.items() if old.is_output]
    return len(outputs) - len({new for old, new in outputs if old.graph and old.graph.can_rename(new)})


class Allowance:
    """How many bytes one step may add. `drawn_on` says whether any step has added some."""

    def __init__(self, most_bytes: int) -> None:
        self._most_bytes = most_bytes
        self.drawn_on = False

    def covers(self, added: int, freed: Freed) -> bool:
        growth = added - bytes_of(freed.constants)
        if growth <= FREE_BYTES:
            return True
        if growth > self._most_bytes or min(growth, bytes_of(freed.shared)) > TIED_BYTES:
            return False
        self.drawn_on = True
        return True

    def may_pass_through(self, added: int, freed: Freed) -> bool:
        """For a step of any size, on the way to results that add these bytes. They may be out of reach after all."""
        passes = self._most_bytes > 0 and added - bytes_of(freed.constants) <= FREE_BYTES
        self.drawn_on |= passes
        return passes
