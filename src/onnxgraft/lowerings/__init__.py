"""Spelling operators out in simpler ones, one file per family.

An operator that has no lowering here is replaced by the function that defines it in ONNX, if there is one.
"""

from onnxgraft.lowerings import elementwise, indexing, integers, normalization, products, rotary, sampling, series
from onnxgraft.lowerings.microsoft import attention, fused, quantized
from onnxgraft.rewrite import Rule

_STANDARD = (elementwise, indexing, integers, normalization, products, rotary, sampling, series)
_FAMILIES = (*_STANDARD, attention, fused, quantized)

LOWERINGS = {
    op: item for family in _FAMILIES for item in vars(family).values() if isinstance(item, Rule) for op in item.ops
}
