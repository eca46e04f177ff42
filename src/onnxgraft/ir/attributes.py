"""The values of attributes: numbers, strings, `Tensor`s, `Graph`s, and tuples of these."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
from onnx import AttributeProto, SparseTensorProto, TypeProto

from onnxgraft.ir.tensor import Tensor

_FIELDS = {
    AttributeProto.INT: "i",
    AttributeProto.FLOAT: "f",
    AttributeProto.STRING: "s",
    AttributeProto.INTS: "ints",
    AttributeProto.FLOATS: "floats",
    AttributeProto.STRINGS: "strings",
}
_PLAIN: dict[int, type] = {AttributeProto.INT: int, AttributeProto.FLOAT: float, AttributeProto.STRING: str}
_ITEMS: dict[int, int] = {
    AttributeProto.INTS: AttributeProto.INT,
    AttributeProto.FLOATS: AttributeProto.FLOAT,
    AttributeProto.STRINGS: AttributeProto.STRING,
    AttributeProto.TENSORS: AttributeProto.TENSOR,
    AttributeProto.GRAPHS: AttributeProto.GRAPH,
}


class Ref(NamedTuple):
    """An attribute that takes its value from the attribute `name` of a function's call."""

    name: str
    type: int


def plain_attribute(proto: AttributeProto) -> Any:
    """An attribute's numbers or text; None for the other kinds."""
    match _FIELDS.get(proto.type):
        case None:
            return None
        case "s":
            return proto.s.decode(errors="surrogateescape")
        case "strings":
            return tuple(word.decode(errors="surrogateescape") for word in proto.strings)
        case "ints" | "floats" as field:
            return tuple(getattr(proto, field))
        case field:
            return getattr(proto, field)


def comparable(attribute: object) -> Hashable:
    """Equal for attributes that are the same. Numbers compare as text, so that -0.0 is not 0.0 and NaN is NaN."""
    if isinstance(attribute, tuple) and attribute and isinstance(attribute[0], Tensor):
        return attribute
    return attribute if isinstance(attribute, Tensor) else repr(attribute)


def is_graph(attribute: object) -> bool:
    return hasattr(attribute, "owner")  # `Graph` is defined in terms of nodes, so it cannot be imported here


def as_kind(attribute: Any, kind: int) -> Any:
    """An attribute as the kind of `AttributeProto` that a schema asks for, or None if it is no such thing."""
    if type(attribute) is _PLAIN.get(kind):
        return attribute
    if kind == AttributeProto.TENSOR:
        return Tensor(attribute) if isinstance(attribute, np.generic) else _if_instance(attribute, Tensor)
    if kind == AttributeProto.GRAPH:
        return attribute if is_graph(attribute) else None
    if kind not in _PLAIN and kind not in _ITEMS:
        return _if_instance(attribute, (AttributeProto, SparseTensorProto, TypeProto))
    if isinstance(attribute, Tensor) and kind != AttributeProto.TENSORS:
        data = attribute.numpy()
        attribute = data.item() if kind in _PLAIN and data.size == 1 else tuple(data.flat)
    return _as_list(attribute, _ITEMS[kind]) if kind in _ITEMS else _as_plain(attribute, kind)


def _if_instance(attribute: object, kinds: type | tuple[type, ...]) -> Any:
    return attribute if isinstance(attribute, kinds) else None


def _as_list(attribute: object, kind: int) -> tuple[Any, ...] | None:
    if not isinstance(attribute, tuple):
        return None
    if set(map(type, attribute)) <= {_PLAIN.get(kind)}:
        return attribute
    items = tuple(as_kind(item, kind) for item in attribute)
    return None if any(item is None for item in items) else items


def _as_plain(attribute: object, kind: int) -> Any:
    match attribute.item() if isinstance(attribute, np.generic) else attribute:
        case str(text) if kind == AttributeProto.STRING:
            return str(text)
        case bytes(data) if kind == AttributeProto.STRING:
            return data.decode(errors="surrogateescape")
        case int(number) | float(number) if kind == AttributeProto.FLOAT:
            return float(number)
        case int(number) | float(number) if kind == AttributeProto.INT and number % 1 == 0:
            return int(number)
    return None
