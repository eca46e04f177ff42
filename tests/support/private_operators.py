"""Small models with ONNX Runtime's private operators."""

import re

import numpy as np
import onnx

from tests.support.oracle import feed_for, noise
from tests.support.rule_cases import build

X, IDS = "float[N,3,8] x", "int32[N,3] ids"
PAST = "float[N,1,2,16] k, float[N,1,2,16] v, int32[N] last"
# Inputs for which noise would not do, by the size of the batch.
GIVEN = {
    "ids": lambda n: [[1, 1, 0], [1, 0, 0], [1, 1, 1]][:n],
    "last": lambda n: [2, 1, 2][:n],
    "ends": lambda n: [3, 1, 2][:n],
    "starts": lambda n: [3, 2, 3][:n] + [1, 0, 2][:n],
    "offsets": lambda n: [3, 2, 1][:n] + [0, 3, 6, 9][: n + 1] * 2,
    "dummy": lambda n: [[0], [1], [1]][:n],
}
BLOCKS = "bytes32_2_8, p[64]"
# Besides the literals of the rules' cases, `bytes2_3` is a uint8 constant of that shape, and `codes2_3` an int8
# one that is too small for any processor to saturate.
CASES = [
    *(f"({X}) => (float y) {{ y = {node} }}" for node in (
        "Gelu(x)",
        "FastGelu(x, w[8])",
        "BiasGelu(x, w[8])",
        "QuickGelu<alpha=1.5>(x)",
        "FusedMatMul<alpha=0.5, transB=1>(x, x)",
        "FusedMatMul<transA=1, transBatchA=1, transBatchB=1>(x, x)",
        'FusedConv<activation="LeakyRelu", activation_params=[0.2], pads=[1,1]>(x, w[4,3,3], w[4])',
        "SimplifiedLayerNormalization<epsilon=0.01>(x, w[8])",
        "SkipLayerNormalization<epsilon=0.01>(x, x, w[8], w[8], w[8])",
        "Attention<num_heads=2, unidirectional=1>(x, w[8,24], w[24])",
        "MultiHeadAttention<num_heads=2>(x, x, x, w[24])",
        "RotaryEmbedding<interleaved=1>(x, [1], w[6,2], w[6,2])",
    )),
    f"({X}) => (float y, float y3) {{ y, a, b, y3 = SkipSimplifiedLayerNormalization<epsilon=0.01>(x, x, w[8]) }}",
    f"({X}, {IDS}) => (float y) {{ y = Attention<num_heads=2>(x, w[8,24], w[24], ids) }}",
    f"({X}, float[2,N,2,5,4] p) => (float y, float y1) {{ y, y1 = Attention<num_heads=2>(x, w[8,24], w[24], , p) }}",
    f"""({X}, {IDS}, float[N,2,3,3] b) => (float y) {{ y = MultiHeadAttention<num_heads=2>(x, x, x, , ids, b) }}""",
    f"""({IDS}) => (float y, int32 y1) {{
        y, y1 = EmbedLayerNormalization<epsilon=0.01>(ids, ids, w[5,8], w[4,8], w[2,8], w[8], w[8], ids) }}""",
    f"""(float[N,1,32] q, float[N,1,16] x, {PAST}) => (float y, float y1, float y2) {{ t = Cast<to=6>(3)
        y, y1, y2 = GroupQueryAttention<num_heads=2, kv_num_heads=1, do_rotary=1>(
            q, x, x, k, v, last, t, w[4,8], w[4,8]) }}""",
    f"(float[N,32] x) => (float y) {{ y = MatMulNBits<K=32, N=32, bits=4, block_size=16>(x, {BLOCKS}) }}",
    f"(float[N,32] x) => (float y) {{ y = MatMulNBits<K=32, N=32, bits=4, block_size=16>(x, {BLOCKS}, bytes32) }}",
    f"({IDS}) => (float y) {{ y = GatherBlockQuantized<bits=4, block_size=16>(bytes4_16, ids, p[4,2]) }}",
    """(float[N,8] x) => (float y) { z = Cast<to=2>(3)
        q = com.microsoft.QuantizeLinear(x, 0.1, z)  y = com.microsoft.DequantizeLinear(q, 0.1, z) }""",
    "(float[N,8] x) => (float y) { y = DynamicQuantizeMatMul(x, codes8_4, 0.1) }",
    "(uint8[N,8] x) => (float y) { z = Cast<to=2>(3)  y = MatMulIntegerToFloat(x, bytes8_4, 0.1, p[4], z, z, w[4]) }",
    *(f"({X}, {mask}) => (float y) {{ y = {node} }}" for mask, node in (
        ("int32[N] ends", "MultiHeadAttention<num_heads=2>(x, x, x, , ends)"),
        ("int32[M] offsets", "MultiHeadAttention<num_heads=2>(x, x, x, , offsets)"),
        ("int32[M] starts", "Attention<num_heads=2>(x, w[8,24], w[24], starts)"),
        ("int32[N,1] dummy", "Attention<num_heads=2, mask_filter_value=-1e30>(x, w[8,24], w[24], dummy)"),
    )),
    # A cache that is borrowed, and one of fixed size beside a bias that hides the left padding.
    f"""(float[N,2,32] q, float[N,0,16] x, {PAST}) => (float y, float y1, float y2) {{ t = Cast<to=6>(2)
        one = Cast<to=6>(1)  l = Min(last, one)
        y, y1, y2 = GroupQueryAttention<num_heads=2, kv_num_heads=1, do_rotary=1>(
            q, x, x, k, v, l, t, w[4,8], w[4,8]) }}""",
    *(f"""(float[N,3,32] q, float[N,3,16] x, float[N,1,5,16] k, int32[N] last) => (float y, float y1, float y2) {{
        t = Cast<to=6>(3)  row = Reshape([{hidden},0.5,0], [1,1,1,3])  b = Expand(row, [1,2,3,3])
        y, y1, y2 = GroupQueryAttention<num_heads=2, kv_num_heads=1{more}>(q, x, x, k, k, last, t, , , , b) }}"""
      for hidden, more in (("-3.4028235e38", ""), ("-3.4028235e38", ", softcap=5.0"), ("-1e30", ""),
                           ("0.0", ", local_window_size=2, smooth_softmax=1"))),
    '(float[N,8] x) => (float y) { y = FusedGemm<activation="Relu", transB=1>(x, w[4,8], w[4]) }',
]  # fmt: skip
# These have no lowering.
ON_INTEGERS = [
    "(uint8[N,8] x) => (uint8 y) { z = Cast<to=2>(3)  y = QLinearAdd(x, 0.1, z, bytes2_1_8, 0.1, z, 0.2, z) }",
    """(uint8[N,2,3,4] x) => (uint8 y) { z = Cast<to=2>(3)
        y = QLinearGlobalAveragePool<channels_last=1>(x, 0.1, z, 0.1, z) }""",
]


def with_codes(text, opset):
    model = build(text, opset)
    for name in sorted(set(re.findall(r"(?:bytes|codes)[\d_]+", text))):
        data = np.abs(noise(name, list(map(int, name[5:].split("_"))), np.float32) * 1000).astype(int).astype(np.uint8)
        data = data if name.startswith("bytes") else data.view(np.int8) // 2
        model.graph.initializer.append(onnx.numpy_helper.from_array(data, name))
    return model


def private_model(text, opset=21):
    """The model and a feed. Operators that ONNX lacks get the private domain."""

    def with_domain(match):
        is_standard = (onnx.defs.has(match[1], 21) and match[1] != "Gelu") or match[1].startswith("Simplified")
        return match[0] if is_standard else f"= com.microsoft.{match[1]}"

    model = with_codes(re.sub(r"= (\w+)(?=[<(])", with_domain, text), opset)
    model.opset_import.add(domain="com.microsoft", version=1)
    return model, batch_for(model, 2)


def batch_for(model, size):
    """A feed of one to three items."""
    return {name: np.int32(GIVEN[name](size)) if name in GIVEN else x for name, x in feed_for(model, size).items()}
