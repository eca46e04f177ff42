"""The transition model at the start of a `.mdl`, which says what the input labels of a decoding graph mean."""

from typing import NamedTuple

import numpy as np

from onnxgraft.errors import GraftError
from onnxgraft.io.kaldi import Reader
from onnxgraft.ir import Array

# For each state of a phone's HMM, the states that its transitions lead to. The last state ends the phone.
_Hmm = list[list[int]]
_MOST_TRANSITIONS = 10**7


class Transitions(NamedTuple):
    """By transition id. The id 0 is epsilon."""

    pdfs: Array
    phones: Array
    is_loop: Array
    ends_phone: Array


class TransitionModel(NamedTuple):
    hmms: dict[int, _Hmm]
    # A phone, a state of its HMM, and the pdfs for leaving that state and for staying.
    tuples: Array

    def transitions(self) -> Transitions:
        rows = [(0, 0, False, False)]
        for phone, state, leaving, staying in self.tuples.tolist():
            hmm = self.hmms.get(phone, [])
            if not 0 <= state < len(hmm) or min(leaving, staying) < 0 or len(rows) > _MOST_TRANSITIONS:
                raise GraftError(f"the transition model is damaged, at state {state} of phone {phone}")
            rows += [(staying if to == state else leaving, phone, to == state, to == len(hmm) - 1) for to in hmm[state]]
        return Transitions(*map(np.array, zip(*rows, strict=True)))


def read_transition_model(reader: Reader) -> TransitionModel:
    """Reads what follows the token <TransitionModel>."""
    reader.subject = "the transition model"
    reader.expect("<Topology>")
    hmms = _binary_topology(reader) if reader.binary else _text_topology(reader)
    tag = reader.expect("<Triples>", "<Tuples>")
    width = 3 if tag == "<Triples>" else 4
    tuples = reader.separate_integers(reader.count() * width).reshape(-1, width)
    reader.expect(f"</{tag[1:]}")
    reader.expect("<LogProbs>")
    reader.vector()
    reader.expect("</LogProbs>")
    reader.expect("</TransitionModel>")
    reader.subject = ""
    return TransitionModel(hmms, tuples[:, [0, 1, 2, -1]])


def _binary_topology(reader: Reader) -> dict[int, _Hmm]:
    _, entry_of_phone = reader.integers(), reader.integers()
    count, classes = reader.integer(), 1
    if count == -1:  # the mark of states with a class of their own for self-loops
        count, classes = reader.count(), 2

    def state() -> list[int]:
        reader.separate_integers(classes)
        return [_transition(reader) for _ in range(reader.count())]

    entries = [[state() for _ in range(reader.count())] for _ in range(count)]
    reader.expect("</Topology>")
    return {phone: entries[entry] for phone, entry in enumerate(entry_of_phone.tolist()) if 0 <= entry < count}


def _text_topology(reader: Reader) -> dict[int, _Hmm]:
    hmms: dict[int, _Hmm] = {}
    hmm: _Hmm = []
    while (token := reader.token()) != "</Topology>":
        if token == "<ForPhones>":
            hmm = []
            while not reader.accept("</ForPhones>"):
                hmms[reader.integer()] = hmm
        elif token == "<State>":
            hmm.append([])
        elif token == "<Transition>" and hmm:
            hmm[-1].append(_transition(reader))
    return hmms


def _transition(reader: Reader) -> int:
    target = reader.integer()
    reader.real()  # its probability, which the graph holds too
    return target
