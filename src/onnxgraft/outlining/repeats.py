"""Finding what repeats in graphs, with the Re-Pair algorithm.

Each node starts as a piece. Pieces of one kind have the same operators and wiring. In each round
the commonest pair of a piece and its reader is joined, wherever it occurs, into a new kind.

A piece joins only its earliest reader, so no path leaves a piece and comes back. Pieces with
no other reader go first, which makes blocks end where layers do: at a value that many read.
"""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import NamedTuple, TypeAlias

from onnxgraft.ir import Graph, Node

# A round looks at every neighbour of what it joins. Pieces with more stay apart, to keep the time linear.
_MOST_LINKS = 64

# A producer, the index of its output, a reader, the index of its input.
Edge: TypeAlias = tuple[Node, int, Node, int]


class Pairing(NamedTuple):
    shared: bool
    kinds: tuple[Hashable, Hashable]
    wiring: tuple[tuple[int, int, int, int], ...]


class Round:
    """A kind of piece. Each pair names a feeder and the reader that it joined, by their last nodes."""

    def __init__(self, parts: tuple[Hashable, Hashable], pairs: list[tuple[Node, Node]]) -> None:
        self.parts, self.pairs = parts, pairs


class _Piece:
    __slots__ = ("depth", "feeders", "kind", "last", "nodes", "pairing", "readers", "serial")

    def __init__(self, node: Node, kind: Hashable, serial: int) -> None:
        self.last, self.nodes, self.kind, self.serial, self.depth = node, [node], kind, serial, 0
        self.feeders: dict[_Piece, None] = {}
        self.readers: dict[_Piece, list[Edge]] = {}
        self.pairing: Pairing | None = None

    @property
    def can_join(self) -> bool:
        return self.kind is not None and len(self.feeders) <= _MOST_LINKS


def find_repeats(graphs: Iterable[Graph], kind_of: Callable[[Node], Hashable]) -> list[Round]:
    """The rounds, parts before wholes. A node whose kind is None joins nothing."""
    return list(_Search().rounds([piece for graph in graphs for piece in _pieces(graph, kind_of)]))


def _pieces(graph: Graph, kind_of: Callable[[Node], Hashable]) -> Iterable[_Piece]:
    pieces: dict[Node | None, _Piece] = {}
    ports = {value: port for node in graph.nodes for port, value in enumerate(node.outputs)}
    for node in graph.sorted_nodes():
        piece = _Piece(node, kind_of(node), len(pieces))
        for index, value in enumerate(node.reads):
            if feeder := pieces.get(value.producer):
                piece.feeders[feeder] = None
                piece.depth = max(piece.depth, feeder.depth + 1)
                if feeder.kind is not None:
                    edge = feeder.last, ports[value], node, index
                    feeder.readers.setdefault(piece, []).append(edge)
        piece.feeders = {feeder: None for feeder in piece.feeders if feeder.kind is not None}
        pieces[node] = piece
    return pieces.values()


class _Search:
    def __init__(self) -> None:
        # A node's index in its piece, which is the same in all pieces of a kind.
        self._seats: dict[Node, int] = {}
        self._occurrences: dict[Pairing, dict[_Piece, _Piece]] = {}
        self._queue: list[tuple[bool, int, int, Pairing]] = []
        self._tickets = itertools.count()

    def rounds(self, pieces: list[_Piece]) -> Iterator[Round]:
        self._review(pieces)
        while self._queue:
            _, minus_count, _, pairing = heapq.heappop(self._queue)
            if len(self._occurrences.get(pairing, ())) != -minus_count:
                continue
            pairs = self._occurrences.pop(pairing)
            kind = Round(pairing.kinds, [(feeder.last, reader.last) for feeder, reader in pairs.items()])
            for feeder, reader in pairs.items():
                self._join(feeder, reader)
                reader.kind = kind
            self._review(dict.fromkeys(piece for reader in pairs.values() for piece in (*reader.feeders, reader)))
            yield kind

    def _review(self, pieces: Iterable[_Piece]) -> None:
        """Finds anew what each piece could join."""
        changed: dict[Pairing, None] = {}
        for piece in pieces:
            if piece.pairing:
                del self._occurrences[piece.pairing][piece]
                changed[piece.pairing], piece.pairing = None, None
            if piece.can_join and 0 < len(piece.readers) <= _MOST_LINKS:
                reader = min(piece.readers, key=lambda reader: (reader.depth, reader.serial))
                if pairing := self._pairing(piece, reader):
                    self._occurrences.setdefault(pairing, {})[piece] = reader
                    piece.pairing, changed[pairing] = pairing, None
        for pairing in changed:
            if (count := len(self._occurrences[pairing])) > 1:
                heapq.heappush(self._queue, (pairing.shared, -count, next(self._tickets), pairing))
            elif not count:
                del self._occurrences[pairing]

    def _pairing(self, feeder: _Piece, reader: _Piece) -> Pairing | None:
        edges, seat = feeder.readers[reader], self._seats.get
        # Six layers read better than three pairs of layers.
        if not reader.can_join or feeder.kind == reader.kind or len(edges) > _MOST_LINKS:
            return None
        wiring = sorted([(seat(source, 0), out, seat(target, 0), into) for source, out, target, into in edges])
        return Pairing(len(feeder.readers) > 1, (feeder.kind, reader.kind), tuple(wiring))

    def _join(self, feeder: _Piece, reader: _Piece) -> None:
        del reader.feeders[feeder], feeder.readers[reader]
        for earlier in feeder.feeders:
            earlier.readers.setdefault(reader, []).extend(earlier.readers.pop(feeder))
            reader.feeders[earlier] = None
        for later, edges in feeder.readers.items():
            reader.readers.setdefault(later, []).extend(edges)
            del later.feeders[feeder]
            later.feeders[reader] = None
        fewer, reader.nodes = sorted((feeder.nodes, reader.nodes), key=len)
        self._seats.update(zip(fewer, itertools.count(len(reader.nodes))))
        reader.nodes += fewer
