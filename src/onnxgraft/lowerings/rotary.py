"""Rotary position embeddings, and the heads that they work on."""

from onnxgraft.ir import Node, Value
from onnxgraft.ir.dim import LARGEST_SIZE
from onnxgraft.lowerings.lowering import cut, lowering
from onnxgraft.ops.layout import fixed
from onnxgraft.rewrite import RuleBuilder

_HEADS_FIRST = (0, 2, 1, 3)


def split_heads(op: RuleBuilder, x: Value, heads: int) -> Value:
    """From `[batch, length, heads * size]` to `[batch, heads, length, size]`."""
    width = x.dims[-1] if x.shape else None
    return op.Transpose(
        op.Reshape(x, [0, 0, heads, width // heads if isinstance(width, int) else -1]), perm=_HEADS_FIRST
    )


def merge_heads(op: RuleBuilder, x: Value) -> Value:
    width = x.dims[1] * x.dims[3]
    return op.Reshape(op.Transpose(x, perm=_HEADS_FIRST), [0, 0, width if isinstance(width, int) else -1])


def rotated(op: RuleBuilder, x: Value, cos: Value, sin: Value, interleaved: object) -> Value:
    """`x` has split heads. The angles are `[batch, length, pairs]`, and turn that many pairs of each head."""
    (pairs,) = fixed(cos.dims[-1:])
    cos, sin = op.Unsqueeze(cos, axes=[1]), op.Unsqueeze(sin, axes=[1])
    if interleaved:
        real, imaginary = (op.Slice(x, [start], [2 * pairs], [3], [2]) for start in (0, 1))
    else:
        real, imaginary = cut(op, x, 3, 0, pairs), cut(op, x, 3, pairs, 2 * pairs)
    parts = [op.Sub(op.Mul(real, cos), op.Mul(imaginary, sin)), op.Add(op.Mul(imaginary, cos), op.Mul(real, sin))]
    if interleaved:
        parts = [op.Reshape(op.Concat(*(op.Unsqueeze(part, axes=[4]) for part in parts), axis=4), [0, 0, 0, 2 * pairs])]
    if x.dims[3] != 2 * pairs:
        parts.append(cut(op, x, 3, 2 * pairs, LARGEST_SIZE))
    return op.Concat(*parts, axis=3)


@lowering("RotaryEmbedding")
def rotary_embedding(op: RuleBuilder, node: Node) -> Value:
    x, cos, sin = node.inputs[:3]
    if positions := node.input("position_ids"):
        cos, sin = op.Gather(cos, positions), op.Gather(sin, positions)
    if x.rank == 4:
        return rotated(op, x, cos, sin, node["interleaved"])
    return merge_heads(op, rotated(op, split_heads(op, x, node["num_heads"]), cos, sin, node["interleaved"]))
