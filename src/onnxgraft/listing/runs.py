"""Calls of one block in a row, which a listing shows as a loop."""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from onnxgraft.ir import Node

_SHORTEST = 3
INDEX = "i"


class Run(NamedTuple):
    """Any other node is a run of one."""

    calls: list[Node]
    # For each input that takes a result of the call before, which result that is.
    carried: dict[int, int]


def runs(nodes: Sequence[Node], is_call: Callable[[Node], bool]) -> Iterator[Run]:
    start = 0
    while start < len(nodes):
        end = start + 1
        links = _links(nodes, end) if is_call(nodes[start]) else None
        while links is not None and _links(nodes, end) == links and _reads_no_older(nodes[end], nodes[start : end - 1]):
            end += 1
        run = Run(list(nodes[start:end]), links or {}) if end - start >= _SHORTEST else Run([nodes[start]], {})
        yield run
        start += len(run.calls)


def _links(nodes: Sequence[Node], at: int) -> dict[int, int] | None:
    """What this call takes from the one before, or None if they cannot be turns of one loop."""
    if at >= len(nodes):
        return None
    before, call = nodes[at - 1], nodes[at]
    alike = [
        (node.op, node.overload, len(node.inputs), len(node.outputs), [*node.attributes]) for node in (before, call)
    ]
    links = {index: before.outputs.index(value) for index, value in enumerate(call.inputs) if value.producer is before}
    is_private = all(call.inputs[index].has_one_reader for index in links) and len(set(links.values())) == len(links)
    return links if alike[0] == alike[1] and is_private and not call.subgraphs else None


def _reads_no_older(call: Node, older: Sequence[Node]) -> bool:
    return {value.producer for value in call.inputs}.isdisjoint(older)


def numbered(texts: Sequence[str]) -> str | None:
    """One text for all turns, such as `layer.{i + 1}.bias`, if they differ only in numbers that count up."""
    split = [re.split(r"([0-9]{1,9})", text) for text in texts]
    if len(set(map(len, split))) > 1:
        return None
    pieces = [_counted(column) if len(set(column)) > 1 else column[0] for column in zip(*split, strict=True)]
    return None if None in pieces else "".join(map(str, pieces))


def _counted(column: Sequence[str]) -> str | None:
    if not all(word.isdecimal() for word in column):
        return None
    numbers = list(map(int, column))
    first, (step, *others) = numbers[0], {b - a for a, b in itertools.pairwise(numbers)}
    if others or step < 1:
        return None
    return f"{{{f'{step}*' * (step > 1)}{INDEX}{f' + {first}' * (first > 0)}}}"
