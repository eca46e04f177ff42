"""Replacing one of thousands of inputs or outputs, without copying the others each time."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from onnxgraft.ir.value import Value


class Rewiring:
    """A tuple of values that is built anew only when it is next read."""

    def __init__(self, values: tuple[Value, ...]) -> None:
        self._items = list(values)
        self._values: tuple[Value, ...] | None = values
        self._places: dict[Value, list[int]] = {}
        for place, value in enumerate(values):
            self._places.setdefault(value, []).append(place)

    @property
    def values(self) -> tuple[Value, ...]:
        if self._values is None:
            self._values = tuple(self._items)
        return self._values

    def swap(self, old: Value, new: Value) -> None:
        for place in self._places.pop(old, ()):
            self._items[place], self._values = new, None
            self._places.setdefault(new, []).append(place)
