"""Where in a tensor the batch lies, and the nodes that move it or repeat something along it."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from onnxgraft.ir import Dim, Node, Shape, Unknown, Value
from onnxgraft.ir import dim as dims
from onnxgraft.ops import Builder
from onnxgraft.ops.layout import fixed

MIXES = "it would mix the items of a batch"
_MISFIT = "its operands have the batch on axes that do not go together"


class Place(NamedTuple):
    """The axis may have been merged with others, such as heads. It then counts `outer`, the items, and the rest."""

    axis: int
    outer: Dim = 1
    # Whether a Reshape has left open to which of two neighbouring axes the batch belongs.
    is_guess: bool = False

    def on(self, axis: int) -> "Place":
        return Place(axis, self.outer)


class Batch:
    """Values keep the shapes with which they were traced. `places` says which of them now hold all items."""

    def __init__(self, op: Builder, traced: int, size: Value) -> None:
        """`size` is a vector of one element."""
        self.op, self.traced, self._size = op, traced, size
        self.places: dict[Value, Place] = {}

    def equivalents(self, old: Shape, place: Place, new: Shape) -> list[Place]:
        """The places in a new shape at which the elements keep their order, the likeliest first."""
        before, found = dims.product(old[: place.axis]) * place.outer, []
        for axis, size in enumerate(new):
            earlier = dims.product(new[:axis])
            outer = dims.divide_exactly(before, earlier) if earlier != 0 else None
            if outer is not None and outer != 0 and dims.divide_exactly(size, outer * self.traced) is not None:
                found.append(Place(axis, outer))
        return sorted(found, key=lambda option: (new[option.axis] != self.traced, option.outer != 1))

    def guess(self, old: Shape, place: Place, new: Shape) -> Place:
        if not (found := self.equivalents(old, place, new)):
            raise Unknown("it cuts the batch across several axes")
        return found[0]._replace(is_guess=len(found) > 1)

    def options(self, x: Value) -> list[Place]:
        """Where the batch is; and if that was a guess, where else it may be."""
        place = self.places[x]
        others = self.equivalents(x.dims, place, x.dims) if place.is_guess else []
        if x.dims[place.axis] == self.traced:
            others = [other for other in others if x.dims[other.axis] == self.traced]
        return [place, *others]

    def factors(self, rank: int, axis: int, factor: Value | int | None = None) -> Value:
        """A vector of ones, with `factor` or else the size of the batch at `axis`."""
        middle = self._size if factor is None else factor if isinstance(factor, Value) else np.array([factor])
        ones = np.ones(rank, np.int64)
        return self.op.Concat(ones[:axis], middle, ones[axis + 1 :], axis=0)

    def scaled(self, sizes: Value, rank: int, axis: int) -> Value:
        """Traced sizes as those for all items."""
        return self.op.Div(self.op.Mul(sizes, self.factors(rank, axis)), self.factors(rank, axis, self.traced))

    def traced_shape(self, x: Value) -> Value:
        if all(isinstance(size, int) for size in x.dims):
            return self.op.constant(np.array(x.dims, np.int64))
        rank, axis = x.rank, self.places[x].axis
        return self.op.Div(
            self.op.Mul(self.op.Shape(x), self.factors(rank, axis, self.traced)), self.factors(rank, axis)
        )

    def moved(self, x: Value, place: Place) -> Value:
        """With the batch at an equivalent place."""
        if place[:2] == self.places[x][:2]:
            return x
        return self.op.Reshape(x, self.scaled(self.traced_shape(x), x.rank, place.axis))

    def settle(self, node: Node, is_free: Callable[[int], bool], index: int = 0) -> Place:
        """For an operand that the node must treat item by item, which it does along the axes that are free."""
        x = node.inputs[index]
        for place in self.options(x):
            if is_free(place.axis):
                set_input(node, index, self.moved(x, place))
                return place
        raise Unknown(MIXES)

    def spread(self, x: Value, axis: int, outer: Dim, size: Dim) -> Value:
        """`x` is the same for all items. It is repeated along an axis on which it has the traced `size`."""
        op = self.op
        if self.traced == 1 and outer == 1:
            return (op.Expand if size == 1 else op.Tile)(x, self.factors(x.rank, axis))
        places = np.arange(*fixed((size,))).reshape(*fixed((outer,)), self.traced, -1)
        if self.traced > 1 and not (
            x.const and (x.numpy().take(places, axis) == x.numpy().take(places[:, :1], axis)).all()
        ):
            raise Unknown(f"{x.name!r} may differ from item to item of the traced batch")
        return op.Gather(x, op.Reshape(op.Expand(places[:, :1], self.factors(3, 1)), [-1]), axis=axis)

    def stretched(self, x: Value, axis: int, outer: Dim, size: Dim) -> Value:
        """`x` has one entry for each item. It was broadcast to `size`, which no longer happens of itself."""
        outer, size = fixed((outer, size))
        items = self.op.Reshape(self.op.Range(0, self.op.Gather(self._size, 0), 1), [1, -1, 1])
        return self.op.Gather(x, self.op.Reshape(self.op.Expand(items, [outer, 1, size // outer]), [-1]), axis=axis)

    def align(
        self,
        node: Node,
        indices: Sequence[int],
        shape: Shape,
        is_free: Callable[[int], bool],
        *,
        broadcasts: bool = True,
    ) -> Place:
        """Gives these operands one place, which is returned as an axis of `shape`. Their last axes line up with it."""
        operands = {index: node.inputs[index] for index in indices if node.input(index)}
        leads = sorted(
            (x for x in operands.values() if x in self.places), key=lambda x: x.dims[self.places[x].axis] == 1
        )
        for option in (
            option.on(option.axis + len(shape) - x.rank)._replace(is_guess=option.is_guess)
            for x in leads
            for option in self.options(x)
        ):
            ways = [next(self._ways(x, option, shape), None) for x in operands.values() if x in self.places]
            if is_free(option.axis) and all(ways):
                for index, x in operands.items():
                    set_input(node, index, self.fitted(x, option, shape, broadcasts=broadcasts))
                return option
        raise Unknown(MIXES if len(leads) == 1 else _MISFIT)

    def _ways(self, x: Value, wanted: Place, shape: Shape) -> Iterator[Place]:
        axis = wanted.axis + x.rank - len(shape)
        for place in (self.places[x], *self.equivalents(x.dims, self.places[x], x.dims)):
            if place.axis == axis and (
                x.dims[axis] == 1 or (x.dims[axis], place.outer) == (shape[wanted.axis], wanted.outer)
            ):
                yield place

    def fitted(self, x: Value, wanted: Place, shape: Shape, *, broadcasts: bool) -> Value:
        """One operand, for a place that is settled."""
        axis, size = wanted.axis + x.rank - len(shape), shape[wanted.axis]
        if x in self.places:
            if (way := next(self._ways(x, wanted, shape), None)) is None:
                raise Unknown(_MISFIT)
            moved = self.moved(x, way)
            return moved if x.dims[axis] == size else self.stretched(moved, axis, wanted.outer, size)
        if broadcasts and (axis < 0 or x.dims[axis] == 1):
            return x
        if x.dims[axis] != size:
            raise Unknown(f"{x.name!r} may or may not be broadcast along the batch")
        return self.spread(x, axis, wanted.outer, size)


def set_input(node: Node, index: int, value: Value) -> None:
    node.inputs = (*node.inputs[:index], value, *node.inputs[index + 1 :])
