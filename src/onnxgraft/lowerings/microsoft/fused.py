"""Operators that stand for a few standard ones in a row."""

from collections.abc import Sequence

from onnxgraft.ir import DType, Node, Value
from onnxgraft.lowerings.elementwise import gelu_of
from onnxgraft.lowerings.lowering import counting, lowering, require
from onnxgraft.lowerings.microsoft import check_attributes, operands
from onnxgraft.lowerings.normalization import normalized, scaled
from onnxgraft.lowerings.products import times
from onnxgraft.rewrite import RuleBuilder

# With the names of their parameters.
_ACTIVATIONS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("Relu", "Sigmoid", "Softplus", "Softsign", "Tanh"), ()),
    **dict.fromkeys(("Elu", "LeakyRelu"), ("alpha",)),
    "Clip": ("min", "max"),
    "HardSigmoid": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
}
_EPSILON = 1e-12


def _plus(op: RuleBuilder, x: Value, other: Value | None) -> Value:
    return op.Add(x, other) if other else x


@lowering("com.microsoft.Gelu", "com.microsoft.BiasGelu", "com.microsoft.FastGelu")
def bias_gelu(op: RuleBuilder, node: Node) -> Value:
    check_attributes(node, "")
    return gelu_of(op, _plus(op, *operands(node, 2, required=1)), approximate=node.op_type == "FastGelu")


@lowering("com.microsoft.QuickGelu")
def quick_gelu(op: RuleBuilder, node: Node) -> Value:
    check_attributes(node, "alpha")
    (x,) = operands(node, 1, required=1)
    return op.Mul(x, op.Sigmoid(times(op, x, node.attributes.get("alpha", 1.702))))


@lowering("com.microsoft.FusedMatMul", "com.microsoft.TransposeMatMul")
def fused_matmul(op: RuleBuilder, node: Node) -> Value:
    check_attributes(node, "alpha transA transB transBatchA transBatchB")
    factors = []
    for x, side in zip(operands(node, 2, required=2), "AB", strict=True):
        turned, rolled = node[f"trans{side}"], node[f"transBatch{side}"]
        perm = list(range(x.rank)) if turned or rolled else []
        if rolled:
            perm[:-1] = perm[1:-1] + perm[:1]
        if turned:
            perm[-2:] = perm[-2:][::-1]
        factors.append(op.Transpose(x, perm=perm) if perm else x)
    return times(op, op.MatMul(*factors), node["alpha"])


def _parameters(node: Node) -> tuple[str, ...]:
    require(node["activation"] in _ACTIVATIONS, f"we do not know its activation {node['activation']!r}")
    return _ACTIVATIONS[node["activation"]]


def _own_attributes(node: Node) -> dict[str, object]:
    return {name: value for name, value in node.attributes.items() if not name.startswith("activation")}


@lowering("com.microsoft.FusedConv")
def fused_conv(op: RuleBuilder, node: Node) -> Value:
    check_attributes(node, "activation activation_params auto_pad dilations group kernel_shape pads strides")
    *inputs, summand = operands(node, 4, required=2)
    result = _plus(op, op.Conv(*inputs, **_own_attributes(node)), summand)
    if node["activation"] is None:
        return result
    parameters = dict(zip(_parameters(node), node["activation_params"] or (), strict=False))
    return op.node(node["activation"], result, **parameters).output


@lowering("com.microsoft.FusedGemm", since=11)
def fused_gemm(op: RuleBuilder, node: Node) -> Value:
    check_attributes(node, "activation activation_alpha activation_beta activation_gamma alpha beta transA transB")
    result = op.Gemm(*operands(node, 3, required=2), **_own_attributes(node))
    return op.node(
        node["activation"], result, **{name: node[f"activation_{name}"] for name in _parameters(node)}
    ).output


@lowering("com.microsoft.SkipLayerNormalization", "com.microsoft.SkipSimplifiedLayerNormalization", since=11)
def skip_normalization(op: RuleBuilder, node: Node) -> Sequence[Value | None]:
    check_attributes(node, "epsilon")
    centred = node.op_type == "SkipLayerNormalization"
    x, skip, *weights, bias = operands(node, 4 + centred, required=3)
    total = op.Add(_plus(op, x, bias), skip)
    normal = normalized(op, total, [-1], node.attributes.get("epsilon", _EPSILON), centred=centred)
    return scaled(op, normal.result, *weights), None, None, total


@lowering("com.microsoft.EmbedLayerNormalization", since=11)
def embed_normalization(op: RuleBuilder, node: Node) -> Sequence[Value]:
    """The second result counts the tokens that the mask keeps."""
    check_attributes(node, "epsilon mask_index_type")
    ids, segments, by_word, by_position, by_segment, scale, bias, mask, positions = operands(node, 9, required=1)
    require(by_word and by_position and scale and bool(segments) == bool(by_segment), "it lacks weights")
    total = op.Add(op.Gather(by_word, ids), op.Gather(by_position, positions or counting(op, ids, 1)))
    total = _plus(op, total, segments and op.Gather(by_segment, segments))
    kept = op.Cast(op.Equal(mask, 1), to=int(DType.INT32)) if mask else op.Mul(ids, 0)
    normal = normalized(op, total, [-1], node.attributes.get("epsilon", _EPSILON))
    return scaled(op, normal.result, scale, bias), op.ReduceSum(kept, axes=[1], keepdims=0), total
