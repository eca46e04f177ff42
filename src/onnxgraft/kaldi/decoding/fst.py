"""Weighted transducers as arrays. Weights are costs, and the label 0 is epsilon."""

import itertools
from typing import NamedTuple

import numpy as np

from onnxgraft.ir import Array
from onnxgraft.kaldi.decoding.rows import Rows

# The int32 columns of arcs, as OpenFst stores them. The weight is the bits of a float32.
INPUT, OUTPUT, WEIGHT, TARGET = range(4)
# The longest run of epsilon arcs that we follow. Real graphs have a handful.
MAX_EPSILONS = 1000


def weights(arcs: Array) -> Array:
    return arcs[:, WEIGHT].view(np.float32)


def arcs_of(inputs: Array | int, outputs: Array | int, costs: Array | float, targets: Array) -> Array:
    arcs = np.empty((len(targets), 4), np.int32)
    arcs[:, INPUT], arcs[:, OUTPUT], weights(arcs)[:], arcs[:, TARGET] = inputs, outputs, costs, targets
    return arcs


class Words(NamedTuple):
    """A symbol table: sorted labels, and the bytes of each."""

    labels: Array
    spellings: Rows

    @classmethod
    def of(cls, table: dict[int, bytes]) -> "Words":
        labels = sorted(table)
        sizes, letters = [len(table[label]) for label in labels], b"".join(table[label] for label in labels)
        return cls(np.array(labels, np.int64), Rows.of_sizes(np.array(sizes), np.frombuffer(letters, np.uint8)))

    def vocabulary(self) -> list[str]:
        letters, bounds = self.spellings.items.tobytes(), self.spellings.bounds.tolist()
        return [letters[start:end].decode(errors="backslashreplace") for start, end in itertools.pairwise(bounds)]

    def spell(self, label: int) -> str:
        _, letters = self.spellings.of(self.labels.searchsorted([label]))
        # Every format of transcripts sets words apart by white space.
        return b"_".join(letters.tobytes().split()).decode(errors="backslashreplace")


class Lookahead(NamedTuple):
    """For each state, the output labels that can come next, as intervals `[begin, end)`."""

    intervals: Rows
    # The label that stands for reaching a final state.
    final_label: int


class Fst(NamedTuple):
    """A state that is not final has an infinite `final` cost."""

    start: int
    final: Array
    arcs: Rows
    words: Words | None = None
    lookahead: Lookahead | None = None


class Graph(NamedTuple):
    """What the search reads: from transition ids to words. It passes over any epsilon arcs in `arcs`."""

    start: int
    final: Array
    arcs: Rows
    epsilons: Rows
    words: Words
