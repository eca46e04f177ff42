"""What the graph itself says of where rounding does harm, whatever a feed shows."""

from collections.abc import Iterable, Iterator

import numpy as np

from onnxgraft.ir import DType, Impossible, Node, Unknown, Value
from onnxgraft.ops import traits
from onnxgraft.ops.patterns import SMALL, scalar
from onnxgraft.ops.spellings import norm_of, squared
from onnxgraft.ops.traits import Trait

SPECTRUM = "it is the basis of a spectrum, whose weak bands would drown"
_FARTHEST, _NEAR = 12, 4
_LARGE_GAIN = 256


def delicate_use(product: Node) -> str:
    """Why its weights must be exact: all that is done with its result needs the small digits. Else empty."""
    ends = _ends(product.output, _FARTHEST)
    if ends == {Trait.GROWS}:
        return SPECTRUM
    if ends and ends <= {Trait.POLE, Trait.PHASE, Trait.STEP}:
        return "its results go into a logarithm, a divisor, an angle or an index, which magnify rounding"
    return ""


def delicate_lookup(lookup: Node) -> str:
    """Why a table is no embedding, by anything that is soon done with its rows. Else empty."""
    for node, value in _readers_near(lookup):
        if value in traits.operands(node, Trait.POLE, Trait.PHASE) or node.op in ("Exp", "Softmax"):
            return f"it is a table of operands for {node.op}, which magnifies rounding"
    return delicate_use(lookup)


def meets_a_large_gain(product: Node) -> bool:
    """Whether some of its results may soon be made far larger."""
    for node, value in _readers_near(product):
        gains = [x.numpy() for x in node.inputs if x.const and x.const.size <= SMALL] if node.op == "Mul" else []
        is_divided = node.op == "Div" and value is node.inputs[0] and scalar(node.inputs[1]) is None
        if is_divided or node.op in ("BatchNormalization", "InstanceNormalization"):
            return True
        if any(np.abs(gain).max(initial=0) > _LARGE_GAIN for gain in gains):
            return True
    return False


def _readers_near(node: Node) -> Iterator[tuple[Node, Value]]:
    """Of its result, and of what a few elementwise and moving operators make of that. Each with what it reads."""
    values = [node.output]
    for _ in range(_NEAR):
        pairs = [(reader, value) for value in dict.fromkeys(values) for reader in value.readers]
        yield from pairs
        carriers = (reader for reader, x in pairs if x in traits.operands(reader, Trait.ELEMENTWISE, Trait.MOVED))
        values = [result for reader in carriers for result in reader.outputs]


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
