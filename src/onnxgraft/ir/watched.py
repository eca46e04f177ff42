"""A dict that tells its owner of each change, so that nothing derived from it goes stale."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

V = TypeVar("V")


def _reporting(change: Callable[..., Any]) -> Any:
    def method(self: "Watched[Any]", /, *arguments: Any, **keywords: Any) -> Any:
        result = change(self, *arguments, **keywords)
        self._changed()
        return result

    return method


class Watched(dict[str, V]):
    __slots__ = ("_changed",)

    def __init__(self, items: Mapping[str, V], changed: Callable[[], None]) -> None:
        dict.__init__(self, items)
        self._changed = changed

    __setitem__ = _reporting(dict.__setitem__)
    __delitem__ = _reporting(dict.__delitem__)
    __ior__ = _reporting(dict.__ior__)
    clear = _reporting(dict.clear)
    pop = _reporting(dict.pop)
    popitem = _reporting(dict.popitem)
    update = _reporting(dict.update)

    def setdefault(self, key: str, default: Any = None, /) -> V:
        if key not in self:
            self[key] = default
        return self[key]

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy has no owner."""
        return dict, (dict(self),)
