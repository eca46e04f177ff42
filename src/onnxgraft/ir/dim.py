"""Sizes: integers, or integer polynomials over atoms.

`==` holds only where two sizes are equal on every run, so `!=` means "not known to be equal".
There is no `<`: `at_most` is true only where it is proven.
"""

from __future__ import annotations

import itertools
import math
import weakref
from collections.abc import Hashable, Iterable, Iterator
from typing import TypeAlias

LARGEST_SIZE = 2**31 - 1

_serials = itertools.count()


class Impossible(ValueError):  # noqa: N818
    """The sizes are such that a node fails whenever it is run."""


class Atom:
    """A symbol, or a function of sizes that is no polynomial. Its bounds tighten as we learn."""

    __slots__ = ("__weakref__", "args", "high", "kind", "low", "name", "serial", "weight")

    def __init__(self, kind: str, args: tuple[Dim, ...], low: int, high: int, name: str = "") -> None:
        self.kind, self.args, self.low, self.high, self.name = kind, args, low, high, name
        self.serial = next(_serials)
        self.weight: int = 1 + sum(map(weight, args))

    def __str__(self) -> str:
        if self.kind == "symbol":
            return self.name or "?"
        if self.kind == "floordiv":
            a, b = (str(d) if isinstance(d, int) or d.atom else f"({d})" for d in self.args)
            return f"({a}//{b})"
        return f"{self.kind}({', '.join(map(str, self.args))})"


Monomial: TypeAlias = tuple[Atom, ...]
Terms: TypeAlias = dict[Monomial, int]


class Expr:
    """A size that is not a plain number."""

    __slots__ = ("_hash", "atom", "terms")

    def __init__(self, terms: Terms) -> None:
        self.terms = terms
        self._hash = hash(frozenset(terms.items()))
        # The atom that this is, if it is no more than that.
        self.atom: Atom | None = None
        if len(terms) == 1:
            ((monomial, factor),) = terms.items()
            if factor == 1 and len(monomial) == 1:
                self.atom = monomial[0]

    @property
    def is_plain(self) -> bool:
        """Whether it is short, and already known to lie in the range of sizes."""
        atom = self.atom
        return atom is not None and atom.low >= 0 and atom.high <= LARGEST_SIZE and atom.weight <= 16

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Expr) and self.terms == other.terms)

    def __add__(self, other: Dim) -> Dim:
        terms = dict(self.terms)
        for monomial, factor in terms_of(other).items():
            terms[monomial] = terms.get(monomial, 0) + factor
        return from_terms(terms)

    def __mul__(self, other: Dim) -> Dim:
        terms: Terms = {}
        for (a, p), (b, q) in itertools.product(self.terms.items(), terms_of(other).items()):
            monomial = tuple(sorted(a + b, key=_serial)) if a and b else a or b
            terms[monomial] = terms.get(monomial, 0) + p * q
        return from_terms(terms)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return _floordiv(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return _floordiv(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return self - self // other * other

    def __rmod__(self, other: Dim) -> Dim:
        return other - other // self * self

    def __repr__(self) -> str:
        text = ""
        for monomial in sorted(self.terms, key=_rank, reverse=True):
            factor = self.terms[monomial]
            parts = [abs(factor)] if abs(factor) != 1 or not monomial else []
            text += (" - " if factor < 0 else " + ") + "*".join(map(str, [*parts, *monomial]))
        return text[3:] if text[1] == "+" else "-" + text[3:]


Dim: TypeAlias = int | Expr
Shape: TypeAlias = tuple[Dim, ...]


def symbol(name: str = "", low: int = 0, high: int = LARGEST_SIZE) -> Expr:
    """A new unknown, equal to no other, whatever its name."""
    return from_atom(Atom("symbol", (), low, high, name))


def from_atom(atom: Atom) -> Expr:
    return Expr({(atom,): 1})


def terms_of(dim: Dim) -> Terms:
    return dim.terms if isinstance(dim, Expr) else {(): dim}


def from_terms(terms: Terms) -> Dim:
    terms = {monomial: factor for monomial, factor in terms.items() if factor}
    return Expr(terms) if any(terms) else terms.get((), 0)


def atoms(dim: Dim) -> list[Atom]:
    return list(dict.fromkeys(atom for monomial in terms_of(dim) for atom in monomial))


def symbols(dim: Dim) -> Iterator[Atom]:
    for atom in atoms(dim):
        if not atom.args:
            yield atom
        for arg in atom.args:
            yield from symbols(arg)


def weight(dim: Dim) -> int:
    """How many atoms it takes to write a size down."""
    return sum(atom.weight for monomial in terms_of(dim) for atom in monomial)


def product(dims: Iterable[Dim]) -> Dim:
    result: Dim = 1
    for dim in dims:
        result = result * dim
    return result


def substitute(dim: Dim, atom: Atom, by: Dim) -> Dim:
    """Replaces `atom` in the polynomial itself, not inside other atoms."""
    return sum(
        factor * product(by if a is atom else from_atom(a) for a in monomial)
        for monomial, factor in terms_of(dim).items()
    )


def _serial(atom: Atom) -> int:
    return atom.serial


def _rank(monomial: Monomial) -> tuple[int, list[int]]:
    return len(monomial), [-atom.serial for atom in monomial]


# Bounds


def low(dim: Dim, effort: int = 2) -> int:
    """A number that `dim` is never below."""
    if isinstance(dim, int):
        return dim
    if dim.atom:
        return dim.atom.low
    bound = 0
    for monomial, factor in dim.terms.items():
        ends = [factor]
        for atom in monomial:
            ends = [end * limit for end in (min(ends), max(ends)) for limit in (atom.low, atom.high)]
        bound += min(ends)
    if bound < 0 < effort and sum(map(bool, dim.terms)) > 1:
        for smaller, scale in _relaxations(dim):
            bound = max(bound, -(-low(smaller, effort - 1) // scale))
    return bound


def _relaxations(dim: Expr) -> Iterator[tuple[Dim, int]]:
    """Pairs with `smaller <= scale * dim`, in which terms of opposite signs may cancel."""
    for monomial, factor in dim.terms.items():
        if len(monomial) != 1 or not (atom := monomial[0]).args:
            continue
        rest = dim - factor * from_atom(atom)
        if atom.kind == ("min" if factor < 0 else "max"):
            yield from ((rest + factor * arg, 1) for arg in atom.args)
        elif atom.kind == "floordiv" and isinstance(by := atom.args[1], int):
            yield rest * by + factor * (atom.args[0] - (by - 1 if factor > 0 else 0)), by


def high(dim: Dim) -> int:
    return -low(-dim)


def at_most(a: Dim, b: Dim) -> bool:
    return low(b - a) >= 0


def differ(a: Dim, b: Dim) -> bool:
    """Whether the two are unequal on every run."""
    return at_most(a + 1, b) or at_most(b + 1, a)


# Functions that are no polynomials. Equal calls give the same atom.

_derived: weakref.WeakValueDictionary[Hashable, Atom] = weakref.WeakValueDictionary()


def _derive(kind: str, args: tuple[Dim, ...], lowest: int, highest: int) -> Expr:
    key = kind, args if kind in ("floordiv", "or") else frozenset(args)
    atom = _derived.get(key)
    if atom is None:
        atom = _derived[key] = Atom(kind, args, lowest, highest)
    atom.low, atom.high = max(atom.low, lowest), min(atom.high, highest)
    return from_atom(atom)


def _arguments(kind: str, dims: Iterable[Dim]) -> list[Dim]:
    """The distinct arguments of an associative function, with nested calls spread out."""
    spread: list[Dim] = []
    for dim in dims:
        atom = dim.atom if isinstance(dim, Expr) else None
        spread += atom.args if atom and atom.kind == kind else [dim]
    return list(dict.fromkeys(spread))


def divide_exactly(a: Dim, b: Dim) -> Dim | None:
    """The polynomial that gives `a` when multiplied by `b`, if there is one."""
    if b == 0:
        return None
    divisor = terms_of(b)
    lead = max(divisor, key=_rank)
    quotient: Dim = 0
    while a != 0:
        top = max(terms_of(a), key=_rank)
        factor, remainder = divmod(terms_of(a)[top], divisor[lead])
        if remainder or any(top.count(atom) < lead.count(atom) for atom in lead):
            return None
        rest = list(top)
        for atom in lead:
            rest.remove(atom)
        step = from_terms({tuple(rest): factor})
        quotient, a = quotient + step, a - step * b
    return quotient


def _floordiv(a: Dim, b: Dim) -> Dim:
    if (exact := divide_exactly(a, b)) is not None:
        return exact
    if isinstance(b, Expr):
        common = math.gcd(*terms_of(a).values(), *b.terms.values())
        if common > 1:
            return a // common // (b // common)
        most = max(high(a), -low(a))
        return _derive("floordiv", (a, b), 0 if min(low(a), low(b)) >= 0 else -most, most)
    if b < 0:
        return -a // -b
    whole = from_terms({monomial: factor // b for monomial, factor in terms_of(a).items()})
    rest = a - whole * b
    if low(rest) // b == high(rest) // b:
        return whole + low(rest) // b
    common = math.gcd(b, *(factor for monomial, factor in terms_of(rest).items() if monomial))
    rest, b = from_terms({m: factor // common for m, factor in terms_of(rest).items()}), b // common
    offset = terms_of(rest).get((), 0)
    inner = bare.atom if isinstance(bare := rest - offset, Expr) else None
    if inner and inner.kind == "floordiv" and isinstance(first := inner.args[1], int):
        return whole + (inner.args[0] + offset * first) // (first * b)
    return whole + _derive("floordiv", (rest, b), low(rest) // b, high(rest) // b)


def minimum(a: Dim, b: Dim) -> Dim:
    if at_most(a, b):
        return a
    if at_most(b, a):
        return b
    args = tuple(_arguments("min", (a, b)))
    return _derive("min", args, min(low(a), low(b)), min(high(a), high(b)))


def maximum(a: Dim, b: Dim) -> Dim:
    if at_most(b, a):
        return a
    if at_most(a, b):
        return b
    args = tuple(_arguments("max", (a, b)))
    return _derive("max", args, max(low(a), low(b)), max(high(a), high(b)))


def nonzero_or(a: Dim, b: Dim) -> Dim:
    """`a`, or `b` where `a` is 0."""
    return _derive("or", (a, b), max(low(a), min(low(b), 1)), max(high(a), high(b)))


def broadcast(a: Dim, b: Dim) -> Dim:
    """The size that two sizes broadcast to, given that they do."""
    if a == b or b == 1:
        return a
    if a == 1:
        return b
    if isinstance(a, int) or isinstance(b, int):
        if isinstance(a, int) and isinstance(b, int):
            raise Impossible(f"sizes {a} and {b} do not broadcast")
        return a if isinstance(a, int) else b
    for dim in (a, b):
        if low(dim) > 1:
            return dim
    args = _arguments("broadcast", (a, b))
    args = [dim for dim in args if not _is_capped(dim, args) and not _stands_in(dim, args)]
    if len(args) == 1:
        return args[0]
    return _derive("broadcast", tuple(args), max(0, min(map(low, args))), max(map(high, args)))


def _stands_in(dim: Dim, others: list[Dim]) -> bool:
    """or(n, m) differs from n only where n is 0, and 0 is what that broadcasts to."""
    atom = dim.atom if isinstance(dim, Expr) else None
    return atom is not None and atom.kind == "or" and atom.args[0] in others


def _is_capped(dim: Dim, others: list[Dim]) -> bool:
    """min(n, 512) broadcasts with n only where it is n."""
    atom = dim.atom if isinstance(dim, Expr) else None
    if atom is None or atom.kind != "min" or len(atom.args) != 2:
        return False
    return any(n in others and low(cap) > 1 for n, cap in (atom.args, atom.args[::-1]))
