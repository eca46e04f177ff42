"""How a type of component is declared: its fields in the file, and its formula.

Fields are written as they stand in the file. `<Tag> i` is a token and a value, `Name=M` a value without a
token, and a token alone is a flag. `[...]` may be absent, and the fields in `{...}` may each be absent and
come in any order. The letters are those of `_VALUES`.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from onnxgraft.errors import GraftError
from onnxgraft.io.kaldi import Reader, quoted
from onnxgraft.kaldi.signals.availability import Availability
from onnxgraft.kaldi.signals.kinds import MAX_DIM, Signal

MAX_NESTING = 50


def _size(reader: Reader) -> int:
    size = reader.integer()
    return size if 0 < size <= MAX_DIM else reader.fail(f"the size {size:,} is outside the range 1 to {MAX_DIM:,}")


def _integers(reader: Reader) -> Any:
    """Early binary files hold a permutation as floats, of which the last was never written."""
    if reader.binary and reader.peek() in ("FV", "DV"):
        floats = reader.vector()
        return np.append(np.nan_to_num(floats[:-1]).clip(-1, MAX_DIM).round(), len(floats) - 1).astype(np.int64)
    return reader.integers()


_VALUES: dict[str, Callable[[Reader], Any]] = {
    "i": Reader.integer,
    "n": _size,
    "f": Reader.real,
    "b": Reader.boolean,
    "V": Reader.vector,
    "M": Reader.matrix,
    "IV": Reader.integers,
    "PV": functools.partial(Reader.integers, width=2),
    "IV|V": _integers,
}


class _Field(NamedTuple):
    name: str
    tag: str
    values: list[str]


class _Group(NamedTuple):
    bracket: str
    items: list[_Field | _Group]


@functools.cache
def _parse_fields(text: str) -> _Group:
    open_groups = [_Group("", [])]
    for bracket, tag, name, values in re.findall(r"([][{}])|(?:(<(?:\S+?)>)|(\w+)=)([^][{}<=]*(?!\w*=))", text):
        if bracket in ("[", "{"):
            open_groups.append(_Group(bracket, []))
            open_groups[-2].items.append(open_groups[-1])
        elif bracket:
            open_groups.pop()
        else:
            open_groups[-1].items.append(_Field(name or tag[1:-1], tag, values.split()))
    return open_groups[0]


def _first_tag(item: _Field | _Group) -> str:
    return item.tag if isinstance(item, _Field) else _first_tag(item.items[0])


def _read(reader: Reader, item: _Field | _Group, fields: dict[str, Any]) -> None:
    if isinstance(item, _Field):
        if item.tag:
            reader.expect(item.tag)
        fields[item.name] = [True, *(_VALUES[letter](reader) for letter in item.values)][-1]
    elif item.bracket == "{":
        choices = {_first_tag(choice): choice for choice in item.items}
        while choice := choices.get(reader.peek()):
            _read(reader, choice, fields)
    elif not item.bracket or reader.peek() == _first_tag(item):
        for member in item.items:
            _read(reader, member, fields)


@dataclasses.dataclass(frozen=True)
class Layer:
    """What a component computes from `width` columns, or from no input if that is None.

    An output is available where the input is at all `required` offsets. If the formula reads others too,
    `zero_pads` makes the input zero where it is missing.
    """

    width: int | None
    formula: Callable[[Signal], Signal]
    required: Sequence[int] = (0,)
    zero_pads: bool = False


@dataclasses.dataclass(frozen=True)
class Statistics:
    """A layer that makes do with whichever frames are available."""

    width: int
    formula: Callable[[Signal, Availability], Signal]
    available: Callable[[Availability], Availability]


@dataclasses.dataclass(frozen=True)
class Type:
    name: str
    fields: str
    define: Callable[[Component], Layer | Statistics]


class Generation(dict[str, Type]):
    """The types of component in one generation of network, by name."""

    def __init__(self, name: str, suffix: str = "") -> None:
        self.name, self._suffix = name, suffix

    def component(self, names: str, fields: str = "") -> Callable[[Any], Any]:
        """Declares types. The function's docstring goes into the manual."""

        def declare(define: Callable[[Component], Layer | Statistics]) -> Any:
            for name in names.split():
                full = name if self._suffix in name else name + self._suffix
                self[full] = Type(full, fields, define)
            return define

        return declare

    def start(self, reader: Reader, label: str, depth: int) -> Component:
        """Reads the token that opens a component."""
        reader.subject = f"component {label}"
        if depth > MAX_NESTING:
            reader.fail(f"components nest more than {MAX_NESTING} deep")
        tag = reader.token()
        kind = next((kind for name, kind in self.items() if f"<{name}>".lower() == tag.lower()), None)
        if kind is None:
            reader.require_more()
            reader.fail(f"{quoted(tag)} is not a type of {self.name} component that onnxgraft converts")
        reader.subject = f"component {label} ({kind.name})"
        return Component(kind, reader)


class Component:
    """One component of a file. Its fields are its attributes: `c.Dim`."""

    def __init__(self, kind: Type, reader: Reader) -> None:
        self.type = kind
        self.fields: dict[str, Any] = {}
        self.children: list[Component] = []
        self._reader, self._subject, self._position = reader, reader.subject, reader.position

    def __getattr__(self, name: str) -> Any:
        if name not in self.fields:
            raise GraftError(f"it lacks the field <{name}>")
        return self.fields[name]

    def get(self, name: str, default: Any) -> Any:
        return self.fields.get(name, default)

    def read(self, fields: str) -> None:
        _read(self._reader, _parse_fields(fields), self.fields)

    def close(self) -> None:
        """Some older files close a component with its opening tag."""
        if not self._reader.accept(f"<{self.type.name}>"):
            self._reader.expect(f"</{self.type.name}>")

    @functools.cached_property
    def layer(self) -> Layer | Statistics:
        with self.blamed():
            return self.type.define(self)

    @property
    def width(self) -> int | None:
        return self.layer.width

    @contextlib.contextmanager
    def blamed(self) -> Iterator[None]:
        """Names this component, and its place in the file, in errors of its formula."""
        try:
            yield
        except GraftError as error:
            cause = str(error)
        except (ValueError, IndexError, ZeroDivisionError):  # numpy's words for arrays that do not fit
            cause = "its sizes do not fit together"
        else:
            return
        self._reader.subject = self._subject
        self._reader.fail(cause, self._position)

    def compute(self, x: Signal, when: Availability | None = None) -> Signal:
        """The formula's result, with the dimensions on both sides checked."""
        layer = self.layer
        with self.blamed():
            if layer.width not in (None, x.dim):
                raise GraftError(f"it takes {layer.width} columns, and its input has {x.dim}")
            if isinstance(layer, Layer):
                y = layer.formula(x)
            elif when:
                y = layer.formula(x, when)
            else:
                raise GraftError("statistics cannot be part of another component")
            if self.get("OutputDim", y.dim) != y.dim:
                raise GraftError(f"it declares {self.OutputDim} outputs, and computes {y.dim}")
            return y
