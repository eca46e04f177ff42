"""Orders of graphs that may be deep, and may have cycles."""

from collections.abc import Callable, Iterable
from typing import TypeVar

T = TypeVar("T")


def postorder(roots: Iterable[T], sources: Callable[[T], Iterable[T]], seen: set[T] | None = None) -> list[T]:
    """All that the roots reach and that is not in `seen`; each after its sources, where no cycle forbids it."""
    seen = set() if seen is None else seen
    order: list[T] = []
    path: list[T] = []
    pending = [iter(roots)]
    while pending:
        for item in pending[-1]:
            if item not in seen:
                seen.add(item)
                path.append(item)
                pending.append(iter(sources(item)))
                break
        else:
            pending.pop()
            if path:
                order.append(path.pop())
    return order


def strong_components(roots: Iterable[T], sources: Callable[[T], Iterable[T]]) -> list[list[T]]:
    """Groups that depend on each other, each after those that it reads (Kosaraju)."""
    order = postorder(roots, sources)
    readers: dict[T, list[T]] = {item: [] for item in order}
    for item in order:
        for source in sources(item):
            readers[source].append(item)
    seen: set[T] = set()
    groups = [postorder([item], readers.__getitem__, seen) for item in reversed(order)]
    return [group for group in reversed(groups) if group]


def acyclic_order(items: Iterable[T], sources: Callable[[T], Iterable[T]]) -> tuple[list[T], T | None]:
    """The items, each after its sources among them; and one that lies on a cycle, if any does."""
    members = dict.fromkeys(items)
    order = postorder(members, lambda item: (source for source in sources(item) if source in members))
    place = {item: index for index, item in enumerate(order)}
    return order, next((a for a in order if any(place.get(b, -1) >= place[a] for b in sources(a))), None)
