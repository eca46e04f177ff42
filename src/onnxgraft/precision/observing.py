"""What flows through a model on real inputs."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from onnxgraft.ir import Array, DType, Node, Value
from onnxgraft.model import Model
from onnxgraft.ops import Builder
from onnxgraft.precision.layers import Role, Use
from onnxgraft.runtime.feeds import Feed
from onnxgraft.runtime.session import Session
from onnxgraft.runtime.values import can_hoist, hoisted

_MOST_SAMPLED_BYTES = 1 << 30


class Range(NamedTuple):
    """It always holds 0."""

    low: float
    high: float


@dataclasses.dataclass
class Channels:
    """Of the rows that a layer multiplies, the figures of each column."""

    rows: int
    runs: int
    low: Array
    high: Array
    mean: Array
    mean_square: Array
    # Some of the rows themselves.
    sample: Array

    @property
    def rows_per_run(self) -> float:
        return self.rows / self.runs

    @classmethod
    def of(cls, rows: Array, most_sampled: int) -> "Channels":
        moments = (rows.mean(0, np.float64), np.einsum("ij,ij->j", rows, rows, dtype=np.float64) / len(rows))
        chosen = np.linspace(0, len(rows) - 1, min(most_sampled, len(rows))).astype(int)
        return cls(len(rows), 1, rows.min(0), rows.max(0), *moments, rows[chosen])

    @classmethod
    def pooled(cls, parts: Sequence["Channels"]) -> "Channels":
        counts = [part.rows for part in parts]
        return cls(
            sum(counts),
            sum(part.runs for part in parts),
            np.min([part.low for part in parts], 0),
            np.max([part.high for part in parts], 0),
            np.average([part.mean for part in parts], 0, counts),
            np.average([part.mean_square for part in parts], 0, counts),
            np.concatenate([part.sample for part in parts]),
        )


class Observations(NamedTuple):
    """What never ran, as in a branch that was not taken, is missing."""

    channels: Mapping[Node, Channels]
    ranges: Mapping[Value, Range]
    runs: int


NOTHING_OBSERVED = Observations({}, {}, 0)


class Twin:
    """A copy of a model whose nodes are sorted, and the way from each of its nodes and values to their copies."""

    def __init__(self, original: Model) -> None:
        self.model = original.copy()
        self.nodes = dict(zip(original.graph.walk(), self.model.graph.walk(), strict=True))
        self.graphs = dict(zip(original.graph.graphs(), self.model.graph.graphs(), strict=True))
        self.values = {
            old: new for a, b in self.graphs.items() for old, new in zip(a.values(), b.values(), strict=True)
        }


def observe(
    model: Model, feeds: Sequence[Feed], uses: Iterable[Use], ranged: Iterable[Value], most_sampled: int = 0
) -> Observations:
    """The channels of what these uses multiply, and the ranges of these values."""
    twin, readers = Twin(model), dict[tuple[Value, Role, int], list[Node]]()
    for use in uses:
        if _can_tap(use.x) and (width := _width(use)):
            readers.setdefault((use.x, use.role, width), []).append(use.node)
    limited = [value for value in dict.fromkeys(ranged) if _can_tap(value)]
    taps = [_rows(twin.values[x], role, twin.nodes[nodes[0]]) for (x, role, _), nodes in readers.items()]
    taps += [_extremes(twin.values[value]) for value in limited]
    if not taps:
        return Observations({}, {}, len(feeds))
    each = min(most_sampled, _MOST_SAMPLED_BYTES // (4 * sum(width for *_, width in readers) + 1)) // len(feeds) + 1
    parts: list[list[Channels]] = [[] for _ in readers]
    ranges: dict[Value, Range] = {}
    for arrays in _runs(twin.model, taps, feeds, model):
        for (*_, width), found, flat in zip(readers, parts, arrays, strict=False):
            if flat.size and np.isfinite(flat).all():
                found.append(Channels.of(flat.reshape(-1, width), each))
        for value, ends in zip(limited, arrays[len(readers) :], strict=True):
            if ends.size:
                ends = np.nan_to_num([*ends, *ranges.get(value, ())], nan=np.inf, posinf=np.inf, neginf=-np.inf)  # noqa: PLW2901
                ranges[value] = Range(float(ends.min()), float(ends.max()))
    pooled = (Channels.pooled(found) if found else None for found in parts)
    channels = {node: found for nodes, found in zip(readers.values(), pooled, strict=True) if found for node in nodes}
    return Observations(channels, ranges, len(feeds))


def _can_tap(value: Value) -> bool:
    return value.graph is not None and can_hoist(value.graph)


def _width(use: Use) -> int:
    """The number of its input's channels."""
    operand = use.node.inputs[1]
    shape = operand.dims if operand.const else operand.operands[0].dims[::-1]
    width = shape[1] * use.node["group"] if use.role is Role.CONV else shape[bool(use.node["transB"])]
    return width if isinstance(width, int) else 0


def _flat(op: Builder, value: Value) -> Value:
    return op.Cast(op.Reshape(value, [-1]), to=int(DType.FLOAT))


def _rows(x: Value, role: Role, reader: Node) -> Value:
    assert x.graph
    op = Builder(x.graph)
    return _flat(op, op.Transpose(x, perm=[0, *range(2, reader.inputs[1].rank), 1]) if role is Role.CONV else x)


def _extremes(value: Value) -> Value:
    assert value.graph
    op = Builder(value.graph)
    with_zero = op.Concat(_flat(op, value), np.zeros(1, np.float32), axis=0)
    return op.Concat(op.ReduceMin(with_zero), op.ReduceMax(with_zero), axis=0)


def _runs(tapped: Model, taps: list[Value], feeds: Sequence[Feed], original: Model) -> Iterator[list[Array]]:
    outputs = list(map(hoisted, taps))
    for number, value in enumerate(outputs):
        value.name, value.dtype, value.shape = f"observed {number}", DType.FLOAT, (-1,)
    tapped.graph.outputs = outputs
    session = Session(tapped)
    return (list(feed.run(session, original).values()) for feed in feeds)
