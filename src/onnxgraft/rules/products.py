"""Matrix products, and the scales and biases around them."""

import itertools

import numpy as np

from onnxgraft.io import views
from onnxgraft.ir import Array, DType, Node, Unknown, Value
from onnxgraft.ops import traits
from onnxgraft.ops.einsum import equation_of
from onnxgraft.ops.layout import is_nonempty, permutation
from onnxgraft.ops.patterns import either_way, fits_in
from onnxgraft.ops.traits import Trait
from onnxgraft.rewrite import RuleBuilder, simplification
from onnxgraft.rules.affine import AFFINE, affine, along, merged_shift, rescaled, shift_after, stored_like
from onnxgraft.rules.near_zero import zero_sign_matters
from onnxgraft.rules.reshapes import is_reshape, reshaped
from onnxgraft.rules.transposes import transposed
from onnxgraft.targets.cpu.fusions import is_dequantized

_FARTHEST = 8


@simplification("Add", exact=False)
def matmul_add_into_gemm(op: RuleBuilder, node: Node) -> Value | None:
    """A product of two matrices plus a bias that does not enlarge it is a Gemm."""
    for product, bias in either_way(node.output, "Add"):
        if product.op == "MatMul" and product.has_one_reader and product.dtype and product.dtype.is_float:
            a, b = product.operands
            if a.rank == b.rank == 2 and fits_in(bias, product) and not is_dequantized(b):
                return op.Gemm(a, b, bias)
    return None


@simplification("Gemm")
def transpose_into_gemm(op: RuleBuilder, node: Node) -> Value | None:
    """Gemm transposes its operands itself."""
    for index, flag in enumerate(("transA", "transB")):
        if (value := node.inputs[index]).op == "Transpose" and permutation(value.node) == (1, 0):
            if index and is_dequantized(value):
                return None
            inputs = [*node.inputs[:index], value.operands[0], *node.inputs[index + 1 :]]
            return op.like(node, *inputs, **{flag: int(not node[flag])}).output
    return None


@simplification("Reshape", exact=False)
def gemm_between_reshapes(op: RuleBuilder, node: Node) -> Value | None:
    """MatMul takes leading axes as they are, so they need not be merged before and restored after."""
    product = node.inputs[0]
    if (
        product.op not in ("Gemm", "MatMul")
        or not product.has_one_reader
        or node.output.rank < 3
        or not is_reshape(rows := product.operands[0])
    ):
        return None
    gemm, weights, bias = product.node, product.operands[1], product.node.input(2)
    *leading, columns = node.output.dims
    if rows.rank != 2 or weights.rank != 2 or columns != product.dims[-1] or not is_nonempty((columns,)):
        return None
    if gemm.op == "Gemm" and (gemm["transA"] or (gemm["alpha"], gemm["beta"]) != (1, 1)):
        return None
    if (bias and bias.shape not in ((), (1,), (columns,))) or (gemm.op == "Gemm" and is_dequantized(weights)):
        return None
    x = reshaped(op, rows.operands[0], (*leading, rows.dims[-1]))
    if x is not rows.operands[0] and node.inputs[1].const:
        return None
    if gemm["transB"] and weights.const is None:
        return None
    result = op.MatMul(x, op.constant(views.transposed(weights.const)) if weights.const and gemm["transB"] else weights)
    return op.Add(result, bias) if bias else result


@simplification(*AFFINE, exact=False)
def fold_into_gemm(op: RuleBuilder, node: Node) -> Value | None:
    """A batch norm, or a scale or shift per column, after a Gemm goes into its weights and bias."""
    if not any(value.op == "Gemm" and value.has_one_reader for value in node.inputs) or not (
        scaling := affine(node.output)
    ):
        return None
    gemm = scaling.x.node
    (a, weights), old = gemm.inputs[:2], gemm.input(2)
    scale = along(scaling.scale, -1)
    bias = shift_after(old.numpy().astype(np.float64) * gemm["beta"] if old else np.zeros(()), scaling, node.output, -1)
    if (scale != 1).any():
        weights = op.constant(rescaled(weights, scale[:, None] if gemm["transB"] else scale))
    return op.like(gemm, a, weights, op.constant(stored_like(bias, a)), beta=None).output


@simplification("Mul", "Div", "Sub", "Neg", "BatchNormalization", exact=False)
def fold_scale_upstream(op: RuleBuilder, node: Node) -> Value | None:
    """A scale moves up through linear operators into the constant weights that it meets."""
    if not any(
        value.has_one_reader and (value.op in ("MatMul", "Add", "Gemm") or _picks(value)) for value in node.inputs
    ):
        return None
    scaling = affine(node.output)
    if scaling is None or (scaling.scale == 1).all() or (scaling.shift.any() and node.op != "BatchNormalization"):
        return None
    scaled = _scaled(op, scaling.x, along(scaling.scale, -1), _FARTHEST)
    shift = shift_after(np.zeros(()), scaling, node.output, -1)
    return op.Add(scaled, stored_like(shift, scaled)) if shift.any() else scaled


def _picks(value: Value) -> bool:
    """Then f(c * x) = c * f(x) in its producer's first operand."""
    return traits.has(value.producer, Trait.PICKED) and len(value.node.outputs) == 1


def _scaled_bias(op: RuleBuilder, bias: Array, scale: Array, result: Value) -> Value:
    return op.constant(stored_like(merged_shift(bias * scale, np.zeros(()), result), result))


def _scaled(op: RuleBuilder, value: Value, scale: Array, reach: int) -> Value:
    """`value` times a number, or times a vector along its last axis, at no extra node."""
    if not value.has_one_reader or not reach:
        raise Unknown("the value is needed as it is")
    scale = scale.reshape(()) if scale.size == 1 else scale
    if value.const:
        return op.constant(rescaled(value, scale))
    node = value.node
    if node.is_hidden:
        raise Unknown(f"{node} is malformed")
    match node:
        case Node("MatMul", [a, b]) if b.const and b.rank > 1 and b.has_one_reader:
            return op.like(node, a, op.constant(rescaled(b, scale))).output
        case Node("Add") if scaling := affine(value):
            x = _scaled(op, scaling.x, scale, reach - 1)
            return op.like(node, x, _scaled_bias(op, scaling.shift, scale, value)).output
    if scale.ndim:
        raise Unknown("only a single number passes through other operators")
    match node:
        case Node("MatMul", [a, b]):
            return op.like(node, _scaled(op, a, scale, reach - 1), b).output
        case Node("Conv" | "Gemm", [x, weights, *bias]) if all(value.const for value in (weights, *bias)):
            biases = [_scaled_bias(op, shift.numpy().astype(np.float64), scale, value) for shift in bias]
            return op.like(node, x, op.constant(rescaled(weights, scale)), *biases).output
        case Node(_, [x, *rest]) if _picks(value):
            return op.like(node, _scaled(op, x, scale, reach - 1), *rest).output
    raise Unknown(f"{node} is not linear")


@simplification("MatMul", "Gemm", exact=False)
def fold_scale_downstream(op: RuleBuilder, node: Node) -> Value | None:
    """A number that scales the input of a product with constant weights goes into the weights."""
    source, weights, *bias = node.inputs
    if weights.const is None or not source.has_one_reader or (scaling := affine(source)) is None:
        return None
    if scaling.scale.size != 1 or scaling.shift.any():
        return None
    return op.like(node, scaling.x, op.constant(rescaled(weights, scaling.scale.reshape(()))), *bias).output


@simplification("Einsum", since=12, exact=False)
def einsum_into_matmul(op: RuleBuilder, node: Node) -> Value | None:
    """An Einsum that only orders axes is a Transpose, and one that multiplies matrices is a MatMul."""
    (first, *others), result = equation = equation_of(node)
    if any(len(set(labels)) < len(labels) for labels in equation.operands):
        return None
    if not others:
        return transposed(op, node.inputs[0], list(map(first.index, result))) if set(first) == set(result) else None
    for (a, left), (b, right) in (
        itertools.permutations(zip(node.inputs, equation.operands, strict=True)) if len(others) == 1 else ()
    ):
        is_turned = bool(b.const) and len(right) == 2 and right[-1:] == left[-1:]
        *stack, inner, column = right[::-1] if is_turned else right if len(right) > 1 else [None, None]
        fits = left[-1:] == [inner] and result == [*left[:-1], column] and column not in left
        # Einsum also broadcasts the axis that it sums over.
        if (
            fits
            and stack == left[max(len(left) - len(right), 0) : -2]
            and a.dims[-1] == b.dims[-1 if is_turned else -2]
        ):
            return op.MatMul(a, op.constant(views.transposed(b.const)) if b.const and is_turned else b)
    return None


@simplification("MatMul", since=12)
def one_hot_into_gather(op: RuleBuilder, node: Node) -> Value | None:
    """A one-hot row times a table is a row of the table. An index outside it gives a row of zeros."""
    hot, table = node.inputs
    if hot.op != "Cast" or table.const is None or table.rank != 2 or views.is_large(table.const):
        return None
    for column, classes in either_way(hot.operands[0], "Equal"):
        if classes.const and column.dims[-1:] == (1,) and classes.rank <= column.rank and is_reshape(column):
            count, indices = table.const.shape[0], column.operands[0]
            counts = classes.dims[-1:] == (count,) and np.array_equal(classes.numpy().ravel(), np.arange(count))
            is_index = indices.dtype in (DType.INT32, DType.INT64) and indices.dims == column.dims[:-1]
            if counts and is_index and np.isfinite(rows := table.numpy()).all() and not zero_sign_matters(node.output):
                return op.Gather(np.pad(rows, ((0, 1), (0, 0))), op.Clip(indices, -1, count))
    return None
