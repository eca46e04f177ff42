"""Comparing the inner values of two models, to find where they begin to differ."""

import dataclasses
import math
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from onnxgraft.errors import GraftWarning, about
from onnxgraft.ir import DType, Graph, Node, Value
from onnxgraft.measuring.comparison import Comparison, Judge
from onnxgraft.measuring.differences import Tally
from onnxgraft.measuring.reference import Reference
from onnxgraft.measuring.values import bytes_in, giving, peak_bytes, typed
from onnxgraft.model import Model
from onnxgraft.ops.effects import is_random
from onnxgraft.ops.patterns import scalar

_LEAST_GROUP_BYTES = 64 << 20
_LEAST_SHARE_MATCHED = 1 / 4
# A value that agrees still carries an earlier difference if its error is above this share of the tolerance.
_FAINT = 1 / 30
# How many nodes a scale may have moved.
_REACH = 8


def compare_values(judge: Judge, other: Model) -> Comparison:
    comparison, reference, graph = judge.compare(other), judge.reference, judge.reference.model.graph
    theirs = {value.name for value in other.graph.values()}
    sizes = _Sizes(reference, reference.model)
    matched = [name for name in sizes.names if name in theirs]
    if len(matched) < len(sizes.names) * _LEAST_SHARE_MATCHED:
        message = f"only {len(matched):,} of {len(sizes.names):,} values have a namesake in {reference.labels[1]}"
        warnings.warn(f"{message}, so the difference may begin earlier than is shown", GraftWarning, stacklevel=3)
    tallies = {name: judge.tally(name, inner=True) for name in matched}
    for group in sizes.groups(matched):
        runs = (_runs(reference, *side, group) for side in zip((reference.model, other), reference.labels, strict=True))
        for expected, got in zip(*runs, strict=True):
            for name in group:
                tallies[name].add(expected.pop(name), got.pop(name))
    first = _first_to_blame(graph, tallies, {output.name for output in comparison.outputs if not output.ok})
    values = {name: tally.difference() for name, tally in tallies.items()}
    origins = (
        _origin_of_non_finite(reference, *side) for side in zip((reference.model, other), reference.labels, strict=True)
    )
    notes = tuple(filter(None, origins))
    return dataclasses.replace(comparison, values=tuple(values.values()), first=values.get(first), notes=notes)


class _Sizes:
    """The values of a model that can be compared, in its order, and how to take them a few at a time."""

    def __init__(self, reference: Reference, model: Model) -> None:
        graph = typed(model, reference.feeds[0].inputs()).graph
        self._bytes = {value.name: bytes_in(value) for value in _repeatable(graph) if _fits_numpy(value)}
        self._budget = max(2 * peak_bytes(graph), _LEAST_GROUP_BYTES)
        self.names = list(self._bytes)

    def groups(self, names: Iterable[str]) -> Iterator[list[str]]:
        group, total = list[str](), 0
        for name in names:
            size = self._bytes[name] or self._budget // 64  # where it depends on the data
            if group and total + size > self._budget:
                yield group
                group, total = [], 0
            group.append(name)
            total += size
        if group:
            yield group


def _repeatable(graph: Graph) -> Iterator[Value]:
    """The results that do not depend on random numbers."""
    random: set[Value] = set()
    for node in graph.sorted_nodes():
        inner = (part for body in node.subgraphs for part in body.walk())
        if is_random(node) or any(map(is_random, inner)) or not random.isdisjoint(node.reads):
            random.update(node.outputs)
        elif node.op != "Constant":
            yield from (value for value in node.outputs if value.is_used)


def _fits_numpy(value: Value) -> bool:
    dtype = value.dtype
    return value.container is None and (dtype is None or (dtype.numpy.kind in "fiubO" and dtype.numpy.isbuiltin == 1))


def _runs(reference: Reference, model: Model, label: str, names: list[str]) -> Iterator[dict[str, Any]]:
    session = reference.session(giving(model, names), label)
    for feed, inputs in reference.given_inputs(reference.feeds):
        with about(feed.label):
            yield session.run(inputs)


def _first_to_blame(graph: Graph, tallies: Mapping[str, Tally], differing_outputs: Collection[str]) -> str:
    """A difference that does not reach an output is no fault: the name has come to mean something else."""
    reached, first = set(graph.outputs), ""
    for node in reversed(graph.sorted_nodes()):
        for value in reached.intersection(node.outputs):
            tally = tallies.get(value.name)
            if tally is None or value.name in differing_outputs or _carries_difference(tally):
                reached.update(node.reads)
                if tally and (not tally.ok or value.name in differing_outputs) and not _is_rescaled(value, tally):
                    first = value.name
    return first


def _carries_difference(tally: Tally) -> bool:
    return not tally.ok or tally.distance.relative_error > tally.rtol * _FAINT


def _is_rescaled(value: Value, tally: Tally) -> bool:
    """Whether it differs by just the factor of a Mul or Div nearby, which has then moved through it."""
    distance = tally.distance
    if value.is_output or not distance.product or 1 - abs(distance.cosine) > tally.rtol**2:
        return False
    factor = distance.product / distance.expected_energy
    numbers = (scalar(operand) for node in _nearby(value.node) if node.op in ("Mul", "Div") for operand in node.inputs)
    return any(
        math.isclose(number, moved, rel_tol=tally.rtol)
        for number in numbers
        if number
        for moved in (factor, 1 / factor)
    )


def _nearby(node: Node) -> set[Node]:
    before = after = found = {node}
    for _ in range(_REACH):
        before = {parent for inner in before for parent in inner.parents}
        after = {child for inner in after for child in inner.children}
        found = found | before | after
    return found


def _origin_of_non_finite(reference: Reference, model: Model, label: str) -> str:
    """Follows NaN or infinity back from an output. Where it does not reach one, as in a mask, it does no harm."""
    outputs = [value for value in model.graph.outputs if _fits_numpy(value)]
    worst = _non_finite(reference, model, label, [value.name for value in outputs]) if outputs else {}
    if not worst:
        return ""
    sizes = _Sizes(reference, model)
    for group in sizes.groups(sizes.names):
        worst |= _non_finite(reference, model, label, group)
    value = next(value for value in outputs if value.name in worst)
    while value.producer and (sources := [read for read in value.producer.reads if read.name in worst]):
        value = max(sources, key=lambda read: worst[read.name] == "NaN")
    return f"In {label}, {worst[value.name]} first appears in {value.name!r}, from {value.producer or 'the input'}."


def _non_finite(reference: Reference, model: Model, label: str, names: list[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for values in _runs(reference, model, label, names):
        for name, array in values.items():
            if isinstance(array, np.ndarray) and DType.of(array.dtype).is_float and not np.isfinite(array).all():
                found[name] = "NaN" if np.isnan(array).any() else found.get(name, "infinity")
    return found
