"""What the graph itself says of where rounding does harm, whatever a feed shows."""

from collections.abc import Iterable

from onnxgraft.ir import DType, Impossible, Node, Unknown, Value
from onnxgraft.ops import traits
from onnxgraft.ops.spellings import norm_of, squared
from onnxgraft.ops.traits import Trait

_FARTHEST = 12


def delicate_use(product: Node) -> str:
    """Why its weights must be exact: all that is done with its result needs the small digits. Else empty."""
    ends = _ends(product.output, _FARTHEST)
    if ends == {Trait.GROWS}:
        return "it is the basis of a spectrum, whose weak bands would drown"
    if ends and ends <= {Trait.POLE, Trait.PHASE, Trait.STEP}:
        return "its results go into a logarithm, a divisor, an angle or an index, which magnify rounding"
    return ""


def _ends(value: Value, reach: int) -> set[Trait | None]:
    """How the ways from a value through elementwise and moving operators end. None is in anything else."""
    if value.is_output or not reach:
        return {None}
    ends: set[Trait | None] = set()
    for node in value.readers:
        steep = [trait for trait in (Trait.POLE, Trait.PHASE, Trait.STEP) if value in traits.operands(node, trait)]
        if node.op in ("Shape", "Size"):
            continue
        if squared(node.output) or node.op in ("ReduceL2", "ReduceSumSquare"):
            ends.add(Trait.GROWS if _is_result_of_product(value) else None)
        elif steep:
            ends.add(None if node.output.dtype == DType.BOOL else steep[0])
        elif value in traits.operands(node, Trait.ELEMENTWISE, Trait.MOVED):
            ends.update(end for result in node.outputs for end in _ends(result, reach - 1))
        elif traits.multiplies(node) and any(x.const for x in node.inputs[:2]) and _is_result_of_product(value):
            # A Fourier transform may be split into two products.
            ends.update(end if end is Trait.GROWS else None for end in _ends(node.output, reach - 1))
        else:
            ends.add(None)
        if None in ends:
            break
    return ends


def _is_result_of_product(value: Value) -> bool:
    return any(x.producer and traits.multiplies(x.producer) for x in traits.upstream([value], Trait.MOVED))


def following_the_level(inputs: Iterable[Value]) -> set[Value]:
    """The values that are larger or smaller as these inputs are, since no normalisation lies between."""

    def passes(node: Node, value: Value) -> bool:
        is_float = not node.outputs or node.output.dtype is None or node.output.dtype.is_float
        return is_float and not (value in traits.operands(node, Trait.LEVELLED) or is_norm(node))

    return set(traits.downstream(inputs, passes))


def is_norm(node: Node) -> bool:
    """Whether it ends a normalisation that is spelled out."""
    try:
        return bool(node.outputs) and norm_of(node.output) is not None
    except (Unknown, Impossible):
        return False
