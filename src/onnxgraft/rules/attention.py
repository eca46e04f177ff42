"""Scaled dot-product attention."""

from onnxgraft.ir import Node, Unknown, Value
from onnxgraft.ir import dim as dims
from onnxgraft.ir.dim import Dim
from onnxgraft.ops.layout import permutation
from onnxgraft.ops.patterns import either_way, scalar
from onnxgraft.ops.registry import axis_in
from onnxgraft.rewrite import RuleBuilder, fusion
from onnxgraft.rewrite.rule import Replacement
from onnxgraft.rules.affine import affine
from onnxgraft.rules.reshapes import is_reshape, reshaped
from onnxgraft.rules.transposes import transposed
from onnxgraft.targets.cpu.kernels import ATTENTION_DIFFERS, FUSED_TYPES

_HEADS_FIRST = (0, 2, 1, 3)
# Added to a score, a number this low leaves nothing of it.
_MASKING = -1e30


def _unscaled(value: Value) -> tuple[Value, float]:
    scaling = affine(value)
    if scaling and scaling.scale.size == 1 and scaling.scale.item() > 0 and not scaling.shift.any():
        return scaling.x, scaling.scale.item()
    return value, 1.0


def _scores(op: RuleBuilder, value: Value, reach: int = 2) -> tuple[Value, float, Value | None]:
    """Reads `product * scale + mask`."""
    product, scale = _unscaled(value)
    if product.op == "MatMul":
        return product, scale, None
    match value:
        case Value("Where", [keep, inner, low]) if reach and (scalar(low) or 0) < _MASKING:
            return _masked(op, inner, op.Where(keep, op.constant(0, low.dtype), low), reach)
    for inner, mask in either_way(value, "Add") if reach else ():
        if _unscaled(inner)[0].op == "MatMul" or (
            inner.op == "Where" and inner.has_one_reader and inner.operands[1].producer
        ):
            return _masked(op, inner, mask, reach)
    raise Unknown("these are no attention scores")


def _masked(op: RuleBuilder, inner: Value, mask: Value, reach: int) -> tuple[Value, float, Value]:
    product, scale, earlier = _scores(op, inner, reach - 1)
    return product, scale, op.Add(earlier, mask) if earlier else mask


def _ungrouped(value: Value) -> Value:
    """Keys or values before each head was repeated for its group of queries."""
    match value:
        case Value("Reshape", [Value("Expand", [source, _]) as wide, _]) if is_reshape(source) and wide.rank == 5:
            x = source.operands[0]
            if x.rank == 4 and source.dims == (*x.dims[:2], 1, *x.dims[2:]) and wide.dims[:2] + wide.dims[3:] == x.dims:
                return x if value.dims == (x.dims[0], x.dims[1] * wide.dims[2], *x.dims[2:]) else value
    return value


def _without_nan_guard(weights: Value) -> Value:
    match weights:
        case Value("Where", [Value("IsNaN", [tested]), zero, same]) if tested is same and scalar(zero) == 0:
            return same
    return weights


def _fuse(op: RuleBuilder, node: Node) -> Value | None:
    weights, values = _without_nan_guard(node.inputs[0]), node.inputs[1]
    if weights.op != "Softmax" or weights.rank != 4 or axis_in(weights.node["axis"], 4) != 3:
        return None
    product, scale, mask = _scores(op, weights.operands[0])
    (queries, query_scale), (turned, key_scale) = map(_unscaled, product.operands)
    if not node.inputs[0].has_one_reader or any(value.rank != 4 for value in (queries, turned, values)):
        return None
    keys = transposed(op, turned, (0, 1, 3, 2))
    pairs = zip(queries.dims[:2] * 2, keys.dims[:2] + values.dims[:2], strict=True)
    if any(dims.differ(a, b) for a, b in (*pairs, *zip(product.dims, weights.dims, strict=True))):
        return None
    if mask and (mask.rank < 2 or 1 in mask.dims[-2:]) and mask.dims[-2:] != product.dims[-2:]:
        mask = op.Expand(mask, op.sizes(product.dims[-2:]))
    return op.Attention(queries, keys, values, mask, scale=scale * query_scale * key_scale)


def _take_in_groups(op: RuleBuilder, node: Node) -> Value | None:
    queries, keys, values, *rest = node.inputs
    few = _ungrouped(keys), _ungrouped(values)
    if few[0] is keys or few[0].dims[1] != few[1].dims[1] or len(rest) > 1 or len(node.outputs) > 1:
        return None
    return op.like(node, queries, *few, *rest, kv_num_heads=None, q_num_heads=None).output


def _merged_heads(op: RuleBuilder, value: Value) -> Value:
    """`[batch, length, heads * size]` for `[batch, heads, length, size]`."""
    if value.op == "RotaryEmbedding" and value.has_one_reader:
        x, *angles = value.operands
        return op.like(value.node, _merged_heads(op, x), *angles, num_heads=value.dims[1]).output
    if value.op != "Transpose" or permutation(value.node) != _HEADS_FIRST or not is_reshape(split := value.operands[0]):
        raise Unknown("the heads were not split off here")
    batch, length, heads, size = split.dims
    if split.operands[0].dims[-1:] != (heads * size,) and split.op != "Reshape":
        raise Unknown("the heads were not split off here")
    return reshaped(op, split.operands[0], (batch, length, heads * size))


def _is_cache(value: Value) -> bool:
    """Whether it is the past and the new keys or values, which attention alone reads."""
    is_joined = value.op == "Concat" and len(value.operands) == 2 and axis_in(value.node["axis"], 4) == 2
    return is_joined and len(value.readers) == 1


def _with_cache(op: RuleBuilder, fused: Node, merged: Value, heads: dict[str, Dim]) -> Replacement:
    queries, keys, values, mask = fused.inputs
    # With a past, a causal mask would start elsewhere.
    if fused["is_causal"] or not (keys.graph is values.graph is fused.graph):
        return None
    new = (_merged_heads(op, x) for x in (queries, keys.operands[1], values.operands[1]))
    attributes = dict(fused.attributes) | heads
    results = op.node("Attention", *new, mask, keys.operands[0], values.operands[0], outputs=3, **attributes).outputs
    return dict(zip((merged, keys, values), results, strict=True))


def _take_in_heads(op: RuleBuilder, node: Node) -> Replacement:
    match node.inputs[0]:
        case Value("Transpose", [Value("Attention" | "MatMul") as result]) as turned:
            if permutation(turned.node) != _HEADS_FIRST or not (turned.has_one_reader and result.has_one_reader):
                return None
            # Where the mask must first be expanded, fusing saves nodes only together with the heads.
            if (attended := result if result.op == "Attention" else _fuse(op, result.node)) is None:
                return None
            fused, (queries, keys, values, *rest) = attended.node, attended.operands
            if len(fused.outputs) > 1 or len(rest) > 1:
                return None
            heads = {"q_num_heads": queries.dims[1], "kv_num_heads": keys.dims[1]}
            if node.output.dims != (*turned.dims[:2], dims.product(turned.dims[2:])):
                return None
            if not all(isinstance(count, int) for count in heads.values()):
                return None
            if not (rest and attended is result and keys is not values and _is_cache(keys) and _is_cache(values)):
                return op.like(fused, *(_merged_heads(op, x) for x in (queries, keys, values)), *rest, **heads).output
            return _with_cache(op, fused, node.output, heads)
    return None


_STAGES = {"MatMul": _fuse, "Attention": _take_in_groups, "Reshape": _take_in_heads}


@fusion(*_STAGES, since=23, off=ATTENTION_DIFFERS)
def attention(op: RuleBuilder, node: Node) -> Replacement:
    """softmax(q k' * scale + mask) v is Attention, from opset 23; it also handles the heads and the cache."""
    if node.output.dtype not in FUSED_TYPES:
        return None
    return _STAGES[node.op](op, node)
