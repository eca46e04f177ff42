"""How types and sizes are written."""

from collections.abc import Sequence

from onnxgraft.ir import Dim, DType, Graph, Type, Value
from onnxgraft.ir.dim import Atom, atoms, substitute, symbol, symbols
from onnxgraft.ir.names import Namer

_LONGEST_NAME = 6
_LONGEST_FORMULA = 12
_MOST_CHOICES = 3


def either(sizes: Sequence[Dim]) -> Dim:
    """A size that differs between the calls of a block: `64|128`, or `?` if there is more to it."""
    choices = dict.fromkeys(choice for size in sizes for choice in str(size).split("|"))
    return symbol("|".join(choices) if len(choices) <= _MOST_CHOICES and all(map(str.isdigit, choices)) else "")


def _escaped(size: object) -> str:
    return repr(str(size))[1:-1]


class Types:
    """Writes types. Long names and formulas of sizes get short names, which `legend` explains."""

    def __init__(self, main: Graph, *, abbreviate: bool) -> None:
        sizes = (size for graph in main.graphs() for value in graph.values() for size in value.shape or ())
        self._namer = Namer({"n", *(atom.name for size in sizes for atom in symbols(size))})
        self._named: dict[Atom, Dim] = {}
        self.legend: dict[str, str] = {}
        for atom in dict.fromkeys(a for value in main.inputs for size in value.shape or () for a in symbols(size)):
            if abbreviate and len(atom.name) > _LONGEST_NAME:
                short = self._namer.fresh(next(filter(str.isalpha, atom.name), "n").upper())
                self.legend[short], atom.name = _escaped(atom.name), short

    def of(self, value: Value) -> str:
        return value.known.text(self._size, ",") if value.known.is_known else ""

    def weight(self, name: str, value: Value) -> str:
        """Most weights are floats, so that goes without saying."""
        text = Type(value.dtype or DType.FLOAT, value.shape).text(self._size, ",")
        return name + (text.removeprefix("float") if text.startswith("float[") else f":{text}")

    def _size(self, size: Dim) -> str:
        return _escaped(self._shortened(size))

    def _shortened(self, size: Dim) -> Dim:
        """With a name for each long part that is no polynomial, such as `(frames + 2)//3`."""
        for atom in atoms(size):
            if atom.args and len(str(atom)) > _LONGEST_FORMULA:
                if atom not in self._named:
                    formula = Atom(atom.kind, tuple(map(self._shortened, atom.args)), atom.low, atom.high)
                    self._named[atom] = symbol(name := self._namer.fresh("n"))
                    self.legend[name] = _escaped(formula)
                size = substitute(size, atom, self._named[atom])
        return size
