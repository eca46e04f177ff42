"""What flows through a model on real inputs."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from onnxgraft.errors import about
from onnxgraft.feeds.feed import Feed
from onnxgraft.feeds.shelf import Shelf
from onnxgraft.ir import Array, DType, Graph, Node, Value
from onnxgraft.ir.names import settle_names
from onnxgraft.measuring.reference import Reference
from onnxgraft.measuring.values import can_hoist, hoisted
from onnxgraft.model import Model
from onnxgraft.ops import Builder
from onnxgraft.ops.traits import Kind
from onnxgraft.precision.layers import Use
from onnxgraft.precision.twin import Twin
from onnxgraft.runtime.session import Session

_SAMPLED_ROWS, _MOST_SAMPLED_BYTES, _POOLED_AT_ONCE = 256, 1 << 28, 8
# Of a feed with so few steps, the first may have nearly all the rows.
_FEW_STEPS = 16
# A massive channel reaches so many times as far as most.
_MASSIVE = 30


@dataclasses.dataclass
class Channels:
    """Of the rows that a layer multiplies, the figures of each column."""

    rows: int
    runs: int
    low: Array
    high: Array
    # The peak in the run in which it is lowest.
    least_peaks: Array
    mean: Array
    mean_square: Array
    # Some of the rows themselves.
    sample: Array
    # More of them, which wait on disk.
    shelved: tuple[Callable[[], Array], ...]
    # Whether there were rows with NaN or infinity besides, such as padding that is masked later.
    has_non_finite: bool
    # The correlation of each row with the next.
    alike: float

    @property
    def rows_per_run(self) -> float:
        return self.rows / self.runs

    @functools.cached_property
    def peaks(self) -> Array:
        return np.asarray(np.maximum(self.high, -self.low))

    @property
    def are_massive(self) -> Array:
        return np.asarray(self.peaks > _MASSIVE * np.median(self.peaks))

    def many_rows(self) -> Iterator[Array]:
        """Those on the shelf, in some large pieces."""
        for start in range(0, len(self.shelved), _POOLED_AT_ONCE):
            yield np.concatenate([read() for read in self.shelved[start : start + _POOLED_AT_ONCE]]).astype(np.float32)

    @classmethod
    def of(cls, rows: Array, sampled: int, shelved: int, shelf: Shelf) -> "Channels":
        """With so many of the rows in memory, and so many on the shelf."""
        is_finite = np.isfinite(rows).all(1)
        rows = rows if is_finite.all() else rows[is_finite] if is_finite.any() else np.zeros_like(rows[:1])
        moments = (rows.mean(0, np.float64), np.einsum("ij,ij->j", rows, rows, dtype=np.float64) / len(rows))
        few, many = (rows[np.linspace(0, len(rows) - 1, min(n, len(rows))).astype(int)] for n in (sampled, shelved))
        waiting = (shelf.put(many.astype(DType.BFLOAT16.numpy)),) if shelved else ()
        alike = np.einsum("ij,ij", rows[:-1], rows[1:], dtype=np.float64) / (moments[1].sum() * len(rows) or 1)
        ends = (low := rows.min(0)), (high := rows.max(0)), np.maximum(high, -low)
        return cls(len(rows), 1, *ends, *moments, few, waiting, not is_finite.all(), float(alike))

    @classmethod
    def pooled(cls, parts: Sequence["Channels"]) -> "Channels":
        counts = [part.rows for part in parts]
        return cls(
            sum(counts),
            sum(part.runs for part in parts),
            np.min([part.low for part in parts], 0),
            np.max([part.high for part in parts], 0),
            np.min([part.least_peaks for part in parts], 0),
            np.average([part.mean for part in parts], 0, counts),
            np.average([part.mean_square for part in parts], 0, counts),
            np.concatenate([part.sample for part in parts]),
            tuple(read for part in parts for read in part.shelved),
            any(part.has_non_finite for part in parts),
            float(np.average([part.alike for part in parts], 0, counts)),
        )


class Observations(NamedTuple):
    """What never ran, as in a branch that was not taken, is missing."""

    channels: Mapping[Node, Channels]
    runs: int


NOTHING_OBSERVED = Observations({}, 0)


def observe(
    twin: Twin, reference: Reference, feeds: Sequence[Feed], uses: Iterable[Use], most_shelved: int
) -> Observations:
    """The channels of what these uses multiply. It uses up the twin."""
    readers: dict[tuple[Graph, Value, Kind, int], list[Node]] = {}
    for use in uses:
        # Beside the product if possible, since a branch may not run though its input is there.
        if graph := next(filter(can_tap, (use.node.graph, use.x.graph)), None):
            readers.setdefault((graph, use.x, use.kind, use.channels), []).append(use.node)
    taps = [_rows(twin.graphs[at], twin.values[x], kind, nodes[0]) for (at, x, kind, _), nodes in readers.items()]
    runs = sum(len(feed.steps()) for feed in feeds)
    if not taps:
        return Observations({}, runs)
    shelf, shelved = Shelf(), -(-most_shelved // (len(feeds) if runs <= _FEW_STEPS * len(feeds) else runs))
    each = min(_SAMPLED_ROWS, _MOST_SAMPLED_BYTES // (4 * sum(width for *_, width in readers) + 1)) // runs + 1
    parts: list[list[Channels]] = [[] for _ in readers]
    for arrays in tapped_runs(twin.model, taps, feeds, reference):
        for (*_, width), found, numbers in zip(readers, parts, arrays, strict=True):
            if numbers.size:
                found.append(Channels.of(numbers.reshape(-1, width), each, shelved, shelf))
            if len(found) == _POOLED_AT_ONCE:
                found[:] = [Channels.pooled(found)]
    pooled = (Channels.pooled(found) if found else None for found in parts)
    channels = {node: found for nodes, found in zip(readers.values(), pooled, strict=True) if found for node in nodes}
    return Observations(channels, runs)


def can_tap(graph: Graph | None) -> bool:
    return graph is not None and can_hoist(graph)


def flat(value: Value) -> Value:
    assert value.graph
    op = Builder(value.graph)
    return op.Cast(op.Reshape(value, [-1]), to=int(DType.FLOAT))


def _rows(graph: Graph, x: Value, kind: Kind, reader: Node) -> Value:
    op = Builder(graph)
    if kind is Kind.CONVOLUTION:
        return flat(op.Transpose(x, perm=[0, *range(2, reader.inputs[1].rank), 1]))
    return flat(op.Identity(x))


def tapped_runs(tapped: Model, taps: list[Value], feeds: Sequence[Feed], reference: Reference) -> Iterator[list[Array]]:
    """The float vectors `taps` of each run. It uses up the model."""
    outputs = list(map(hoisted, taps))
    for number, value in enumerate(outputs):
        value.name, value.dtype, value.shape = f"observed {number}", DType.FLOAT, (-1,)
    tapped.graph.outputs = outputs
    settle_names((tapped := reference.with_same_noise(tapped)).graph)
    session = Session(tapped, isolated=True)
    for feed, inputs in reference.given_inputs(feeds):
        with about(feed.label):
            arrays = list(session.run(inputs).values())
        yield arrays
