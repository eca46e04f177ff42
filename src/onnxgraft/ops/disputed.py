"""Where onnx's reference kernels and ONNX Runtime give different results. Those nodes stay unfolded."""

import numpy as np

from onnxgraft.ir import Array, Node

# The reference has only the meaning that these operators got in this opset.
_TRUSTED_FROM = {"Resize": 13, "BatchNormalization": 14, "RoiAlign": 16, "GridSample": 20, "GroupNormalization": 21}
_NEVER = frozenset({"Upsample", "ImageDecoder", "MaxRoiPool", "StringNormalizer"})
_EXACT_ON_NAN = frozenset({"Cast", "CastLike", "IsInf", "GatherElements", "GatherND", "Trilu", "BitCast"})


def is_disputed(node: Node, inputs: list[Array]) -> bool:
    if node.op in _NEVER or node.domain or node.version < _TRUSTED_FROM.get(node.op, 0):
        return True
    return node.op not in _EXACT_ON_NAN and not all(np.isfinite(x).all() for x in inputs if x.dtype.kind == "f")
