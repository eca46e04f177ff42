"""The values that float16 cannot hold: by their ranges on a feed, and by patterns that are known to go wrong."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from onnxgraft.ir import DType, Node, Tensor, Value
from onnxgraft.model import Model
from onnxgraft.ops.elementwise import BROADCASTING
from onnxgraft.ops.layout import RESHAPES
from onnxgraft.ops.patterns import HALF_MAX, SMALL
from onnxgraft.ops.spellings import norm_of, squared
from onnxgraft.precision.observing import Range
from onnxgraft.rewrite.steps import Steps

# Other inputs may give larger numbers than the feed did.
_MARGIN = 4
# Below the smallest normal number, digits are lost.
_SMALLEST = 2.0**-14
# What these give is about as large as what they take, or larger.
_KEEP_SIZE = BROADCASTING.union(
    RESHAPES, "Abs Cast Concat Expand Gather Identity Neg Pad Slice Split Tile Transpose Trilu".split()
)
_GROW = ("Exp", "Pow", "CumSum", "ReduceSum", "ReduceProd", "ReduceSumSquare", "ReduceL1", "STFT", "DFT")


def _peak(tensor: Tensor) -> float:
    """The largest size among its finite elements."""
    pieces = (np.abs(np.frombuffer(data, tensor.dtype.numpy)) for data in tensor.chunks())
    return max((float(piece.max(initial=0, where=np.isfinite(piece))) for piece in pieces), default=0)


def fits(tensor: Tensor) -> bool:
    return (peak := _peak(tensor)) == 0 or _SMALLEST <= peak <= HALF_MAX


def needing_float(typed: Model, ranges: Mapping[Value, Range]) -> set[Value]:
    """`typed` has its types inferred. Where a value has no range, more must be assumed."""
    nodes, steps = list(typed.graph.walk()), Steps(typed)
    values = dict.fromkeys(
        value for node in nodes for value in (*node.inputs, *node.outputs) if value.dtype == DType.FLOAT
    )
    found = {value for value in values if not (fits(value.const) if value.const else _is_modest(ranges.get(value)))}
    found |= _spread((value for value in found if value.const and _peak(value.const) > HALF_MAX), ranges)
    counted = _spread((node.output for node in nodes if _makes_counts(node)), {})
    found |= counted | {value for value in values if value in steps and not value.const and _is_small(value)}
    for node in nodes:
        if node.outputs and node.output.dtype == DType.FLOAT:
            found.update(_inside_normalization(node, has_range=node.output in ranges))
            if node.output not in ranges and (node.op in _GROW or squared(node.output)):
                found |= _spread([node.output], ranges, through=(*_KEEP_SIZE, "ReduceMean", "MatMul"), most=8)
    return found.intersection(values)


def _is_modest(limits: Range | None) -> bool:
    largest = max(limits.high, -limits.low) if limits else 0
    return largest == 0 or _SMALLEST * _MARGIN <= largest <= HALF_MAX / _MARGIN


def _is_small(value: Value) -> bool:
    return value.shape is not None and len(value.shape) <= 1


def _makes_counts(node: Node) -> bool:
    """Sizes and positions are whole numbers, which float16 holds only up to 2048."""
    if node.op == "Cast" and not node.is_opaque and node.inputs[0].dtype in (DType.INT64, DType.INT32):
        return _comes_from_sizes(node.inputs[0])
    return node.op == "Range"


def _comes_from_sizes(value: Value) -> bool:
    """An input of integers is taken for a mask, unless its name says that it counts."""
    seen = [value]
    for source in seen:
        if source.op in ("Shape", "Size", "Range", "CumSum", "ReduceSum", "NonZero", "ArgMax"):
            return True
        if source.const and source.const.size <= SMALL and np.abs(source.numpy()).max(initial=0) > 1:
            return source is value or len(source.dims) > 1
        if source.producer is None and not source.const:
            return "mask" not in source.name.lower()
        moved = source.op in (*RESHAPES, "Expand", "Slice", "Gather", "Tile", "Cast")
        seen += [
            operand
            for operand in source.operands[: 1 if moved else None]
            if operand not in seen and operand.dtype != DType.BOOL
        ]
    return False


def _spread(
    sources: Iterable[Value], ranges: Mapping[Value, Range], through: Iterable[str] = _KEEP_SIZE, most: float = np.inf
) -> set[Value]:
    """The sources, and what is computed from them until something tames it, or has been seen to be modest."""
    distances, passing = dict.fromkeys(sources, 0), frozenset(through)
    pending = list(distances)
    for value in pending:
        for reader in value.readers if distances[value] < most else ():
            # Positions are multiplied by frequencies as a matrix, and so by no weights.
            passes = reader.op in passing or (
                reader.op == "MatMul" and any(1 in (x.shape or ())[-2:] for x in reader.inputs)
            )
            for result in reader.outputs if passes and not _has_weights(reader) else ():
                if result not in distances and result not in ranges:
                    distances[result] = distances[value] + 1
                    pending.append(result)
    return set(distances)


def _has_weights(node: Node) -> bool:
    return node.op == "MatMul" and any(value.const and min(value.const.shape[-2:]) > 1 for value in node.inputs)


def _inside_normalization(node: Node, *, has_range: bool) -> Iterator[Value]:
    """Its squares and their mean. Without a feed also what an RMS norm takes: in T5, that outgrows float16."""
    if norm := norm_of(node.output):
        inside = [value for value in node.inputs if value is not norm.x]
        for value in inside:
            inside += [operand for operand in value.operands if operand is not norm.x and operand not in inside]
        yield from inside
    if not has_range and ((norm and norm.op == "RMSNormalization") or node.op == "RMSNormalization"):
        stream = [norm.x if norm else node.inputs[0]]
        for value in stream:
            stream += [
                operand for operand in value.operands if value.op in ("Add", *RESHAPES) and operand not in stream
            ]
        yield from stream
