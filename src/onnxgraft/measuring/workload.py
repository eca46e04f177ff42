"""The work that a node does, counted from its shapes."""

import math

from onnxgraft.ir import Node, Unknown
from onnxgraft.ir import dim as dims
from onnxgraft.ops.einsum import equation_of, sizes_by_label
from onnxgraft.ops.layout import fixed, fixed_shape

_PRIVATE_PRODUCTS = ("MatMulNBits", "MatMulIntegerToFloat", "DynamicQuantizeMatMul")
_MATRIX_PRODUCTS = ("MatMul", "MatMulInteger", "QLinearMatMul", *(f"com.microsoft.{op}" for op in _PRIVATE_PRODUCTS))


def multiply_adds(node: Node) -> int:
    """Of products, convolutions, recurrent layers and attention. It is 0 for other nodes, and where sizes are open."""
    try:
        return 0 if node.defect else _count(node)
    except Unknown:
        return 0


def _count(node: Node) -> int:
    def elements(index: int, first_axis: int = 0) -> int:
        return math.prod(fixed_shape(node.inputs[index])[first_axis:])

    def results() -> int:
        return math.prod(fixed_shape(node.output))

    match node.op:
        case op if op in _MATRIX_PRODUCTS:
            return results() * elements(0, -1)
        case "Gemm" | "com.microsoft.FusedGemm" | "com.microsoft.QGemm":
            return elements(0) * fixed_shape(node.output)[-1]
        case "Conv" | "ConvInteger" | "QLinearConv" | "com.microsoft.FusedConv":
            return results() * elements(3 if node.op == "QLinearConv" else 1, 1)
        case "ConvTranspose":
            return elements(0) * elements(1, 1)
        case "LSTM" | "GRU" | "RNN":
            return elements(0) // max(elements(0, -1), 1) * (elements(1) + elements(2))
        case "Attention":
            keys = (value for value in (node.inputs[1], node.input(4)) if value)  # the new ones, and the past
            return (elements(0) + results()) * sum(fixed(value.dims[-2:-1])[0] for value in keys)
        case "Einsum" if len(node.inputs) > 1:
            sizes = sizes_by_label(node, equation_of(node)).values()
            return math.prod(fixed(tuple(max(column, key=dims.low) for column in sizes)))
    return 0
