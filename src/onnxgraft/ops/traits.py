"""What operators are like, operand by operand. A pass asks here, and keeps no list of names.

Traits are declared beside the shape rules. An operator that we do not know has none.
"""

import enum
import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from onnxgraft.ir import Impossible, Node, Unknown, Value


class Trait(enum.Enum):
    # Every element of the results is one of its elements.
    PICKED = enum.auto()
    # Its elements reach the results unchanged, perhaps among others. What is picked is moved too.
    MOVED = enum.auto()
    # Each element of the result is computed from one of its elements.
    ELEMENTWISE = enum.auto()
    # The result grows without bound as it nears some number, mostly 0.
    POLE = enum.auto()
    # The result jumps, so that its last bit can become a whole unit.
    STEP = enum.auto()
    # The result is periodic in it, so a large one needs all its digits.
    PHASE = enum.auto()
    # Any number of its elements are added or multiplied up.
    ACCUMULATES = enum.auto()
    # The result can be far larger than it is.
    GROWS = enum.auto()
    # The result has about the same size, however large it is.
    LEVELLED = enum.auto()
    # The result lies between -1 and 1.
    BOUNDED = enum.auto()
    # The result says which of its elements are the largest.
    RANKED = enum.auto()
    # It is rounded to codes, or is codes or their scale already.
    QUANTIZED = enum.auto()
    # It has a part for each item of a batch.
    PER_ITEM = enum.auto()


class Kind(enum.Enum):
    # The last axis of the data is multiplied by a matrix, and nothing else is done but to add a bias.
    MATRIX = enum.auto()
    CONVOLUTION = enum.auto()
    # Whole rows are taken: the product with a one-hot vector.
    LOOKUP = enum.auto()
    OTHER = enum.auto()


class Product(NamedTuple):
    """How a node multiplies one of its operands by another, the weights. All but `kind` are places or axes."""

    kind: Kind
    data: int
    weights: int
    # The weights' shape, with an axis cut in two where groups share it.
    shape: tuple[int, ...]
    # The axes of that shape that tell the outputs apart. The others are summed.
    outputs: tuple[int, ...]
    bias: int | None = None

    @property
    def summed(self) -> tuple[int, ...]:
        return tuple(axis for axis in range(len(self.shape)) if axis not in self.outputs)

    @property
    def matrix(self) -> tuple[int, int]:
        """The number of outputs, and of the terms in each."""
        rows, columns = (math.prod(self.shape[axis] for axis in axes) for axes in (self.outputs, self.summed))
        return rows, columns


# Says how a node uses the operand at a place, which has this shape, as weights. None if it does not.
ProductRule = Callable[[Node, int, tuple[int, ...]], Product | None]
FIRST, SECOND, EVERY = slice(1), slice(1, 2), slice(None)

_TRAITS: dict[Trait, dict[str, tuple[slice, Callable[[Node], object] | None]]] = {trait: {} for trait in Trait}
_PRODUCTS: dict[str, ProductRule] = {}
_LOOKUPS: set[str] = set()


def declare(
    trait: Trait, ops: str | Iterable[str], places: slice = FIRST, when: Callable[[Node], object] | None = None
) -> None:
    """The operands at these places have the trait: in every such node, or in those of which `when` is true."""
    for each in (trait, Trait.MOVED) if trait is Trait.PICKED else (trait,):
        _TRAITS[each].update(dict.fromkeys(ops.split() if isinstance(ops, str) else ops, (places, when)))


def product(*ops: str, multiplies: bool = True) -> Callable[[ProductRule], ProductRule]:
    def register(rule: ProductRule) -> ProductRule:
        _PRODUCTS.update(dict.fromkeys(ops, rule))
        _LOOKUPS.update(() if multiplies else ops)
        return rule

    return register


def places(node: Node, trait: Trait) -> range:
    """Those of the node's operands that have the trait."""
    if (found := _TRAITS[trait].get(node.op)) is None or (found[1] and not found[1](node)):
        return range(0)
    return range(len(node.inputs))[found[0]]


def operands(node: Node, *traits: Trait) -> list[Value]:
    """Those that have any of the traits."""
    inputs = node.inputs
    return [inputs[place] for trait in traits for place in places(node, trait) if not inputs[place].omitted]


def has(node: Node | None, *traits: Trait) -> bool:
    return node is not None and any(places(node, trait) for trait in traits)


def operators_with(trait: Trait) -> set[str]:
    return set(_TRAITS[trait])


def multiplies(node: Node) -> bool:
    """Whether it sums products, be they of weights or not."""
    return node.op in _PRODUCTS and node.op not in _LOOKUPS


def product_at(node: Node, place: int, shape: tuple[int, ...]) -> Product | None:
    """If the operand at this place were weights of this shape."""
    if (rule := _PRODUCTS.get(node.op)) is None or node.is_opaque or 0 in shape:
        return None
    try:
        return rule(node, place, shape)
    except (Unknown, Impossible):
        return None


def upstream(values: Iterable[Value], *through: Trait) -> Iterator[Value]:
    """The values, and those from which they are computed through operands with these traits. Each comes once."""
    return reached(values, lambda value: operands(value.producer, *through) if value.producer else ())


def downstream(values: Iterable[Value], passes: Callable[[Node, Value], object]) -> Iterator[Value]:
    """The values, and those computed from them by the readers that `passes` lets through. Each comes once."""

    def following(value: Value) -> Iterator[Value]:
        nodes = [node for node in value.readers if node.subgraphs or passes(node, value)]
        if value.is_output and value.graph and value.graph.owner:
            nodes.append(value.graph.owner)
        for node in nodes:
            yield from (*node.outputs, *(state for body in node.subgraphs for state in body.inputs))

    return reached(values, following)


def reached(values: Iterable[Value], neighbours: Callable[[Value], Iterable[Value]]) -> Iterator[Value]:
    """The values, their neighbours, and so on. Each comes once."""
    seen = dict.fromkeys(values)
    pending = list(seen)
    for value in pending:
        yield value
        for other in neighbours(value):
            if other not in seen:
                seen[other] = None
                pending.append(other)
