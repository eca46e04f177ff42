"""Checking an adapted model against its original, through the changes."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from onnxgraft.errors import GraftError
from onnxgraft.feeds.arrays import out_of_range
from onnxgraft.feeds.feed import AnyFeed, feeds_for
from onnxgraft.ir import Array, DType
from onnxgraft.measuring.comparison import Judge
from onnxgraft.measuring.differences import Difference
from onnxgraft.measuring.reference import Reference, Terms
from onnxgraft.model import Model
from onnxgraft.passes import edges
from onnxgraft.passes.adapting import Changes, change_edges, with_values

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
    feeds = [] if feed is None else feeds_for(expected, feed, ignoring=changes.values)
    judge = Judge(Reference(expected, got, ("the original", "the result"), Terms(), feeds=feeds))
    _require_room(with_values(source, changes), changes, judge.reference, is_generated=not feeds)
    _require_agreement(judge.compare(got).outputs, "")
    if axes:
        _require_agreement(_batched(judge, got, axes), " in a batch")


def _require_room(original: Model, changes: Changes, reference: Reference, *, is_generated: bool) -> None:
    """Both models would wrap round alike. Of made-up runs, only integer outputs such as classes say anything."""
    outputs = [value for value in original.graph.outputs if value.name in changes.types]
    if is_generated:
        outputs = [v for v in outputs if v.dtype and v.dtype.is_integer and changes.types[v.name] != DType.BOOL]
    names = [value.name for value in outputs]
    session = reference.session(original, reference.labels[0]) if names else None
    for feed, inputs in reference.given_inputs(reference.feeds):
        results = session.run(inputs) if session else {}
        arrays = ({} if is_generated else inputs) | {name: results[name] for name in names}
        for name in (name for name in changes.types if name in arrays):
            for number in _lost(arrays[name], dtype := changes.types[name])[:1]:
                raise GraftError(f"the check failed on {feed.label}: {name!r} has {number}, which {dtype} cannot hold")


def _lost(array: Array, dtype: DType) -> Array:
    """A float may be rounded. A token that is rounded is another token, and a mask has only two values."""
    lost = out_of_range(array, dtype)
    if lost.size or not (array.dtype.kind in "iu" or dtype == DType.BOOL):
        return lost
    with np.errstate(invalid="ignore"):
        return np.asarray(array[array.astype(dtype.numpy).astype(array.dtype) != array])


def _has(model: Model, name: str) -> bool:
    return any(value.name == name for value in (*model.graph.inputs, *model.graph.outputs))


def _require_agreement(outputs: tuple[Difference, ...], how: str) -> None:
    for output in outputs:
        if not output.ok:
            raise GraftError(f"the check failed: the output {output.name!r} differs{how}: {output.detail}")


def _batched(judge: Judge, result: Model, axes: Mapping[str, int]) -> tuple[Difference, ...]:
    reference = judge.reference
    first = reference.feeds[0].inputs()
    items = [first, *itertools.islice(_other_items(reference, first, axes), _ITEMS - 1)]
    alone = list(map(reference.session(reference.model, reference.labels[0]).run, items))

    def joined(parts: list[dict[str, Any]]) -> dict[str, Any]:
        return {
            name: np.concatenate([part[name] for part in parts], axes[name]) if name in axes else data
            for name, data in parts[0].items()
        }

    expected, got = joined(alone), reference.session(result, reference.labels[1]).run(joined(items))
    tallies = list(map(judge.tally, expected))
    for tally in tallies:
        if tally.name in reference.noisy or tally.name in reference.runs[0].unrepeatable:
            tally.add_random(expected[tally.name], got[tally.name], has_random_sizes=False)
        else:
            tally.add(expected[tally.name], got[tally.name])
    return tuple(tally.difference() for tally in tallies)


def _other_items(reference: Reference, first: dict[str, Any], axes: Mapping[str, int]) -> Iterator[dict[str, Any]]:
    """The other feeds that have the same sizes, and then the first with its elements in another order."""
    for feed in reference.feeds[1:]:
        item = feed.inputs()
        same = all(np.shape(item[name]) == np.shape(first[name]) for name in first)
        if same and not all(np.array_equal(item[name], first[name]) for name in first):
            yield first | {name: item[name] for name in first if name in axes}
    for shift in itertools.count(1):
        yield first | {name: np.roll(first[name], shift) for name in first if name in axes}
