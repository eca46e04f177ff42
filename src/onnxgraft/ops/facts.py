"""Shape constraints: the equalities and bounds that must hold between sizes if the model runs at all."""

import contextlib
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from onnxgraft.ir import Impossible
from onnxgraft.ir import dim as dims
from onnxgraft.ir.dim import LARGEST_SIZE, Atom, Atoms, Dim, Expr

_MOST_TRIES = 4


class Lessons(NamedTuple):
    """What holds whenever a branch is taken."""

    equal: dict[Atom, Dim]
    least: dict[Atom, int]

    @property
    def size(self) -> int:
        return len(self.equal) + len(self.least)

    def shared_with(self, other: "Lessons") -> "Lessons":
        equal = {atom: size for atom, size in self.equal.items() if other.equal.get(atom) == size}
        return Lessons(
            equal, {atom: min(low, other.least[atom]) for atom, low in self.least.items() if atom in other.least}
        )


class Facts:
    """The symbols of one inference, and what it has learnt of them."""

    def __init__(self) -> None:
        # Whether constraints are recorded. They must not be for a node that may not run, such as a rule's proposal.
        self.learning = False
        # The number of constraints so far.
        self.learnt = 0
        self._atoms = Atoms()
        self._symbols: dict[Hashable, Expr] = {}
        self._equal_to: dict[Atom, Dim] = {}

    @contextlib.contextmanager
    def scope(self, lessons: Lessons | None = None) -> Iterator[None]:
        """What is learnt in the block holds only there, as what a branch demands holds only when it is taken.

        `lessons` hold from its start, and get what is learnt in it.
        """
        equalities, learnt, kept = len(self._equal_to), self.learnt, lessons or Lessons({}, {})
        before = kept.size
        try:
            with self._atoms.scope(kept.least):
                self.assume(kept)
                yield
        finally:
            while len(self._equal_to) > equalities:
                kept.equal.update([self._equal_to.popitem()])
            self.learnt = learnt + (lessons is not None and kept.size > before)

    @property
    def has_equalities(self) -> bool:
        return bool(self._equal_to)

    def assume(self, lessons: Lessons) -> None:
        learning, self.learning = self.learning, True
        for atom, size in lessons.equal.items():
            self.equal(dims.from_atom(atom), size)
        for atom, low in lessons.least.items():
            self.at_least(self.resolve(dims.from_atom(atom)), low)
        self.learning = learning

    def symbol(self, key: Hashable, name: str = "", low: int = 0, high: int = LARGEST_SIZE) -> Dim:
        """The unknown that goes by `key`, or what it has been found to equal."""
        if key not in self._symbols:
            self._symbols[key] = dims.symbol(name, low, high, self._atoms)
        return self.resolve(self._symbols[key])

    def resolve(self, dim: Dim) -> Dim:
        """With each symbol replaced by what it has been found to equal."""
        while self._equal_to and (known := [a for a in dims.atoms(dim) if a in self._equal_to]):
            dim = dims.substitute(dim, known[0], self._equal_to[known[0]])
        return dim

    def equal(self, a: Dim, b: Dim) -> Dim:
        """Notes that two sizes must be equal, and returns the simpler."""
        if a != b:
            if isinstance(a, int) and isinstance(b, int):
                raise Impossible(f"sizes {a} and {b} differ")
            if self.learning:
                self._solve(self.resolve(a - b))
        return min(a, b, key=dims.weight)

    def _solve(self, zero: Dim) -> None:
        """Expresses the youngest symbol by older ones, where that takes no division."""
        atoms = dims.atoms(zero)
        if not atoms or any(atom.args for atom in atoms):
            return
        youngest = max(atoms, key=lambda atom: atom.serial)
        rest = dims.substitute(zero, youngest, 0)
        factor = dims.terms_of(zero).get((youngest,), 0)
        if factor and zero == rest + factor * dims.from_atom(youngest):
            solution = dims.divide_exactly(-rest, factor)
            if solution is not None:
                self._equal_to[youngest] = solution
                self.learnt += 1
                self.at_least(solution, youngest.low)

    def is_size(self, dim: Dim) -> None:
        """Notes that a tensor has this size."""
        if isinstance(dim, Expr) and self.learning:
            if atom := dim.atom:
                self._atoms.tighten(atom, atom.low, LARGEST_SIZE)
            self.at_least(dim, 0)

    def at_least(self, dim: Dim, bound: int) -> None:
        if isinstance(dim, int) or not self.learning or dims.low(dim) >= bound:
            return
        atoms = dims.atoms(dim)
        if len(atoms) == 1:
            self._raise(atoms[0], _least_solution(dim, atoms[0], bound))
        elif bound > 0 and all(atom.low >= 0 for atom in atoms):
            for atom in atoms:
                if dims.high(dims.substitute(dim, atom, 0)) < bound:
                    self._raise(atom, 1)

    def _raise(self, atom: Atom, low: int) -> None:
        if not atom.low < low <= atom.high:
            return
        self._atoms.tighten(atom, low, atom.high)
        self.learnt += 1
        match atom.kind, atom.args:
            case "floordiv", (numerator, int(divisor)):
                self.at_least(numerator, low * divisor)
            case "min", args:
                for arg in args:
                    self.at_least(arg, low)
            case "broadcast", args:  # one empty operand would make the result empty
                for arg in args:
                    self.at_least(arg, 1)
            case "max", args if len(able := [arg for arg in args if dims.high(arg) >= low]) == 1:
                self.at_least(able[0], low)


def _least_solution(dim: Expr, atom: Atom, bound: int) -> int:
    """A value of `atom` below which `dim`, a polynomial in it alone, stays under `bound`."""
    slope, offset = dim.terms.get((atom,), 0), dim.terms.get((), 0)
    if slope > 0 and all(len(monomial) <= 1 for monomial in dim.terms):
        return -((offset - bound) // slope)
    tried = range(atom.low, atom.low + _MOST_TRIES)
    return next((n for n in tried if dims.low(dims.substitute(dim, atom, n)) >= bound), tried.stop)
