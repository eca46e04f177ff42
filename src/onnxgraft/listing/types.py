"""How types and sizes are written."""

from collections.abc import Sequence

from onnxgraft.ir import Dim, DType, Graph, Value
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
        if value.dtype is None:
            kind = value._container.WhichOneof("value") if value._container else None
            return kind.removesuffix("_type") if kind else ""
        return f"{value.dtype}{self._shape(value)}"

    def weight(self, name: str, value: Value) -> str:
        return name + ("" if value.dtype in (DType.FLOAT, None) else f":{value.dtype}") + self._shape(value)

    def _shape(self, value: Value) -> str:
        return "[...]" if value.shape is None else f"[{','.join(map(self._size, value.shape))}]"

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
