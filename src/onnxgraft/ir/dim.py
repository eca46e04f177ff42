"""Sizes: integers, or integer polynomials over atoms.

`==` holds only where two sizes are equal on every run, so `!=` means "not known to be equal".
There is no `<`: `at_most` is true only where it is proven.
"""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Hashable, Iterable, Iterator
from typing import TypeAlias

from onnxgraft.ir.undecided import Impossible

LARGEST_SIZE = 2**31 - 1

_serials = itertools.count()


class Atoms:
    """The atoms of one inference. Their bounds change only here, so that a scope can take the changes back."""

    def __init__(self) -> None:
        self._derived: dict[Hashable, Atom] = {}
        self._open_scopes = 0
        # Since the outermost scope was opened: each change with the bounds before it, and each new atom.
        self._changes: list[tuple[Atom, int, int]] = []
        self._created: list[Atom] = []

    def derive(self, kind: str, args: tuple[Dim, ...]) -> Atom:
        """Equal calls give the same atom."""
        key = kind, args if kind in ("floordiv", "or") else frozenset(args)
        if atom := self._derived.get(key):
            self.tighten(atom, *_bounds(kind, args))
            return atom
        atom = self._derived[key] = Atom(kind, args, *_bounds(kind, args), table=self)
        if self._open_scopes:
            self._created.append(atom)
        return atom

    def tighten(self, atom: Atom, low: int, high: int) -> None:
        if low > atom.low or high < atom.high:
            if self._open_scopes:
                self._changes.append((atom, atom.low, atom.high))
            atom.low, atom.high = max(atom.low, low), min(atom.high, high)

    @contextlib.contextmanager
    def scope(self, least: dict[Atom, int]) -> Iterator[None]:
        """At its end, `least` gets the lower bounds that were raised in it."""
        changes, created = len(self._changes), len(self._created)
        self._open_scopes += 1
        try:
            yield
        finally:
            self._open_scopes -= 1
            while len(self._changes) > changes:
                atom, low, high = self._changes.pop()
                if atom.low > low:
                    least[atom] = max(atom.low, least.get(atom, low))
                atom.low, atom.high = low, high
            for atom in self._created[created:]:
                atom.low, atom.high = _bounds(atom.kind, atom.args)
            if not self._open_scopes:
                self._created.clear()


class Atom:
    """A symbol, or a function of sizes that is no polynomial, with the bounds that its `table` knows of."""

    __slots__ = ("args", "high", "kind", "low", "name", "serial", "table", "weight")

    def __init__(
        self, kind: str, args: tuple[Dim, ...], low: int, high: int, name: str = "", table: Atoms | None = None
    ) -> None:
        self.kind, self.args, self.low, self.high, self.name, self.table = kind, args, low, high, name, table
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
        if isinstance(other, int) and not other:
            return self
        terms = dict(self.terms)
        for monomial, factor in terms_of(other).items():
            terms[monomial] = terms.get(monomial, 0) + factor
        return from_terms(terms)

    def __mul__(self, other: Dim) -> Dim:
        if isinstance(other, int):
            return self if other == 1 else other and Expr({term: n * other for term, n in self.terms.items()})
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


def symbol(name: str = "", low: int = 0, high: int = LARGEST_SIZE, table: Atoms | None = None) -> Expr:
    """A new unknown, equal to no other, whatever its name."""
    return from_atom(Atom("symbol", (), low, high, name, table))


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
    if isinstance(dim, int):
        return 0
    if dim.atom:
        return dim.atom.weight
    return sum(atom.weight for monomial in terms_of(dim) for atom in monomial)


def total(dims: Iterable[Dim]) -> Dim:
    """As `sum`, which would copy the terms so far for each size."""
    terms: Terms = {}
    for dim in dims:
        for monomial, factor in terms_of(dim).items():
            terms[monomial] = terms.get(monomial, 0) + factor
    return from_terms(terms)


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
    if isinstance(dim, int):
        return dim
    return dim.atom.high if dim.atom else -low(-dim)


def at_most(a: Dim, b: Dim) -> bool:
    return low(b - a) >= 0


def differ(a: Dim, b: Dim) -> bool:
    """Whether the two are unequal on every run."""
    return at_most(a + 1, b) or at_most(b + 1, a)


# Functions that are no polynomials


def _derive(kind: str, args: tuple[Dim, ...]) -> Expr:
    youngest = max((atom for arg in args for monomial in terms_of(arg) for atom in monomial), key=_serial)
    youngest.table = youngest.table or Atoms()  # a declared size belongs to no inference
    return from_atom(youngest.table.derive(kind, args))


def _bounds(kind: str, args: tuple[Dim, ...]) -> tuple[int, int]:
    """Those that follow from the bounds of the arguments."""
    lows, highs = list(map(low, args)), list(map(high, args))
    match kind, args:
        case "floordiv", (_, int(divisor)):
            return lows[0] // divisor, highs[0] // divisor
        case "floordiv", _:
            most = max(highs[0], -lows[0])
            return 0 if min(lows) >= 0 else -most, most
        case "min", _:
            return min(lows), min(highs)
        case "max", _:
            return max(lows), max(highs)
        case "or", _:
            return max(lows[0], min(lows[1], 1)), max(highs)
    return max(0, min(lows)), max(highs)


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
    if b == 1 or a == b:
        return a if b == 1 else 1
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
        term = from_terms({tuple(rest): factor})
        quotient, a = quotient + term, a - term * b
    return quotient


def _floordiv(a: Dim, b: Dim) -> Dim:
    if (exact := divide_exactly(a, b)) is not None:
        return exact
    if isinstance(b, Expr):
        common = math.gcd(*terms_of(a).values(), *b.terms.values())
        if common > 1:
            return a // common // (b // common)
        return _derive("floordiv", (a, b))
    if b == 0:
        raise Impossible("a size is divided by 0")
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
    return whole + _derive("floordiv", (rest, b))


def minimum(a: Dim, b: Dim) -> Dim:
    if at_most(a, b):
        return a
    if at_most(b, a):
        return b
    return _derive("min", tuple(_arguments("min", (a, b))))


def maximum(a: Dim, b: Dim) -> Dim:
    if at_most(b, a):
        return a
    if at_most(a, b):
        return b
    return _derive("max", tuple(_arguments("max", (a, b))))


def nonzero_or(a: Dim, b: Dim) -> Dim:
    """`a`, or `b` where `a` is 0."""
    if isinstance(a, int):
        return a or b
    return _derive("or", (a, b))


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
    return _derive("broadcast", tuple(args))


def _stands_in(dim: Dim, others: list[Dim]) -> bool:
    """Broadcasting n with or(n, m) gives n: they are equal unless n is 0, and then the result is 0 too."""
    atom = dim.atom if isinstance(dim, Expr) else None
    return atom is not None and atom.kind == "or" and atom.args[0] in others


def _is_capped(dim: Dim, others: list[Dim]) -> bool:
    """Broadcasting n with min(n, 512) gives n: where they differ, neither is 1, so it fails."""
    atom = dim.atom if isinstance(dim, Expr) else None
    if atom is None or atom.kind != "min" or len(atom.args) != 2:
        return False
    return any(n in others and low(cap) > 1 for n, cap in (atom.args, atom.args[::-1]))
