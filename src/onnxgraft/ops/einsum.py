"""Einsum's equations."""

import functools
import re
from collections import Counter
from typing import NamedTuple, TypeAlias

from onnxgraft.ir import Dim, Node, Shape, well_formed
from onnxgraft.ir import dim as dims
from onnxgraft.ops.facts import Facts
from onnxgraft.ops.registry import shape
from onnxgraft.ops.traits import Kind, Product, product

# A letter, or for an axis under the ellipsis its place from the back.
Label: TypeAlias = str | int


class Equation(NamedTuple):
    operands: list[list[Label]]
    result: list[Label]


def _labels(term: str, hidden: int) -> list[Label]:
    well_formed(re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", term), "its equation has other signs than letters")
    before, dots, after = term.partition("...")
    return [*before, *range(-hidden if dots else 0, 0), *after]


def equation_of(node: Node) -> Equation:
    left, arrow, right = node["equation"].replace(" ", "").partition("->")
    terms = left.split(",")
    well_formed(len(terms) == len(node.inputs), "its equation has another number of operands")
    hidden = [value.rank - len(term.replace(".", "")) for term, value in zip(terms, node.inputs, strict=True)]
    operands = list(map(_labels, terms, hidden))
    well_formed(list(map(len, operands)) == [value.rank for value in node.inputs], "its equation has other ranks")
    once = sorted(letter for letter, count in Counter(left).items() if letter.isalpha() and count == 1)
    result = _labels(right if arrow else "..." + "".join(once), max(hidden))
    known = {label for labels in operands for label in labels}
    well_formed(len(set(result)) == len(result) and known.issuperset(result), "its result has labels of its own")
    return Equation(operands, result)


def sizes_by_label(node: Node, equation: Equation) -> dict[Label, list[Dim]]:
    sizes: dict[Label, list[Dim]] = {}
    for labels, value in zip(equation.operands, node.inputs, strict=True):
        for label, size in zip(labels, value.dims, strict=True):
            sizes.setdefault(label, []).append(size)
    return sizes


@shape("Einsum")
def einsum_shape(node: Node, facts: Facts) -> Shape:
    """Axes with the same label broadcast."""
    equation = equation_of(node)
    sizes = sizes_by_label(node, equation)
    return tuple(functools.reduce(dims.broadcast, sizes[label]) for label in equation.result)


@product("Einsum")
def einsum_product(node: Node, place: int, sizes: tuple[int, ...]) -> Product | None:
    operands, result = equation_of(node)
    outputs = tuple(axis for axis, label in enumerate(operands[place]) if label in result)
    return (
        Product(Kind.OTHER, 1 - place, place, sizes, outputs)
        if len(operands) == 2 and len(outputs) < len(sizes)
        else None
    )
