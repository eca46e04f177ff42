"""Holding the arguments of a public function to its annotations."""

import collections.abc as abc
import functools
import numbers
import os
import reprlib
import types
import typing
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from onnxgraft.errors import GraftError

# What passes for each kind of plain data, and its name in the singular and the plural.
_PLAIN: dict[Any, tuple[Any, str, str]] = {
    types.NoneType: (types.NoneType, "None", "None"),
    bool: (numbers.Integral | np.bool_ | None, "True or False", "truth values"),
    int: (numbers.Integral, "an integer", "integers"),
    float: (numbers.Real, "a number", "numbers"),
    str: (str, "a string", "strings"),
    os.PathLike: (os.PathLike, "a path", "paths"),
}
_UNIONS = (types.UnionType, typing.Union)
_LISTS = (abc.Iterable, abc.Sequence)

_annotations = functools.cache(typing.get_type_hints)


def check_arguments(function: Callable[..., Any], arguments: Mapping[str, Any]) -> None:
    """Call it first thing, as `check_arguments(optimize, locals())`.

    It checks plain data, and lists and mappings of it. Models, rules and arrays are left to the code that takes
    them, which can say more.
    """
    for name, hint in _annotations(function).items():
        if name in arguments and not _fits(given := arguments[name], hint):
            is_plain = isinstance(given, str | numbers.Number | list | tuple | set | dict | None)
            shown = reprlib.repr(given) if is_plain else type(given).__name__
            raise GraftError(f"`{name}` must be {_in_words(hint)}, not {shown}")


def listed(names: abc.Iterable[str]) -> list[str]:
    """Each name once. A lone string is one name, not its letters."""
    return [names] if isinstance(names, str) else list(dict.fromkeys(names))


def _fits(given: Any, hint: Any) -> bool:
    kind, parts = typing.get_origin(hint) or hint, typing.get_args(hint)
    if kind in _UNIONS:
        return any(_fits(given, part) for part in parts)
    if kind is abc.Mapping:
        return isinstance(given, Mapping) and all(_fits(key, parts[0]) and _fits(given[key], parts[1]) for key in given)
    if kind in _LISTS:
        if isinstance(given, abc.Iterator):  # looking at its items would use them up
            return kind is abc.Iterable
        return np.iterable(given) and all(_fits(item, parts[0]) for item in given)
    return kind not in _PLAIN or isinstance(given, _PLAIN[kind][0])


def _in_words(hint: Any, *, plural: bool = False) -> str:
    kind, parts = typing.get_origin(hint) or hint, typing.get_args(hint)
    if kind in _UNIONS:
        return " or ".join(dict.fromkeys(_in_words(part, plural=plural) for part in parts))
    if kind is abc.Mapping or kind in _LISTS:
        noun, items = "mapping" if kind is abc.Mapping else "list", (_in_words(part, plural=True) for part in parts)
        return f"{f'{noun}s' if plural else f'a {noun}'} of {' to '.join(items)}"
    return _PLAIN[kind][1 + plural] if kind in _PLAIN else getattr(kind, "__name__", "value").lower() + "s" * plural
