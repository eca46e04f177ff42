"""Dividing things into two sides so that the fewest groups have members on both."""

import math
from collections import defaultdict, deque
from collections.abc import Collection, Hashable, Iterable

_START, _END = object(), object()


def smaller_side(
    groups: Iterable[Collection[Hashable]], first: Iterable[Hashable], second: Iterable[Hashable]
) -> set[Hashable]:
    """The least that must join `first`, if that and `second` are kept apart. It is a minimum cut."""
    room: dict[Hashable, dict[Hashable, float]] = defaultdict(lambda: defaultdict(float))
    for members in groups:
        entrance, exit_ = object(), object()
        room[entrance][exit_] = 1
        for member in members:
            room[member][entrance] = room[exit_][member] = math.inf
    room[_START].update(dict.fromkeys(first, math.inf))
    for member in second:
        room[member][_END] = math.inf
    while _END in (came_from := _reached(room)):
        head = _END
        while head is not _START:
            tail = came_from[head]
            room[tail][head] -= 1
            room[head][tail] += 1
            head = tail
    return set(came_from)


def _reached(room: dict[Hashable, dict[Hashable, float]]) -> dict[Hashable, Hashable]:
    came_from: dict[Hashable, Hashable] = {_START: _START}
    pending = deque(came_from)
    while pending and _END not in came_from:
        tail = pending.popleft()
        for head, left in room[tail].items():
            if left > 0 and head not in came_from:
                came_from[head] = tail
                pending.append(head)
    return came_from
