"""Reading OpenFst's files, of the types that Kaldi's and Vosk's graphs have."""

import struct
from pathlib import Path
from typing import NamedTuple

import numpy as np

from onnxgraft.errors import GraftError, about
from onnxgraft.io.kaldi import quoted
from onnxgraft.io.signatures import HEAD_BYTES, describe_lookalike
from onnxgraft.kaldi.decoding.binary import Binary, require_intact
from onnxgraft.kaldi.decoding.fst import TARGET, WEIGHT, Fst, Lookahead, Words, weights
from onnxgraft.kaldi.decoding.ngram import read_ngram
from onnxgraft.kaldi.decoding.rows import Rows, paired

_MAGIC = struct.pack("<i", 2125659606)
_INPUT_SYMBOLS, _OUTPUT_SYMBOLS, _ALIGNED = 1, 2, 4
_ALIGNMENT = 16


class _Header(NamedTuple):
    version: int
    flags: int
    properties: int
    start: int
    states: int
    arcs: int


def read_fst(path: Path) -> Fst:
    with about(path), path.open("rb") as file:
        if not (head := file.read(HEAD_BYTES)).startswith(_MAGIC):
            raise GraftError(describe_lookalike(head) or "this is not a graph in OpenFst's binary format")
        file.seek(0)
        fst = _read(Binary(file), ("const", "vector", "ngram", "olabel_lookahead"))
        arcs, states = fst.arcs.items, len(fst.final)
        require_intact(0 <= fst.start < states, "it has no start state")
        require_intact(all(arcs[:, label].min(initial=0) >= 0 for label in range(WEIGHT)), "a label is negative")
        require_intact(arcs[:, TARGET].view(np.uint32).max(initial=0) < states, "an arc leads to no state")
        with np.errstate(invalid="ignore"):
            require_intact(all((costs > -1e9).all() for costs in (weights(arcs), fst.final)), "a weight is no cost")
        return fst


def _read(file: Binary, kinds: tuple[str, ...]) -> Fst:
    require_intact(file.numbers("4s") == (_MAGIC,), "a header is missing")
    kind, arc_kind, header = file.text(), file.text(), _Header(*file.numbers("iiQqqq"))
    if kind not in kinds:
        raise GraftError(f"its type is {quoted(kind)}; convert it with `fstconvert --fst_type=const`")
    if arc_kind != "standard":
        raise GraftError(f"its arcs have the type {quoted(arc_kind)}; convert it with `fstmap --map_type=to_std`")
    tables = {side: _read_symbols(file) for side in (_INPUT_SYMBOLS, _OUTPUT_SYMBOLS) if header.flags & side}
    match kind:
        case "const":
            fst = _read_const(file, header)
        case "vector":
            final, arcs = file.records(header.states, 4, before=1)
            fst = Fst(header.start, final.view(np.float32), arcs)
        case "ngram":
            fst = read_ngram(file)
        case _:
            file.numbers("i")  # another magic number
            fst = _read(file, ("const",))
            fst = fst._replace(lookahead=_read_lookahead(file, len(fst.final)))
    return fst._replace(words=Words.of(tables[_OUTPUT_SYMBOLS])) if _OUTPUT_SYMBOLS in tables else fst


def _read_symbols(file: Binary) -> dict[int, bytes]:
    file.numbers("i")  # a magic number
    file.text()  # the table's name
    _, count = file.numbers("qq")
    table = {}
    for _ in range(count):
        word, label = file.numbers(f"{file.numbers('I')[0]}sq")
        table[label] = word
    return table


def _read_const(file: Binary, header: _Header) -> Fst:
    # Version 1 is older than the flag, and always aligned.
    alignment = _ALIGNMENT if header.flags & _ALIGNED or header.version == 1 else 1
    file.require(20 * header.states + 16 * header.arcs)
    file.array("u1", -file.file.tell() % alignment)
    final, firsts, sizes, _, _ = file.array("<u4", header.states, 5).T
    file.array("u1", -file.file.tell() % alignment)
    arcs = Rows.of_sizes(sizes, file.array("<i4", header.arcs, 4))
    require_intact(np.array_equal(arcs.bounds, np.append(firsts, header.arcs)), "its states and arcs do not fit")
    return Fst(header.start, final.view(np.float32).copy(), arcs)


def _read_lookahead(file: Binary, states: int) -> Lookahead:
    # There is an addition; it is the second of a pair; it is about output labels.
    *shape, relabels = file.numbers("5?")
    require_intact(shape == [True, False, True, False], "it has no lookahead data")
    if relabels:
        file.array("<i4", *file.numbers("q"), 2)
    final_label, count = file.numbers("iq")
    require_intact(count == states, "its lookahead data are for other states")
    _, intervals = file.records(count, 2, after=1)
    ends = paired(intervals.owners()[:, None], intervals.items).ravel()
    require_intact(
        min(final_label, intervals.items.min(initial=0)) >= 0 and (ends[1:] >= ends[:-1]).all(),
        "its intervals are out of order",
    )
    return Lookahead(intervals, final_label)
