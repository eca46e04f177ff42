"""Quantised weights. They keep their width, in the layout that runtimes fuse with a MatMul."""

from typing import NamedTuple

import numpy as np

from onnxgraft.ir import Array, DType, Node, Value
from onnxgraft.lowerings.integers import product_of_codes, quantized_by_range
from onnxgraft.lowerings.lowering import cast_like, dtype_of, lowering, require, require_opset
from onnxgraft.lowerings.microsoft import check_attributes, operands
from onnxgraft.ops.layout import RESHAPES, fixed_shape
from onnxgraft.rewrite import RuleBuilder

# By the bits of a weight, the opset that has its type in blocks.
_OPSETS = {2: 25, 4: 21, 8: 21}


@lowering("com.microsoft.QuantizeLinear", "com.microsoft.DequantizeLinear", since=10)
def linear_quantization(op: RuleBuilder, node: Node) -> Value:
    """The standard operators have since got the same types."""
    check_attributes(node, "axis")
    inputs = operands(node, 3, required=2)
    types, per_axis = {dtype_of(value) for value in inputs if value}, inputs[1].dims not in ((), (1,))
    unusual = types - {DType.FLOAT, DType.FLOAT16, DType.INT32, DType.INT8, DType.UINT8}
    require_opset(op, 21 if unusual else 19 if DType.FLOAT16 in types else 13 if per_axis else 10)
    return op.node(node.op_type, *inputs, axis=node["axis"] if per_axis else None).output


@lowering("com.microsoft.MatMulIntegerToFloat", "com.microsoft.DynamicQuantizeMatMul", since=11)
def scaled_integer_product(op: RuleBuilder, node: Node) -> Value:
    check_attributes(node, "")
    if node.op_type == "MatMulIntegerToFloat":
        a, b, a_scale, b_scale, a_zero, b_zero, bias = operands(node, 7, required=4)
    else:
        x, b, b_scale, b_zero, bias = operands(node, 5, required=3)
        a, a_scale, a_zero = quantized_by_range(op, x)
    require(dtype_of(b_scale) == DType.FLOAT and a_scale.dims in ((), (1,)), "its scales are for another processor")
    result = op.Mul(product_of_codes(op, a, b, a_zero, b_zero), op.Mul(a_scale, b_scale))
    return op.Add(result, bias) if bias else result


class _Blocks(NamedTuple):
    """A matrix with a scale, and perhaps a zero point, for each block of rows in each column."""

    weights: Value
    scales: Value
    zeros: Value | None


def _data(value: Value) -> Array:
    """Tied weights are read through a Reshape."""
    return _data(value.operands[0]).reshape(fixed_shape(value)) if value.op in RESHAPES else value.numpy()


def _unpacked(value: Value, rows: int, columns: int, bits: int) -> Array:
    """Each row starts on a byte, whose low bits come first."""
    data = _data(value)
    per_byte = 8 // bits if data.dtype == np.uint8 else 1
    require(rows and data.size % rows == 0 and data.size * per_byte >= rows * columns, f"{value.name!r} is too short")
    if per_byte > 1:
        data = np.stack([(data >> shift) % (1 << bits) for shift in range(0, 8, bits)], -1)
    return data.reshape(rows, -1)[:, :columns]


def _blocks(op: RuleBuilder, parts: list[Value], rows: int, columns: int, bits: int, size: int) -> _Blocks:
    """Transposes the weights, scales and zero points of a matrix whose blocks lie along its rows."""
    require(bits in _OPSETS and size > 0, f"ONNX has no blocks of {size} weights of {bits} bits")
    require_opset(op, _OPSETS[bits])
    (packed, scales, zeros), count = parts, -(-columns // size)
    weights, dtype = _unpacked(packed, rows, columns, bits), DType[f"UINT{bits}"]
    if packed.dtype != DType.UINT8:
        dtype = dtype_of(packed)
    elif not zeros:  # the middle of the range, which signed weights need not store
        weights, dtype = (weights - np.uint8(1 << bits - 1)).view(np.int8), DType[f"INT{bits}"]

    def per_block(value: Value) -> Value:
        return op.constant(_unpacked(value, rows, count, bits).T, dtype if value.dtype == packed.dtype else None)

    return _Blocks(op.constant(weights.T, dtype), per_block(scales), zeros and per_block(zeros))


@lowering("com.microsoft.MatMulNBits")
def matmul_n_bits(op: RuleBuilder, node: Node) -> Value:
    """`accuracy_level` only allows the runtime to round the other operand."""
    check_attributes(node, "K N accuracy_level bits block_size", weight_prepacked=0)
    x, *parts, order, bias = operands(node, 6, required=3)
    require(not order, "its blocks are reordered by g_idx")
    inner, size = node["K"] or 0, node["block_size"] or 0
    weights, scales, zeros = _blocks(op, parts, node["N"] or 0, inner, node.attributes.get("bits", 4), size)
    if zeros and dtype_of(zeros).is_float:
        shifts = op.Gather(op.Mul(zeros, scales), np.arange(inner) // size)
        matrix = op.Sub(op.DequantizeLinear(weights, scales, axis=0, block_size=size), shifts)
    else:
        matrix = op.DequantizeLinear(weights, scales, zeros, axis=0, block_size=size)
    return op.Add(op.MatMul(x, matrix), bias) if bias else op.MatMul(x, matrix)


@lowering("com.microsoft.GatherBlockQuantized")
def gather_block_quantized(op: RuleBuilder, node: Node) -> Value:
    """Only what is gathered is dequantised. The layout is that of a MatMul's weights, so tied ones stay tied."""
    check_attributes(node, "bits block_size quantize_axis", gather_axis=0)
    table, indices, *parts = operands(node, 4, required=3)
    require(table.rank == 2 and node["quantize_axis"] in (None, 1, -1), "its blocks do not lie along a matrix's rows")
    require(table.dtype in (DType.UINT8, DType.UINT4, DType.INT4), f"its weights are {table.dtype}")
    bits, size = node.attributes.get("bits", 4), node.attributes.get("block_size", 128)
    rows, stored = fixed_shape(table)
    columns = stored * dtype_of(table).bits // bits
    weights, scales, zeros = _blocks(op, [table, *parts], rows, columns, bits, size)
    valid = op.Clip(indices, -rows, rows - 1)

    def gathered(matrix: Value) -> Value:
        if dtype_of(matrix).bits < 8:  # which Gather does not take
            matrix = op.Cast(matrix, to=int(DType.INT8))
        picked = op.Transpose(op.Gather(matrix, valid, axis=1), perm=[*range(1, indices.rank + 1), 0])
        return cast_like(op, picked, scales)

    def spread(per_block: Value) -> Value:
        return op.Gather(gathered(per_block), np.arange(columns) // size, axis=-1)

    result = op.Mul(op.Sub(gathered(weights), spread(zeros)) if zeros else gathered(weights), spread(scales))
    return op.Where(op.Unsqueeze(op.Equal(valid, indices), axes=[-1]), result, 0)  # an index out of range gives zeros
