"""Matrix products, and the scales and biases around them."""

import numpy as np

from onnxgraft.io import views
from onnxgraft.ir import Array, DType, Node, Unknown, Value
from onnxgraft.ops.layout import RESHAPES, is_nonempty, permutation
from onnxgraft.rewrite import RuleBuilder, rule
from onnxgraft.rules.activations import is_gate
from onnxgraft.rules.patterns import AFFINE, affine, along, either_way, fits_in, rescaled, stored_like
from onnxgraft.rules.reshapes import is_reshape, reshaped

_GEMM_TYPES = (DType.FLOAT, DType.DOUBLE, DType.FLOAT16)
# Operators with f(c * x) = c * f(x) in their first input.
_LINEAR = frozenset({*RESHAPES, "Transpose", "Slice", "Gather"})
_FARTHEST = 8


@rule("Add")
def matmul_add_into_gemm(op: RuleBuilder, node: Node) -> Value | None:
    """A product of two matrices plus a bias that does not enlarge it is a Gemm."""
    for product, bias in either_way(node.output, "Add"):
        if product.op == "MatMul" and product.has_one_reader and product.dtype in _GEMM_TYPES:
            a, b = product.operands
            # Runtimes fuse the dequantising of weights with MatMul only.
            if a.rank == b.rank == 2 and fits_in(bias, product) and b.op != "DequantizeLinear":
                return op.Gemm(a, b, bias)
    return None


@rule("Gemm")
def transpose_into_gemm(op: RuleBuilder, node: Node) -> Value | None:
    """Gemm transposes its operands itself."""
    for index, flag in enumerate(("transA", "transB")):
        if (value := node.inputs[index]).op == "Transpose" and permutation(value.node) == (1, 0):
            inputs = [*node.inputs[:index], value.operands[0], *node.inputs[index + 1 :]]
            return op.like(node, *inputs, **{flag: int(not node[flag])}).output
    return None


def _turned(op: RuleBuilder, weights: Value) -> Value:
    if weights.const and views.is_large(weights.const):
        return op.constant(views.transposed(weights.const))
    return op.constant(weights.numpy().T)


@rule("Reshape")
def gemm_between_reshapes(op: RuleBuilder, node: Node) -> Value | None:
    """MatMul takes leading axes as they are, so they need not be merged before and restored after."""
    product = node.inputs[0]
    if (
        product.op not in ("Gemm", "MatMul")
        or not product.has_one_reader
        or not is_reshape(rows := product.operands[0])
    ):
        return None
    gemm, weights, bias = product.node, product.operands[1], product.node.input(2)
    *leading, columns = node.output.dims
    if (
        len(leading) < 2
        or rows.rank != 2
        or weights.rank != 2
        or columns != product.dims[-1]
        or not is_nonempty((columns,))
    ):
        return None
    if gemm.op == "Gemm" and (gemm["transA"] or (gemm["alpha"], gemm["beta"]) != (1, 1)):
        return None
    if bias and bias.shape not in ((), (1,), (columns,)):
        return None
    x = reshaped(op, rows.operands[0], (*leading, rows.dims[-1]))
    if x is not rows.operands[0] and node.inputs[1].const:
        return None
    result = op.MatMul(x, _turned(op, weights) if gemm["transB"] else weights)
    return op.Add(result, bias) if bias else result


@rule(*AFFINE)
def fold_into_gemm(op: RuleBuilder, node: Node) -> Value | None:
    """A batch norm, or a scale or shift per column, after a Gemm goes into its weights and bias."""
    if not any(value.op == "Gemm" and value.has_one_reader for value in node.inputs) or not (
        step := affine(node.output)
    ):
        return None
    gemm = step.x.node
    (a, weights), old = gemm.inputs[:2], gemm.input(2)
    scale, shift = along(step.scale, -1), along(step.shift, -1)
    bias = (old.numpy().astype(np.float64) * gemm["beta"] if old else 0) * scale + shift
    if (scale != 1).any():
        weights = op.constant(rescaled(weights, scale[:, None] if gemm["transB"] else scale))
    return op.like(gemm, a, weights, op.constant(stored_like(bias, a)), beta=None).output


@rule(*AFFINE)
def fold_scale_upstream(op: RuleBuilder, node: Node) -> Value | None:
    """A scale moves up through linear operators into the constant weights that it meets."""
    if not any(value.op in _LINEAR or value.op in ("MatMul", "Add", "Gemm") for value in node.inputs):
        return None
    step = affine(node.output)
    if step is None or (step.scale == 1).all() or (step.shift.any() and node.op != "BatchNormalization"):
        return None
    scaled = _scaled(op, step.x, along(step.scale, -1), _FARTHEST)
    return op.Add(scaled, stored_like(step.shift, scaled)) if step.shift.any() else scaled


def _scaled(op: RuleBuilder, value: Value, scale: Array, reach: int) -> Value:
    """`value` times a number, or times a vector along its last axis, at no extra node."""
    if not value.has_one_reader or not reach:
        raise Unknown("the value is needed as it is")
    scale = scale.reshape(()) if scale.size == 1 else scale
    if value.const:
        return op.constant(rescaled(value, scale))
    node = value.node
    match node:
        case Node("MatMul", [a, b]) if b.const and b.rank > 1 and b.has_one_reader:
            return op.like(node, a, op.constant(rescaled(b, scale))).output
        case Node("Add") if step := affine(value):
            x = _scaled(op, step.x, scale, reach - 1)
            return op.like(node, x, op.constant(stored_like(np.asarray(step.shift * scale), value))).output
    if scale.ndim:
        raise Unknown("only a single number passes through other operators")
    match node:
        case Node("MatMul", [a, b]):
            return op.like(node, _scaled(op, a, scale, reach - 1), b).output
        case Node("Conv" | "Gemm", [x, *parameters]) if all(value.const for value in parameters):
            return op.like(node, x, *(op.constant(rescaled(value, scale)) for value in parameters)).output
        case Node(name, [x, *rest]) if name in _LINEAR:
            return op.like(node, _scaled(op, x, scale, reach - 1), *rest).output
    raise Unknown(f"{node} is not linear")


@rule("MatMul", "Gemm")
def fold_scale_downstream(op: RuleBuilder, node: Node) -> Value | None:
    """A number that scales the input of a product with constant weights goes into the weights."""
    source, weights, *bias = node.inputs
    if weights.const is None or not source.has_one_reader or (step := affine(source)) is None:
        return None
    if step.scale.size > 1 or step.shift.any() or is_gate(step.x):
        return None
    return op.like(node, step.x, op.constant(rescaled(weights, step.scale.reshape(()))), *bias).output
