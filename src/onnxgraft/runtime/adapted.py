"""Checking an adapted model against its original, through the changes."""

import itertools
from collections.abc import Container, Iterator, Mapping
from typing import Any

import numpy as np

from onnxgraft.errors import GraftError
from onnxgraft.model import Model
from onnxgraft.passes import edges
from onnxgraft.passes.adapting import Changes, change_edges, with_values
from onnxgraft.runtime.comparison import Reference, Terms
from onnxgraft.runtime.differences import Difference
from onnxgraft.runtime.feeds import AnyFeed, Feed, Feeds

_ITEMS = 3


def require_adapted(
    source: Model, result: Model, changes: Changes, axes: Mapping[str, int], feed: AnyFeed | None
) -> None:
    """Both get nodes that undo the changes, so they round alike where a type is narrower. `feed` fits `source`."""
    expected, got = with_values(source, changes), result.copy()
    types = change_edges(expected, changes)
    edges.rename(got.graph, {new: old for old, new in changes.rename.items() if _has(got, new)})
    for model in (expected, got):
        for name, dtype in types.items():
            edges.retype(model.graph, name, dtype)
        change_edges(model, Changes({}, {}, {}, changes.channels_first, changes.channels_last, dynamic_batch=False))
    given = None if feed is None else Feeds(_without(item, changes.values) for item in Feeds.of(feed).items)
    reference = Reference(expected, got, ("the original", "the result"), Terms(given))
    _require_agreement(reference.judge(got).outputs, "")
    if axes:
        _require_agreement(_batched(reference, got, axes), " in a batch")


def _without(feed: Feed, names: Container[str]) -> Feed:
    return Feed(feed.label, lambda: {name: data for name, data in feed.read().items() if name not in names})


def _has(model: Model, name: str) -> bool:
    return any(value.name == name for value in (*model.graph.inputs, *model.graph.outputs))


def _require_agreement(outputs: tuple[Difference, ...], how: str) -> None:
    for output in outputs:
        if not output.ok:
            raise GraftError(f"the check failed: the output {output.name!r} differs{how}: {output.detail}")


def _batched(reference: Reference, result: Model, axes: Mapping[str, int]) -> tuple[Difference, ...]:
    first = reference.feeds[0].inputs_of(reference.model)
    items = [first, *itertools.islice(_other_items(reference, first, axes), _ITEMS - 1)]
    alone = list(map(reference.session(reference.model, reference.labels[0]).run_interruptibly, items))

    def joined(parts: list[dict[str, Any]]) -> dict[str, Any]:
        return {
            name: np.concatenate([part[name] for part in parts], axes[name]) if name in axes else data
            for name, data in parts[0].items()
        }

    expected, got = joined(alone), reference.session(result, reference.labels[1]).run_interruptibly(joined(items))
    tallies = list(map(reference.tally, expected))
    for tally in tallies:
        if tally.name in reference.random:
            tally.add_random(expected[tally.name], got[tally.name], has_random_sizes=False)
        else:
            tally.add(expected[tally.name], got[tally.name])
    return tuple(tally.difference() for tally in tallies)


def _other_items(reference: Reference, first: dict[str, Any], axes: Mapping[str, int]) -> Iterator[dict[str, Any]]:
    """The other feeds that have the same sizes, and then the first with its elements in another order."""
    for feed in reference.feeds[1:]:
        item = feed.inputs_of(reference.model)
        same = all(np.shape(item[name]) == np.shape(first[name]) for name in first)
        if same and not all(np.array_equal(item[name], first[name]) for name in first):
            yield first | {name: item[name] for name in first if name in axes}
    for shift in itertools.count(1):
        yield first | {name: np.roll(first[name], shift) for name in first if name in axes}
