"""The attention operators. Between the steps here, heads are split: `[batch, heads, length, size]`."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from onnxgraft.ir import DType, Node, Value
from onnxgraft.lowerings.lowering import cast_like, counting, cut, lowering, require, size_of, widened
from onnxgraft.lowerings.microsoft import check_attributes, operands
from onnxgraft.lowerings.rotary import merge_heads, rotated, split_heads
from onnxgraft.ops.layout import fixed
from onnxgraft.rewrite import RuleBuilder


def _lowest(x: Value) -> float:
    return float(np.finfo(np.float16 if x.dtype == DType.FLOAT16 else np.float32).min)


def _whole(op: RuleBuilder, x: Value) -> Value:
    return op.Cast(x, to=int(DType.INT64))


def _parts(op: RuleBuilder, x: Value, axis: int, sizes: Sequence[int]) -> list[Value]:
    ends = list(itertools.accumulate(sizes))
    if x.const:
        return list(map(op.constant, np.split(x.numpy(), ends, axis)[:-1]))
    return [cut(op, x, axis, start, end) for start, end in itertools.pairwise([0, *ends])]


def _heads(node: Node, name: str = "num_heads") -> int:
    count: int = node[name]
    require(count, f"it lacks {name}")
    return count


def _scores(op: RuleBuilder, node: Node, queries: Value, keys: Value) -> Value:
    scale = node["scale"] or op.Pow(op.Cast(size_of(op, queries, 3), to=int(DType.FLOAT)), -0.5)
    product = op.MatMul(queries, op.Transpose(keys, perm=(0, 1, 3, 2)))
    return op.Mul(product, cast_like(op, scale, product) if isinstance(scale, Value) else scale)


def _padding(op: RuleBuilder, mask: Value, scores: Value) -> Value:
    """Where a mask hides keys. It has 0 for each, or holds each item's length."""
    require(mask.rank <= 3, "its mask is for another processor")
    if mask.rank == 3:
        return op.Unsqueeze(op.Less(mask, 1), axes=[1])
    if mask.rank == 2:  # with one column, it is a placeholder that hides nothing
        return op.Unsqueeze(op.And(op.Less(mask, 1), op.Greater(size_of(op, mask, 1), 1)), axes=[1, 2])
    mask, batch, places = _whole(op, mask), size_of(op, scores, 0), counting(op, scores, 3)
    items = op.Unsqueeze(counting(op, scores, 0), axes=[1, 2, 3])
    hidden = op.Not(op.Less(places, op.Gather(mask, items)))
    if mask.dims[0] == scores.dims[0]:
        return hidden
    # The lengths may be followed by as many starts, or by more offsets, which the kernel ignores.
    has_starts = op.Equal(size_of(op, mask, 0), op.Mul(batch, 2))
    starts = op.Gather(mask, op.Sub(items, batch))
    return op.Or(hidden, op.And(has_starts, op.Less(places, starts)))


def _attended(
    op: RuleBuilder, node: Node, inputs: Sequence[Value], past: Sequence[Value], mask: Value | None, bias: Value | None
) -> list[Value]:
    """The result, and the keys and values with their past."""
    queries, *state = inputs
    start = size_of(op, past[0], 2) if past else op.constant(0, DType.INT64)
    keys, values = (op.Concat(old, new, axis=2) for old, new in zip(past, state, strict=True)) if past else state
    scores = _scores(op, node, queries, keys)
    penalty = op.constant(0, scores.dtype)
    if mask:
        filler = max(node.attributes.get("mask_filter_value", -1e4), _lowest(scores))
        penalty = op.Where(_padding(op, mask, scores), filler, penalty)
    if node["unidirectional"]:
        rows = op.Unsqueeze(counting(op, queries, 2), axes=[1])
        future = op.Greater(counting(op, keys, 2), op.Add(rows, start))
        if queries.dims[2] != state[0].dims[2]:  # the last query sees all keys
            future = op.And(future, op.Less(rows, op.Sub(size_of(op, queries, 2), 1)))
        penalty = op.Where(future, _lowest(scores), penalty)
    scores = op.Add(scores, op.Add(penalty, bias) if bias else penalty)
    return [merge_heads(op, op.MatMul(op.Softmax(scores, axis=3), values)), keys, values]


@lowering("com.microsoft.Attention", since=11)
def attention(op: RuleBuilder, node: Node) -> Sequence[Value]:
    understood = "mask_filter_value num_heads qkv_hidden_sizes rotary_embedding_dim scale unidirectional"
    check_attributes(node, understood, do_rotary=0, past_present_share_buffer=0)
    x, weights, shifts, mask, past, bias = operands(node, 6, required=2)
    sizes = node["qkv_hidden_sizes"] or fixed((weights.dims[1] // 3,) * 3)
    projected = [op.MatMul(x, part) for part in _parts(op, weights, 1, sizes)]
    if shifts:
        projected = list(map(op.Add, projected, _parts(op, shifts, 0, sizes)))
    inputs = [split_heads(op, value, _heads(node)) for value in projected]
    result, *present = _attended(op, node, inputs, [op.Gather(past, i) for i in (0, 1) if past], mask, bias)
    return result, op.Concat(*(op.Unsqueeze(value, axes=[0]) for value in present), axis=0)


@lowering("com.microsoft.MultiHeadAttention", since=11)
def multi_head_attention(op: RuleBuilder, node: Node) -> Sequence[Value]:
    """Keys and values may come with split heads, and then have their bias already."""
    check_attributes(node, "mask_filter_value num_heads scale unidirectional")
    queries, keys, values, shifts, mask, bias, *past = operands(node, 8, required=1)
    require(keys and values, "its inputs are packed for another processor")
    has_present = sum(not value.omitted for value in node.outputs[1:3]) == 2
    require(has_present or not any(past), "the runtime reads a past only where there are outputs for the present")
    inputs = [queries, keys, values]
    if shifts:
        (width,), (total,) = fixed(queries.dims[2:]), fixed(shifts.dims)
        parts = zip(inputs, _parts(op, shifts, 0, (width, width, total - 2 * width)), strict=True)
        inputs = [op.Add(value, part) if value.rank == 3 else value for value, part in parts]
    inputs = [split_heads(op, value, _heads(node)) if value.rank == 3 else value for value in inputs]
    return _attended(op, node, inputs, past if all(past) else [], mask, bias)


@lowering("com.microsoft.RotaryEmbedding", since=11)
def rotary_positions(op: RuleBuilder, node: Node) -> Value:
    """One position alone is that of the first token."""
    check_attributes(node, "interleaved num_heads rotary_embedding_dim", is_packed_batching=0, scale=1.0)
    x, positions, *angles = operands(node, 4, required=4)
    (pairs,) = fixed(angles[0].dims[1:])
    turned = node["rotary_embedding_dim"] or 2 * pairs
    heads = x if x.rank == 4 else split_heads(op, x, node["num_heads"] or fixed(x.dims[2:])[0] // turned)
    if positions.rank < 2:
        positions = op.Unsqueeze(op.Add(counting(op, heads, 2), positions), axes=[0])
    cos, sin = (cut(op, op.Gather(table, positions), 2, 0, turned // 2) for table in angles)
    result = rotated(op, heads, cos, sin, node["interleaved"])
    return result if x.rank == 4 else merge_heads(op, result)


@lowering("com.microsoft.GroupQueryAttention", since=13)
def group_query_attention(op: RuleBuilder, node: Node) -> Sequence[Value]:
    """Each item has a length of its own, at which its new keys and values go into the cache."""
    understood = "do_rotary kv_num_heads local_window_size num_heads rotary_interleaved scale smooth_softmax softcap"
    idle = {"causal": 1, "qk_output": 0, "sliding_window_cache": 0, "k_quant_type": "NONE", "v_quant_type": "NONE"}
    check_attributes(node, understood, **idle)
    queries, keys, values, *past, last, total, cos, sin, positions, bias, sinks = operands(node, 12, required=1)
    require(last and total, "it lacks the lengths")
    require(not positions, "what it does with position_ids differs from processor to processor")
    heads, groups = _heads(node), _heads(node, "kv_num_heads")
    if keys:
        queries, keys, values = map(split_heads, [op] * 3, (queries, keys, values), (heads, groups, groups))
    else:
        queries, keys, values = _parts(op, split_heads(op, queries, heads + 2 * groups), 1, (heads, groups, groups))
    last, count = op.Reshape(_whole(op, last), [-1, 1]), size_of(op, queries, 2)
    start = op.Max(op.Sub(op.Add(last, 1), count), 0)
    positions = op.Add(start, counting(op, queries, 2))
    if node["do_rotary"]:
        require(cos and sin, "it lacks its angles")
        queries, keys = (_turned(op, node, x, start, (cos, sin)) for x in (queries, keys))
    total = op.Reshape(_whole(op, total), np.zeros(0, np.int64))
    if all(past):
        places = op.Range(0, op.Max(total, size_of(op, past[0], 2)), 1)
        if keys.dims[2] != queries.dims[2]:  # a layer that borrows another's cache has no keys of its own
            start = op.Max(op.Sub(op.Add(last, 1), size_of(op, keys, 2)), 0)
        keys, values = _cached(op, past, [keys, values], start, places)
    else:
        places = counting(op, keys, 2)
    (size,) = fixed(queries.dims[3:])
    # The queries of a group are stacked, so that its keys need not be repeated.
    scores = _scores(op, node, op.Reshape(queries, [0, groups, -1, size]), keys)
    scores = op.Reshape(scores, [0, heads, -1, 0])
    if node["softcap"]:
        scores = op.Mul(op.Tanh(op.Div(scores, node["softcap"])), node["softcap"])
    # The runtime has two kernels, which differ in what they give for padding.
    is_tiled = queries.dtype == DType.FLOAT and not (node["softcap"] or sinks or node["smooth_softmax"] == 1)
    behind = op.Sub(op.Unsqueeze(positions if is_tiled else op.Min(positions, last), axes=[1, 3]), places)
    hidden = op.Or(op.Less(behind, 0), op.Greater(places, op.Unsqueeze(last, axes=[2, 3])))
    if windowed := node.attributes.get("local_window_size", -1) >= 0:
        hidden = op.Or(hidden, op.Greater(behind, node["local_window_size"] - 1))
    if bias:  # which ends with the tokens so far, where a cache of fixed size does not
        bias = op.Gather(bias, op.Min(places, op.Sub(total, 1)), axis=3)
        scores = op.Add(widened(op, scores), widened(op, bias))
        if is_tiled:  # this one takes the lowest number as a mask
            hidden = op.Or(hidden, op.And(op.LessOrEqual(scores, _lowest(scores)), op.Greater(total, 1)))
    weights = _softmax(op, node, op.Where(hidden, -math.inf if bias else _lowest(scores), scores), sinks)
    if windowed or bias:  # which may leave a padding token with no key at all
        weights = op.Where(hidden, 0, weights)
    result = op.MatMul(op.Reshape(cast_like(op, weights, values), [0, groups, -1, 0]), values)
    return merge_heads(op, op.Reshape(result, [0, heads, -1, size])), keys, values


def _turned(op: RuleBuilder, node: Node, x: Value, start: Value, angles: tuple[Value, Value]) -> Value:
    positions = op.Add(start, counting(op, x, 2))
    cos, sin = (op.Gather(table, positions) for table in angles)
    return rotated(op, x, cos, sin, node["rotary_interleaved"])


def _cached(op: RuleBuilder, past: list[Value], new: list[Value], start: Value, places: Value) -> list[Value]:
    """For each item, the past up to its `start`, then the new entries, then zeros."""
    fresh = op.Add(op.Min(op.Sub(places, start), size_of(op, new[0], 2)), size_of(op, past[0], 2))
    sources = op.Unsqueeze(op.Where(op.Less(places, start), places, fresh), axes=[1, 3])
    indices = op.Expand(sources, op.sizes((1, new[0].dims[1], 1, 1)))
    zeros = op.Expand(op.constant(0, new[0].dtype), op.sizes((*new[0].dims[:2], 1, new[0].dims[3])))
    return [op.GatherND(op.Concat(*pair, zeros, axis=2), indices, batch_dims=2) for pair in zip(past, new, strict=True)]


def _softmax(op: RuleBuilder, node: Node, scores: Value, sinks: Value | None) -> Value:
    """A sink is one more score for each head, whose weight goes nowhere."""
    if not sinks and node["smooth_softmax"] != 1:
        return op.Softmax(scores, axis=3)
    sink = op.Reshape(cast_like(op, sinks, scores), [-1, 1, 1]) if sinks else op.constant(0, scores.dtype)
    column = op.Expand(sink, op.Shape(cut(op, scores, 3, 0, 1)))
    return cut(op, op.Softmax(op.Concat(scores, column, axis=3), axis=3), 3, 0, -1)
