"""The types of what ONNX Runtime's private operators give. All of these are pure, so equal ones may be shared.

They have no schema here, so a rule asks for each operand that it needs, and leaves open what it cannot be sure of.
"""

from collections.abc import Callable
from typing import TypeAlias

from onnxgraft.ir import Dim, DType, Node, Shape, Unknown, Value, well_formed
from onnxgraft.ops.elementwise import broadcast_shapes
from onnxgraft.ops.facts import Facts
from onnxgraft.ops.network import conv_shape
from onnxgraft.ops.registry import Sizes
from onnxgraft.ops.traits import EVERY, Trait, declare

Result: TypeAlias = tuple[DType | None, Sizes | None]
# Gives the first results in order. Those that it leaves off the end are not known.
TypeRule: TypeAlias = Callable[[Node, Facts], list[Result]]

PRIVATE: dict[str, TypeRule] = {}
_UNKNOWN: Result = None, None

_QUANTIZED = """QuantizeLinear DequantizeLinear DynamicQuantizeMatMul MatMulIntegerToFloat MatMulNBits QAttention
    QLinearAdd QLinearMul QLinearSigmoid QLinearLeakyRelu QLinearSoftmax QLinearGlobalAveragePool
    DynamicQuantizeLSTM QGemm"""

declare(Trait.QUANTIZED, [f"com.microsoft.{name}" for name in _QUANTIZED.split()], EVERY)


def _types(*names: str, domain: str = "com.microsoft.") -> Callable[[TypeRule], TypeRule]:
    def register(rule: TypeRule) -> TypeRule:
        PRIVATE.update({domain + name: rule for name in names})
        return rule

    return register


def _operand(node: Node, index: int, *ranks: int) -> Value:
    value = node.input(index)
    if value is None or (ranks and value.rank not in ranks):
        raise Unknown(f"its input {index} is missing, or has another rank")
    return value


def _count(node: Node, name: str, default: int = 0) -> int:
    number = node.attributes.get(name, default)
    well_formed(isinstance(number, int) and number > 0, f"its {name} is no count")
    return int(number)


def _like(value: Value) -> Result:
    return value.dtype, value.shape


@_types("SimplifiedLayerNormalization", "LayerNormalization", domain="")
def early_normalization(node: Node, facts: Facts) -> list[Result]:
    return [(_operand(node, 1).dtype, _operand(node, 0).shape)]


@_types(*"Gelu BiasGelu FastGelu QuickGelu RotaryEmbedding QLinearSigmoid QLinearLeakyRelu QLinearSoftmax".split())
def like_first_input(node: Node, facts: Facts) -> list[Result]:
    return [_like(_operand(node, 0))]


@_types("SkipLayerNormalization", "SkipSimplifiedLayerNormalization")
def skip_normalization(node: Node, facts: Facts) -> list[Result]:
    return [_like(_operand(node, 0)), _UNKNOWN, _UNKNOWN, _like(_operand(node, 0))]


@_types("EmbedLayerNormalization")
def embed_normalization(node: Node, facts: Facts) -> list[Result]:
    ids, table = _operand(node, 0, 2), _operand(node, 2, 2)
    embedded = table.dtype, (*ids.dims, table.dims[1])
    return [embedded, (DType.INT32, ids.dims[:1]), embedded]


@_types("QuantizeLinear")
def quantize(node: Node, facts: Facts) -> list[Result]:
    return [(zero.dtype if (zero := node.input(2)) else DType.UINT8, _operand(node, 0).shape)]


@_types("DequantizeLinear")
def dequantize(node: Node, facts: Facts) -> list[Result]:
    return [(_operand(node, 1).dtype, _operand(node, 0).shape)]


@_types("QLinearAdd", "QLinearMul")
def quantized_arithmetic(node: Node, facts: Facts) -> list[Result]:
    return [(_operand(node, 0).dtype, broadcast_shapes(_operand(node, 0).dims, _operand(node, 3).dims))]


@_types("QLinearGlobalAveragePool")
def quantized_pool(node: Node, facts: Facts) -> list[Result]:
    x = _operand(node, 0, 3, 4, 5)
    kept = (0, x.rank - 1 if node["channels_last"] else 1)
    return [(x.dtype, tuple(size if axis in kept else 1 for axis, size in enumerate(x.dims)))]


def _product(a: Shape, b: Shape) -> Shape:
    well_formed(a and b, "it multiplies a scalar")
    return broadcast_shapes(a[:-2], b[:-2]) + a[-2:-1] + (b[-1:] if len(b) > 1 else ())


def _turned(node: Node, index: int) -> Shape:
    sizes, side = _operand(node, index).dims, "AB"[index]
    if node[f"transBatch{side}"]:
        sizes = sizes[1:-1] + sizes[:1] + sizes[-1:]
    return sizes[:-2] + sizes[-2:][::-1] if node[f"trans{side}"] else sizes


@_types("FusedMatMul", "TransposeMatMul", "FusedGemm")
def fused_product(node: Node, facts: Facts) -> list[Result]:
    return [(_operand(node, 0).dtype, _product(_turned(node, 0), _turned(node, 1)))]


@_types("DynamicQuantizeMatMul", "MatMulIntegerToFloat")
def integer_product(node: Node, facts: Facts) -> list[Result]:
    return [(_operand(node, 2).dtype, _product(_operand(node, 0).dims, _operand(node, 1).dims))]


@_types("MatMulNBits")
def block_product(node: Node, facts: Facts) -> list[Result]:
    x = _operand(node, 0)
    return [(x.dtype, x.shape and (*x.dims[:-1], _count(node, "N")))]


@_types("GatherBlockQuantized")
def block_lookup(node: Node, facts: Facts) -> list[Result]:
    table, indices, scales = _operand(node, 0, 2), _operand(node, 1), _operand(node, 2)
    if node["gather_axis"] or node["quantize_axis"] not in (None, 1, -1) or table.dtype is None:
        return [(scales.dtype, None)]
    packed = 8 // _count(node, "bits", 4) if table.dtype == DType.UINT8 else 1
    return [(scales.dtype, (*indices.dims, table.dims[1] * packed))]


@_types("FusedConv")
def fused_conv(node: Node, facts: Facts) -> list[Result]:
    x, graph = _operand(node, 0), node.graph
    assert graph
    attributes = {name: value for name, value in node.attributes.items() if not name.startswith("activation")}
    conv = graph.add(Node("Conv", [x, _operand(node, 1)], attributes))
    try:
        return [(x.dtype, None if conv.is_opaque else conv_shape(conv, facts))]
    finally:
        graph.unlink(conv)


@_types("Attention", "QAttention")
def attention(node: Node, facts: Facts) -> list[Result]:
    x, weights = _operand(node, 0, 3), _operand(node, 1, 2)
    sizes, dtype = node["qkv_hidden_sizes"], x.dtype if node.op_type == "Attention" else _operand(node, 2).dtype
    width: Dim = (
        sizes[2] if isinstance(sizes, tuple) and len(sizes) == 3 and isinstance(sizes[2], int) else weights.dims[1] // 3
    )
    return [(dtype, (*x.dims[:2], width)), (dtype, (2, x.dims[0], _count(node, "num_heads"), None, None))]


@_types("MultiHeadAttention")
def multi_head_attention(node: Node, facts: Facts) -> list[Result]:
    queries, values, heads = _operand(node, 0, 3), _operand(node, 2, 3, 4), _count(node, "num_heads")
    width = values.dims[2] if values.rank == 3 else values.dims[3] * heads
    caches = [(queries.dtype, (queries.dims[0], heads, None, size // heads)) for size in (queries.dims[2], width)]
    return [(queries.dtype, (*queries.dims[:2], width)), *caches]


@_types("GroupQueryAttention")
def group_query_attention(node: Node, facts: Facts) -> list[Result]:
    queries, heads, groups = _operand(node, 0, 3), _count(node, "num_heads"), _count(node, "kv_num_heads")
    size = queries.dims[2] // (heads if node.input(1) else heads + 2 * groups)
    past = node.input(3)
    cache: Result = (
        (past or queries).dtype,
        (queries.dims[0], groups, None, past.dims[3] if past and len(past.shape or ()) == 4 else size),
    )
    return [(queries.dtype, (*queries.dims[:2], size * heads)), cache, cache]
