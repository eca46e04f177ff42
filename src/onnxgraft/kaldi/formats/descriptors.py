"""nnet3's descriptors: expressions that say what a node reads.

descriptor = NAME | FORM "(" argument {"," argument} ")"
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from onnxgraft.errors import GraftError
from onnxgraft.io.kaldi import quoted
from onnxgraft.kaldi.signals import algebra, availability
from onnxgraft.kaldi.signals.availability import ALWAYS, MAX_PERIOD, Availability
from onnxgraft.kaldi.signals.kinds import Signal, checked_dim

MAX_DEPTH = 300

# Each form's arguments, as a pattern over d: descriptor, i: integer, f: number and v: the word t or x.
_FORMS = {
    "Offset": "dii?",
    "Append": "d+",
    "Sum": "d+",
    "Scale": "fd",
    "Const": "fi",
    "IfDefined": "d",
    "Failover": "dd",
    "ReplaceIndex": "dvi",
    "Round": "di",
    "Switch": "d+",
}


class Descriptor(NamedTuple):
    """A node's name if `form` is empty. `constants` are the arguments that are not descriptors."""

    form: str
    operands: tuple[Descriptor, ...]
    constants: tuple[Any, ...]


class Source(NamedTuple):
    """A node at one value of Kaldi's second index, which is 0 in nearly all networks."""

    name: str
    x: int = 0


class Timed(NamedTuple):
    signal: Signal
    when: Availability


def parse(text: str) -> Descriptor:
    tokens = ["", *reversed(re.findall(r"[(),]|[^\s(),]+", text))]

    def take(pattern: str, wanted: str) -> str:
        if not re.fullmatch(pattern, tokens[-1]):
            found = quoted(tokens[-1]) if tokens[-1] else "its end"
            raise GraftError(f"expected {wanted} in the descriptor {quoted(text)}, found {found}")
        return tokens.pop()

    def descriptor(depth: int) -> Descriptor:
        if depth > MAX_DEPTH:
            raise GraftError(f"a descriptor nests more than {MAX_DEPTH} deep")
        word = take(r"[^(),]+", "a name")
        if tokens[-1] != "(":
            return Descriptor("", (), (word,))
        if word not in _FORMS:
            raise GraftError(f"{quoted(word)} is not a form of descriptor; there are {', '.join(_FORMS)}")
        operands, constants = [], []
        for index, (letter, repeat) in enumerate(re.findall(r"(\w)([+?]?)", _FORMS[word])):
            if repeat == "?" and tokens[-1] != ",":
                break
            take("," if index else r"\(", "a comma")
            if letter != "d":
                constants.append(constant(letter))
                continue
            operands.append(descriptor(depth + 1))
            while repeat and tokens[-1] == ",":
                tokens.pop()
                operands.append(descriptor(depth + 1))
        take(r"\)", "a closing bracket")
        if word == "Round" and not 0 < constants[0] <= MAX_PERIOD:
            raise GraftError(f"Round takes a period from 1 to {MAX_PERIOD}, not {constants[0]}")
        return Descriptor(word, tuple(operands), tuple(constants))

    def constant(letter: str) -> Any:
        if letter == "i":
            return int(take(r"[-+]?[0-9]{1,10}", "an integer"))
        if letter == "f":
            return float(take(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?", "a number"))
        return take("[tx]", "t or x")

    result = descriptor(0)
    take("", "nothing more")
    return result


def _inner_x(d: Descriptor, x: int) -> int:
    match d.form, d.constants:
        case "Offset", [_, int(step)]:
            return x + step
        case "ReplaceIndex", ["x", int(fixed)]:
            return fixed
    return x


def sources(d: Descriptor, x: int = 0, *, optional: bool = False) -> Iterator[tuple[Source, bool]]:
    """Each node that is read, and whether the descriptor can do without it."""
    if not d.form:
        yield Source(d.constants[0], x), optional
    for index, operand in enumerate(d.operands):
        spare = d.form == "IfDefined" or (d.form == "Failover" and index == 0)
        yield from sources(operand, _inner_x(d, x), optional=optional or spare)


def periods(d: Descriptor) -> Iterator[int]:
    if d.form in ("Round", "Switch"):
        yield d.constants[0] if d.constants else len(d.operands)
    for operand in d.operands:
        yield from periods(operand)


def evaluate(d: Descriptor, x: int, node: Callable[[Source], Timed]) -> Timed:
    if not d.form:
        return node(Source(d.constants[0], x))
    operands = [evaluate(operand, _inner_x(d, x), node) for operand in d.operands]
    signals, whens = [operand.signal for operand in operands], [operand.when for operand in operands]
    match d.form, d.constants:
        case "Append", _:
            return Timed(algebra.append(signals), availability.all_of(whens))
        case "Sum", _:
            return Timed(algebra.add(*signals), availability.all_of(whens))
        case "Scale", [factor]:
            return Timed(algebra.scaled(signals[0], factor), whens[0])
        case "Const", [number, dim]:
            return Timed(algebra.constant(np.full(checked_dim(dim), number)), ALWAYS)
        case "IfDefined", _:
            return Timed(algebra.select(whens[0], signals[0]), ALWAYS)
        case "Failover", _:
            return Timed(algebra.select(whens[0], *signals), availability.any_of(whens))
        case "Offset", [offset, *_]:
            return Timed(algebra.shift(signals[0], offset), availability.shifted(whens[0], offset))
        case "Round", [period]:
            return Timed(algebra.rounded(signals[0], period), availability.rounded(whens[0], period))
        case "ReplaceIndex", ["t", time]:
            return Timed(algebra.at(signals[0], time), availability.at(whens[0], time))
        case "Switch", _:
            turns = [availability.all_of([availability.phase(len(whens), i), when]) for i, when in enumerate(whens)]
            return Timed(algebra.switch(signals), availability.any_of(turns))
    return operands[0]  # ReplaceIndex of x, which has chosen the operand
