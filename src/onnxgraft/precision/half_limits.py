"""The nodes that must stay in float: by their traits, and by the ranges that a feed adds to that."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from onnxgraft.ir import Array, DType, Node, Tensor, Value
from onnxgraft.model import Model
from onnxgraft.ops import traits
from onnxgraft.ops.patterns import HALF_MAX
from onnxgraft.ops.spellings import norm_of, squared
from onnxgraft.ops.traits import Trait
from onnxgraft.precision.exposure import delicate_use, is_norm
from onnxgraft.precision.spans import Span

# Other inputs may give larger numbers than the feed did.
_MARGIN = 4
# Below the smallest normal number digits are lost, and below the other only four bits are left.
_SMALLEST, _SMALLEST_FACTOR = 2.0**-14, 2.0**-20
# How many nodes what has grown is taken to stay large.
_REACH = 8
_LARGEST_OFFSET, _LARGEST_GAIN = 32, 1000
_CARRYING = Trait.ELEMENTWISE, Trait.MOVED


def needing_float(typed: Model, ranges: Mapping[Value, Span]) -> set[Node]:
    """`typed` has its types inferred."""
    nodes = [node for node in typed.graph.walk() if node.outputs]
    values = [
        v for v in dict.fromkeys(v for node in nodes for v in (*node.inputs, *node.outputs)) if v.dtype == DType.FLOAT
    ]
    unfit = {x for x in values if not (_fits(_peak(x.const)) if x.const else fits_half(ranges.get(x)))}
    unfit |= _carried(value for value in unfit if value.const and _peak(value.const) > HALF_MAX)
    unfit |= _carried((node.output for node in nodes if _grows(node)), _REACH)
    unfit.update(value for node in nodes for value in _stream_into(node))
    counts = _carried(node.output for node in nodes if _makes_counts(node) or _adds_an_offset(node))
    wide = {node for node in nodes if _is_delicate(node) or not unfit.isdisjoint((*node.inputs, *node.outputs))}
    wide.update(value.node for value in counts)
    return wide | _leading_to(list(filter(_steep_operands, nodes)))


def _sizes(tensor: Tensor) -> Iterator[Array]:
    return (np.abs(np.frombuffer(data, tensor.dtype.numpy)) for data in tensor.chunks())


def _peak(tensor: Tensor) -> float:
    """The largest size among its finite elements."""
    return max((float(piece.max(initial=0, where=np.isfinite(piece))) for piece in _sizes(tensor)), default=0)


def fits_half(limits: Span | None) -> bool:
    """With the margin, towards the end of float16 that is nearer."""
    largest = max(limits.high, -limits.low) if limits else 0
    return _fits(largest * _MARGIN if largest > 1 else largest / _MARGIN)


def _fits(size: float) -> bool:
    return size == 0 or _SMALLEST <= size <= HALF_MAX


def _grows(node: Node) -> bool:
    """The cube of a Gelu may overflow, as its Tanh then gives what it should."""
    if node.op == "Mul" and any(
        x.const and x.dtype == DType.FLOAT and _peak(x.const) > _LARGEST_GAIN for x in node.inputs
    ):
        return True
    readers = (reader for value in _carried([node.output], 4) for reader in value.readers) if node.op == "Pow" else ()
    return traits.has(node, Trait.GROWS) and not any(reader.op == "Tanh" for reader in readers)


def _has_weights(node: Node) -> bool:
    """An outer product, as of positions and frequencies, has none."""
    if node.op == "Einsum":
        return any(value.shape is None or value.rank > 1 for value in node.inputs) and len(node.inputs) > 1
    return traits.multiplies(node) and not (node.op in ("MatMul", "Gemm") and (node.inputs[0].shape or ())[-1:] == (1,))


def _carried(sources: Iterable[Value], reach: float = np.inf) -> set[Value]:
    """The sources, and what is computed from them at about their size, or larger."""
    distances = dict.fromkeys(sources, 0)
    pending = list(distances)
    for value in pending:
        for node in value.readers if distances[value] < reach else ():
            carries = value in traits.operands(node, *_CARRYING, Trait.ACCUMULATES) or (
                traits.multiplies(node) and not _has_weights(node)
            )
            is_tamed = traits.has(node, Trait.BOUNDED, Trait.LEVELLED) or is_norm(node)
            for result in node.outputs if carries and not is_tamed else ():
                if result not in distances and result.dtype == DType.FLOAT:
                    distances[result] = distances[value] + 1
                    pending.append(result)
    return set(distances)


def _stream_into(node: Node) -> Iterator[Value]:
    """The sums that an RMS norm takes. Nothing takes their mean off, and in T5 they outgrow float16."""
    norm = norm_of(node.output) if is_norm(node) else None
    if node.op == "RMSNormalization" or (norm and norm.op == "RMSNormalization"):
        sums = traits.reached(
            [norm.x if norm else node.inputs[0]],
            lambda x: x.operands if x.op == "Add" else traits.operands(x.node, Trait.PICKED) if x.op else (),
        )
        yield from (value for value in sums if value.op == "Add")


def _makes_counts(node: Node) -> bool:
    """Sizes and positions are whole numbers, which float16 holds only up to 2048."""
    if node.op == "Cast" and not node.is_opaque and (source := node.inputs[0].dtype):
        return source.is_integer and source.bits > 8 and node.output.dtype == DType.FLOAT
    return node.op == "Range"


def _adds_an_offset(node: Node) -> bool:
    """Beside a large one, float16 has few digits left for what varies. A logarithm makes one of a gain or a floor."""
    terms = node.inputs if node.op in ("Add", "Sub", "Sum") else node.inputs[2:3] if node.op in ("Gemm", "Conv") else ()
    sizes = (_peak(x.const) for x in terms if x.const and x.dtype == DType.FLOAT)
    return node.op == "Log" or any(size > _LARGEST_OFFSET for size in sizes)


def _is_delicate(node: Node) -> bool:
    """Whether it adds up without end, or has a tiny epsilon or factor."""
    if traits.has(node, Trait.ACCUMULATES) and traits.has(node, Trait.GROWS):
        return True
    factors = node.inputs if node.op == "Mul" else traits.operands(node, Trait.POLE)
    pieces = (piece for value in factors if value.const and value.dtype == DType.FLOAT for piece in _sizes(value.const))
    least = min([node["epsilon"] or 1, *(piece.min(initial=1, where=piece > 0) for piece in pieces)])
    return bool(least < _SMALLEST_FACTOR)


def _is_masked(scores: Value) -> bool:
    """A mask may be an input, or be made in any way, so every sum before a Softmax is taken for one."""
    nodes = (x.node for x in traits.upstream([scores], *_CARRYING) if x.op in ("Add", "Sub", "Sum", "Where"))
    return any(node.op == "Where" or not any(x.const and len(x.const.shape) < 2 for x in node.inputs) for node in nodes)


def _steep_operands(node: Node) -> list[Value]:
    """Those that need all their digits. Dividing by a constant is multiplying by one."""
    found = traits.operands(node, Trait.POLE, Trait.STEP, Trait.PHASE)
    if node.op in ("Softmax", "LogSoftmax") and node.inputs and _is_masked(node.inputs[0]):
        found.append(node.inputs[0])
    if node.op == "Attention" and (mask := node.input("attn_mask")):
        found.append(mask)
    return [x for x in found if x.dtype == DType.FLOAT and not x.const]


def _leading_to(steep: list[Node]) -> set[Node]:
    """These nodes, and those that compute their steep operands, back to a layer, a normalisation or a square."""

    def is_exact(node: Node | None) -> bool:
        """A product is a layer, unless all of its result goes this way."""
        return node is not None and (not _has_weights(node) or bool(delicate_use(node)))

    def sources(value: Value) -> Iterable[Value]:
        node = value.producer
        if node is None or not is_exact(node) or squared(value) or traits.has(node, Trait.LEVELLED):
            return ()
        results = (result for body in node.subgraphs for result in body.outputs)
        return (x for x in (*node.inputs, *results) if x.dtype == DType.FLOAT)

    values = traits.reached([x for node in steep for x in _steep_operands(node)], sources)
    return {*steep, *(value.node for value in values if is_exact(value.producer))}
