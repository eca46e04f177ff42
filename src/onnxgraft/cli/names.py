"""Lists of names in a flag. Commas part them, but a model's own names may hold commas too."""

import fnmatch
import re
from collections.abc import Collection, Iterable, Iterator

from onnxgraft.model import Model


def with_commas(*models: Model) -> set[str]:
    """Of the names of values, nodes and dimensions."""
    return {name for model in models for name in _names_in(model) if "," in name}


def _names_in(model: Model) -> Iterator[str]:
    for graph in model.graphs():
        yield from (item.name for item in graph.nodes)
        yield from (item.name for item in graph.values())
    for value in (*model.graph.inputs, *model.graph.outputs):
        yield from (size for size in value.declared.written_shape or () if isinstance(size, str))


def split(text: str, known: Collection[str]) -> list[str]:
    """A `known` name stays whole, also on either side of `=`. So does a pattern that matches one."""
    if text in known or fnmatch.filter(known, text):
        return [text]
    found = _alternatives(name for name in known if name in text)
    items = re.findall(rf"(?:(?<![^,=])\s*(?:{found})\s*(?![^,=])|[^,])+", text) if found else text.split(",")
    return [item.strip() for item in items if item.strip()]


def _alternatives(names: Iterable[str]) -> str:
    return "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
