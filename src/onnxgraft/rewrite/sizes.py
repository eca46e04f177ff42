"""Computing symbolic sizes in few nodes, from the shapes and sizes that the graph already has.

Each way to compute them is first written as a recipe, which adds nothing to the graph. The cheapest is built.
"""

import contextlib
import functools
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from onnxgraft.ir import Dim, DType, Expr, Node, Shape, Unknown, Value
from onnxgraft.ir import dim as dims
from onnxgraft.ops import Builder
from onnxgraft.rewrite.sharing import Available

_RECENT = 12


class Planned(NamedTuple):
    """A node yet to be built. Attributes, and operands that may be attributes, are pairs."""

    op: str
    inputs: tuple["Recipe", ...]
    operands: tuple[tuple[str, Any], ...] = ()


# A value at hand, a constant vector or scalar, or a node.
Recipe: TypeAlias = Value | Planned | tuple[int, ...] | int


def planned_nodes(recipe: Recipe) -> set[Planned]:
    return {recipe}.union(*map(planned_nodes, recipe.inputs)) if isinstance(recipe, Planned) else set()


def build(op: Builder, recipe: Recipe, built: dict[Planned, Value] | None = None) -> Value:
    if isinstance(recipe, Value):
        return recipe
    if not isinstance(recipe, Planned):
        return op.constant(np.array(recipe, np.int64))
    built = {} if built is None else built
    if recipe not in built:
        inputs = [build(op, item, built) for item in recipe.inputs]
        built[recipe] = op.node(recipe.op, *inputs, **dict(recipe.operands)).output
    return built[recipe]


def _cheapest(recipes: Iterator[Recipe]) -> Recipe:
    best, least = None, 0
    for recipe in recipes:
        cost = len(planned_nodes(recipe))
        if best is None or cost < least:
            best, least = recipe, cost
        if least <= 1:
            break
    if best is None:
        raise Unknown("nothing at hand has this size")
    return best


def _attempts(*ways: Callable[[], Recipe]) -> Iterator[Recipe]:
    for way in ways:
        with contextlib.suppress(Unknown):
            yield way()


class Planner:
    """Finds recipes for int64 vectors and scalars. It gathers from no result of the `avoiding` nodes.

    A size that nothing in the graph has may be read off what the `added` nodes give.
    """

    def __init__(self, available: Available, opset: int, avoiding: Container[Node], added: Sequence[Node] = ()) -> None:
        self._available, self._opset, self._avoiding, self._added = available, opset, avoiding, added
        self._vectors: dict[Shape, Recipe | None] = {}

    def scalar(self, size: Dim) -> Recipe:
        if isinstance(size, int):
            return size
        if found := self._available.with_contents(DType.INT64, (), (size,)):
            return found
        for value in self._available.holding(size):
            return Planned("Gather", (value, value.elements().index(size)))
        return Planned("Gather", (self.vector((size,)), 0))

    def vector(self, sizes: Shape) -> Recipe:
        if sizes not in self._vectors:
            self._vectors[sizes] = None  # a recipe cannot need itself
            at_hand = self._at_hand(sizes)
            self._vectors[sizes] = _cheapest(self._ways(sizes)) if at_hand is None else at_hand
        if (recipe := self._vectors[sizes]) is None:
            raise Unknown("nothing at hand has this size")
        return recipe

    def _at_hand(self, sizes: Shape) -> Recipe | None:
        numbers = tuple([size for size in sizes if isinstance(size, int)])
        if len(numbers) == len(sizes):
            return numbers
        return self._available.with_contents(DType.INT64, (len(sizes),), sizes)

    def _ways(self, sizes: Shape) -> Iterator[Recipe]:
        first = next(size for size in sizes if isinstance(size, Expr))
        tensors = list(self._available.having(first))
        for tensor in tensors:
            yield from self._run_of_shape(tensor, sizes)
        for value in self._available.holding(first):
            if value.rank == 1 and value.producer not in self._avoiding and set(sizes) <= set(held := value.elements()):
                yield Planned("Gather", (value, tuple(map(held.index, sizes))))
        if len(sizes) > 1:
            yield from _attempts(lambda: self._joined(sizes), lambda: self._spread(sizes))
        else:
            yield from self._computed(first)
        for tensor in tensors:
            if set(sizes) <= set(tensor.dims):
                yield Planned("Gather", (Planned("Shape", (tensor,)), tuple(map(tensor.dims.index, sizes))))
        for node in self._added if len(sizes) == 1 and not tensors else ():
            if first in (shape := node.output.shape or ()):
                yield Planned("Gather", (Planned("Shape", (node.output,)), (shape.index(first),)))

    def _run_of_shape(self, tensor: Value, sizes: Shape) -> Iterator[Recipe]:
        if tensor.dims == sizes:
            yield Planned("Shape", (tensor,))
        elif self._opset >= 15:
            for start in range(tensor.rank):
                if tensor.dims[start : start + len(sizes)] == sizes:
                    yield Planned("Shape", (tensor,), (("start", start), ("end", start + len(sizes))))

    def _joined(self, sizes: Shape) -> Recipe:
        """From the longest runs that are at hand."""
        parts: list[Recipe] = []
        start = 0
        while start < len(sizes):
            ends = range(len(sizes) - (start == 0), start + 1, -1)
            end = next((end for end in ends if self._at_hand(sizes[start:end])), start + 1)
            parts.append(self.vector(sizes[start:end]))
            start = end
        return Planned("Concat", tuple(parts), (("axis", 0),))

    def _spread(self, sizes: Shape) -> Recipe:
        """Multiples of one size plus numbers, as in the pads [0, n - 1, 0, n + 1]."""
        terms = [dims.terms_of(size) for size in sizes]
        monomials = {monomial for term in terms for monomial in term if monomial}
        if len(monomials) > 1:
            raise Unknown("there are several sizes")
        (monomial,) = monomials
        factors, offsets = (tuple(term.get(key, 0) for term in terms) for key in (monomial, ()))
        recipe = self.vector((dims.from_terms({monomial: 1}),))
        if set(factors) != {1} or not any(offsets):
            recipe = Planned("Mul", (recipe, factors))
        return Planned("Add", (recipe, offsets)) if any(offsets) else recipe

    def _computed(self, size: Expr) -> Iterator[Recipe]:
        recent = {
            other: value
            for other in self._available.recent_sizes(_RECENT)
            if (value := self._available.with_contents(DType.INT64, (1,), (other,)))
        }
        yield from self._in_one_node(size, recent)
        if scalar := self._available.with_contents(DType.INT64, (), (size,)):
            yield Planned("Unsqueeze", (scalar,), (("axes", (0,)),))
        yield from _attempts(functools.partial(self._from_parts, size))

    def _in_one_node(self, size: Expr, recent: Mapping[Dim, Value]) -> Iterator[Recipe]:
        for other, value in recent.items():
            for name, rest in (("Add", size - other), ("Sub", other - size), ("Mul", dims.divide_exactly(size, other))):
                if rest is not None and (operand := self._at_hand((rest,))):
                    yield Planned(name, (value, operand))

    def _from_parts(self, size: Expr) -> Recipe:
        (monomial, factor), *others = sorted(size.terms.items(), key=lambda term: len(term[0]))
        operands: tuple[Dim, ...]
        if others:
            name, operands = "Add", (size - (last := dims.from_terms({monomial: factor})), last)
        elif factor != 1:
            name, operands = "Mul", (dims.from_terms({monomial: 1}), factor)
        elif len(monomial) > 1:
            name, operands = "Mul", (dims.from_terms({monomial[1:]: 1}), dims.from_atom(monomial[0]))
        elif monomial[0].kind == "floordiv" and dims.low(monomial[0].args[0]) >= 0 < dims.low(monomial[0].args[1]):
            name, operands = "Div", monomial[0].args
        elif monomial[0].kind in ("min", "max") and self._opset >= 12:
            name, operands = monomial[0].kind.title(), monomial[0].args
        else:
            raise Unknown("it can only be read off a tensor")
        return Planned(name, tuple(self.vector((operand,)) for operand in operands))
