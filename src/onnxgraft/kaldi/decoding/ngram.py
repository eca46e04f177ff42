"""OpenFst's type `ngram`: a back-off language model, stored as the tree of its histories.

The root is the empty history. A child adds an older word, and backs off to its parent. States are numbered level by
level. Arcs have no stored target: each leads to the longest history that ends in its word.
"""

import numpy as np

from onnxgraft.ir import Array
from onnxgraft.kaldi.decoding.binary import Binary, require_intact
from onnxgraft.kaldi.decoding.fst import Fst, arcs_of
from onnxgraft.kaldi.decoding.rows import Rows, find, paired

_START = 1
_MAX_ORDER = 32


def read_ngram(file: Binary) -> Fst:
    states, count, finals = file.numbers("QQQ")
    file.require(8 * (states + count))
    # A list of lists in bits: a one for each item, and a zero between lists.
    tree, lists, is_final = file.bits(2 * states + 1), file.bits(count + states + 1), file.bits(states)
    oldest, words = file.array("<i4", states + 1)[:-1], file.array("<i4", count)
    backoffs, final_costs, costs = (file.array("<f4", size) for size in (states + 1, finals, count + 1))
    parents, owners = (np.flatnonzero(bits) - np.arange(bits.sum()) - 1 for bits in (tree, lists))
    require_intact((len(parents), len(owners), is_final.sum()) == (states, count, finals), "its counts do not fit")
    require_intact(states > _START and parents[0] < 0 <= parents[1], "its histories have no root")
    require_intact((parents < np.arange(states)).all(), "its histories are no tree")
    require_intact(((owners >= 0) & (owners < states)).all(), "an arc leaves no state")

    final = np.full(states, np.inf, np.float32)
    final[is_final] = final_costs
    arcs = arcs_of(words, words, costs[:-1], _targets(parents, oldest, owners, words))
    backing_off = arcs_of(0, 0, backoffs[1:-1], parents[1:])
    arcs = np.insert(arcs, owners.searchsorted(np.arange(1, states)), backing_off, axis=0)
    return Fst(_START, final, Rows.of_sizes(np.bincount(owners, minlength=states) + (parents >= 0), arcs))


def _targets(parents: Array, oldest: Array, owners: Array, words: Array) -> Array:
    """Walks down the tree by each arc's word, and then by the words of its state's history."""
    children = paired(parents[1:], oldest[1:])
    targets, walking = np.zeros(len(words), np.int64), np.arange(len(words))
    for history in _histories(parents, oldest):
        found, places = find(children, paired(targets[walking], words))
        walking = walking[found]
        targets[walking] = places + 1
        words = history[owners[walking]]
    return targets


def _histories(parents: Array, oldest: Array) -> list[Array]:
    """The last word of each state's history, the one before it, and so on; -1 where there is none."""
    bounds = [0, 1]
    while bounds[-1] < len(parents):
        require_intact(len(bounds) <= _MAX_ORDER, "its histories are too long")
        bounds.append(int(parents.searchsorted(bounds[-1])))
    columns = np.full((len(bounds) - 2, len(parents)), -1, np.int32)
    for depth in range(len(columns)):
        level = slice(bounds[depth + 1], bounds[depth + 2])
        columns[:, level] = columns[:, parents[level]]
        columns[depth, level] = oldest[level]
    return list(columns)
