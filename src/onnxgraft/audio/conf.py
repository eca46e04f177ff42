"""Options as Kaldi writes them: `--name=value`, one to a line of a `.conf` file."""

import math
import numbers
import os
import types
import typing
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from onnxgraft.errors import GraftError, did_you_mean

_MOST_CHARACTERS = 2**20
_TRUTHS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}
_WANTED = {bool: "true or false", int: "a whole number", float: "a number", str: "a word", Path: "a file"}


class Setting(NamedTuple):
    """An option as it was given. `place` begins a message about it."""

    name: str
    value: object
    place: str = ""

    @property
    def key(self) -> str:
        return self.name.removeprefix("--").lower().replace("-", "_")


def parse_flag(text: str, place: str = "") -> Setting:
    if not text.startswith("--"):
        raise GraftError(f"{place}expected an option like --name=value, not {text[:60]!r}")
    name, equals, value = text.partition("=")
    return Setting(name.strip(), value.strip() if equals else True, place)


def read_conf(path: str | os.PathLike[str]) -> Iterator[Setting]:
    try:
        with Path(path).open(encoding="utf-8-sig", errors="replace") as file:
            text = file.read(_MOST_CHARACTERS)
    except OSError as error:
        raise GraftError(f"{path}: {error.strerror}") from None
    if len(text) == _MOST_CHARACTERS:
        raise GraftError(f"{path}: this is too large for a file of options")
    if "\0" in text:
        raise GraftError(f"{path}: this is not plain text; if it is a file of options, save it as UTF-8")
    for number, line in enumerate(text.split("\n"), 1):
        if flag := line.partition("#")[0].strip():
            yield parse_flag(flag, f"{path}, line {number}: ")


def keywords(options: Mapping[str, object]) -> Iterator[Setting]:
    return (Setting(name, value) for name, value in options.items())


def arguments_for(
    function: Callable[..., Any], settings: Iterable[Setting], ignored: Collection[str] = ()
) -> dict[str, Any]:
    """The settings as keyword arguments of the annotated types. Of two for one option, the later holds."""
    kinds = {name: kind for name, kind in typing.get_type_hints(function).items() if name != "return"}
    arguments = {}
    for setting in settings:
        if setting.key in kinds:
            arguments[setting.key] = _converted(setting, kinds[setting.key])
        elif setting.key not in ignored:
            as_flag = setting.name.startswith("--")
            known = [f"--{name.replace('_', '-')}" if as_flag else name for name in (*kinds, *ignored)]
            name = setting.name[:60]
            raise GraftError(f"{setting.place}there is no option {name!r}{did_you_mean(name, known)}")
    return arguments


def _converted(setting: Setting, annotation: Any) -> object:
    kinds = typing.get_args(annotation) or (annotation,)
    if types.NoneType in kinds and str(setting.value).lower() == "none":
        return None
    for kind in kinds:
        if (value := _as(kind, setting.value)) is not None:
            return value
    given = "nothing" if setting.value is True and setting.name.startswith("--") else repr(setting.value)[:60]
    raise GraftError(f"{setting.place}{setting.name} needs {_WANTED[kinds[0]]}, not {given}")


def _as(kind: Any, value: object) -> object | None:
    if kind is bool:
        return _TRUTHS.get(str(value).lower())
    if kind is Path:
        return Path(value) if isinstance(value, str | os.PathLike) and value else None
    if kind is str:
        return value.lower() if isinstance(value, str) else None
    if kind not in (int, float) or isinstance(value, bool | np.bool_) or not isinstance(value, str | numbers.Real):
        return None
    try:
        number = float(value)
    except (ValueError, OverflowError):
        return None
    # Kaldi's numbers have 32 bits.
    fits = math.fabs(number) < (2**31 if kind is int else 3e38)
    return kind(number) if fits and kind(number) == number else None
