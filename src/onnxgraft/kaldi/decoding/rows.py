"""Lists of different lengths in one array, so that numpy can work on many at once."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from onnxgraft.ir import Array


class Rows(NamedTuple):
    """Row `i` is `items[bounds[i] : bounds[i + 1]]`."""

    bounds: Array
    items: Array

    @classmethod
    def of_sizes(cls, sizes: Array, items: Array) -> "Rows":
        return cls(bounds_of(sizes), items)

    def sizes(self, rows: Array) -> Array:
        return np.asarray(self.bounds[1:][rows] - self.bounds[rows])

    def places(self, rows: Array) -> tuple[Array, Array]:
        """For each item of these rows: the index of its row in `rows`, and its index in `items`."""
        return spread(self.bounds[rows], self.bounds[1:][rows])

    def of(self, rows: Array) -> tuple[Array, Array]:
        """As `places`, but with the items themselves."""
        owners, places = self.places(rows)
        return owners, self.items.take(places, axis=0)

    def owners(self) -> Array:
        """The row of each item."""
        return np.arange(len(self.bounds) - 1).repeat(np.diff(self.bounds))

    def only(self, kept: Array) -> "Rows":
        """With the items that the mask keeps."""
        places = np.flatnonzero(kept)
        return Rows(places.searchsorted(self.bounds), self.items[places])


def bounds_of(sizes: Array) -> Array:
    return np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])


def spread(starts: Array, stops: Array) -> tuple[Array, Array]:
    """For each number in these ranges: which range it is in, and the number."""
    sizes = stops - starts
    owners = np.arange(len(sizes)).repeat(sizes)
    return owners, np.arange(len(owners)) + (stops - sizes.cumsum(dtype=np.int64))[owners]


def batches(sizes: Array, limit: int) -> Iterator[slice]:
    """Consecutive slices whose sizes add up to about `limit` each."""
    cuts = np.flatnonzero(np.diff(sizes.cumsum() // limit)) + 1
    return (slice(*ends) for ends in pairwise([0, *cuts.tolist(), len(sizes)]))


def find(ordered: Array, wanted: Array) -> tuple[Array, Array]:
    """Which of `wanted` are in the sorted array, and where those are."""
    places = ordered.searchsorted(wanted)
    found = ordered.take(places, mode="clip") == wanted if len(ordered) else np.zeros(len(wanted), bool)
    return found, places[found]


def paired(high: Array, low: Array) -> Array:
    """Two numbers of 31 bits as one, which sorts as the pair does."""
    return np.asarray(high.astype(np.int64, copy=False) << 32 | low)
