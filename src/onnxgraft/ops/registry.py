"""The tables of what we know per operator, and the decorators that fill them."""

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias, TypeVar

from onnxgraft.ir import Dim, DType, Impossible, Malformed, Node, well_formed
from onnxgraft.ops.facts import Facts

# None stands for a size of which nothing is known; it becomes a new symbol.
Sizes: TypeAlias = tuple[Dim | None, ...]
# One shape for all outputs, or a list with one for each.
ShapeRule: TypeAlias = Callable[[Node, Facts], Sizes | list[Sizes]]
# Takes the node and an array (or None) per input; returns an array, or a list of them.
Kernel: TypeAlias = Callable[..., Any]

SHAPES: dict[str, ShapeRule] = {}
DTYPES: dict[str, Callable[[Node], DType | None]] = {}
KERNELS: dict[str, Kernel] = {}
SYMBOLIC: dict[str, Kernel] = {}

F = TypeVar("F", bound=Callable[..., Any])


def _registering(ops: Iterable[str], *tables: dict[str, Any]) -> Callable[[F], F]:
    def register(function: F) -> F:
        for table in tables:
            table.update(dict.fromkeys(ops, function))
        return function

    return register


def shape(*ops: str) -> Callable[[F], F]:
    """The shape of an operator's results. Without one, onnx's own inference is asked."""
    return _registering(ops, SHAPES)


def dtype(*ops: str) -> Callable[[F], F]:
    """The element type of the results, where the operator's signature leaves it open."""
    return _registering(ops, DTYPES)


def kernel(*ops: str) -> Callable[[F], F]:
    """Computes an operator on constants. It raises `Unknown` where runtimes disagree."""
    return _registering(ops, KERNELS)


def symbolic(*ops: str) -> Callable[[F], F]:
    """Computes an operator on object arrays of `Dim`; None is an element that is not known."""
    return _registering(ops, SYMBOLIC)


def mover(*ops: str) -> Callable[[F], F]:
    """A kernel that only moves elements about, and so serves symbolic arrays too."""
    return _registering(ops, KERNELS, SYMBOLIC)


def axis_in(axis: int, rank: int) -> int:
    """An axis counted from the front."""
    if not -rank <= axis < rank:
        # Some operators take a scalar for a vector.
        raise (Impossible if rank else Malformed)(f"there is no axis {axis} in rank {rank}")
    return axis % rank


def axes_in(axes: Iterable[int], rank: int) -> list[int]:
    counted = [axis_in(axis, rank) for axis in axes]
    well_formed(len(set(counted)) == len(counted), "an axis is repeated")
    return counted


def single(node: Node, operand: str, default: Any) -> Any:
    """The one number in an optional operand."""
    given = node.operand(operand) or (default,)
    well_formed(len(given) == 1, f"its {operand} is not one number")
    return given[0]
