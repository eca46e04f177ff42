"""Arithmetic with constants."""

import numpy as np

from onnxgraft.ir import DType, Node, Value
from onnxgraft.ops.patterns import either_way, fits_in, scalar, uniform
from onnxgraft.rewrite import RuleBuilder, simplification
from onnxgraft.rules.affine import Affine, affine, stored_like

_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1, "Pow": 1, "And": True, "Or": False, "Xor": False}
# Operators that give the same for 0.0 and -0.0, and those that tell them apart.
_BLIND_TO_ZERO_SIGN = frozenset(
    "Abs Conv ConvTranspose Cos Equal Exp Gemm Greater GreaterOrEqual InstanceNormalization LayerNormalization "
    "Less LessOrEqual Log LogSoftmax MatMul Shape Sigmoid Softmax Softplus".split()
)
_SHOWING_ZERO_SIGN = frozenset({"Reciprocal", "BitCast"})
_SEARCH_LIMIT = 64
_ARITHMETIC = ("Add", "Sub", "Mul", "Div", "Neg")
# Larger constants are there to overflow or to round away digits, as in (x + 2**23) - 2**23.
_MODEST = 2.0**10


@simplification(*_NEUTRAL)
def drop_neutral_operand(op: RuleBuilder, node: Node) -> Value | None:
    """x + 0, x * 1 and their like are x, where the constant does not enlarge x."""
    a, b = node.inputs
    for x, constant in [(a, b)] if node.op in ("Sub", "Div", "Pow") else [(a, b), (b, a)]:
        if uniform(constant) == _NEUTRAL[node.op] and fits_in(constant, x):
            # -0.0 + 0.0 is 0.0
            if node.op in ("Add", "Sub") and not (x.dtype and x.dtype.is_integer) and _zero_sign_matters(node.output):
                return None
            return x
    return None


def _zero_sign_matters(value: Value) -> bool:
    seen, pending = {value}, [value]
    while pending:
        value = pending.pop()
        if len(seen) > _SEARCH_LIMIT or (value.is_output and value.graph and value.graph.owner):
            return True
        for reader in value.readers:
            if reader.is_opaque or reader.subgraphs:
                return True
            divides = reader.op == "Div" and reader.inputs[1] is value
            inverts = reader.op == "Pow" and not (scalar(reader.inputs[1]) or 0) > 0
            if divides or inverts or reader.op in _SHOWING_ZERO_SIGN:
                return True
            if reader.op not in _BLIND_TO_ZERO_SIGN:
                pending += set(reader.outputs) - seen
                seen.update(reader.outputs)
    return False


def _varying_operand(value: Value) -> Value | None:
    """The x of a negation, or of arithmetic between x and a constant."""
    if value.op not in _ARITHMETIC:
        return None
    a, b = value.operands[0], value.operands[-1]
    return a if b.const or value.op == "Neg" else b if a.const else None


def _is_modest(scaling: Affine) -> bool:
    size = np.abs(scaling.scale)
    return bool(((size <= _MODEST) & (size >= 1 / _MODEST)).all() and (np.abs(scaling.shift) <= _MODEST).all())


@simplification(*_ARITHMETIC, exact=False)
def combine_constants(op: RuleBuilder, node: Node) -> Value | None:
    """Two scales in a row are one, and so are two shifts; three of either kind are two."""
    inner = _varying_operand(node.output)
    if not (inner and inner.has_one_reader and _varying_operand(inner) and inner.dtype in (DType.FLOAT, DType.DOUBLE)):
        return None
    value, scale, shift, count, negates = node.output, np.ones(()), np.zeros(()), 0, False
    while count < 3 and (count == 0 or value.has_one_reader) and value.op in _ARITHMETIC:
        if (scaling := affine(value)) is None or not _is_modest(scaling):
            break
        value, scale, shift, count = scaling.x, scale * scaling.scale, shift + scale * scaling.shift, count + 1
        negates = negates or bool((scaling.scale <= 0).any())
    scales, shifts = bool((scale != 1).any()), bool(shift.any())
    if count < 2 or scales + shifts >= count:
        return None
    # -(1 - x) is -0.0 where x - 1 is 0.0
    if (negates or not shifts) and _zero_sign_matters(node.output):
        return None
    if scales:
        value = op.Mul(value, stored_like(np.asarray(scale), value))
    return op.Add(value, stored_like(np.asarray(shift), value)) if shifts else value


@simplification("Add", "Mul")
def combine_integer_constants(op: RuleBuilder, node: Node) -> Value | None:
    """On integers, sums and products can be regrouped exactly."""
    if not (node.output.dtype and node.output.dtype.is_integer) or node.output.contents is not None:
        return None
    for inner, outer_constant in either_way(node.output, node.op):
        for x, constant in either_way(inner, node.op):
            if constant.const and outer_constant.const and inner.has_one_reader and fits_in(outer_constant, constant):
                combine = np.add if node.op == "Add" else np.multiply
                return op.like(node, x, op.constant(combine(constant.numpy(), outer_constant.numpy()))).output
    return None


@simplification("Add", "Sub")
def absorb_negation(op: RuleBuilder, node: Node) -> Value | None:
    """a + -b is a - b, and a - -b is a + b."""
    match node:
        case Node("Add", [a, Value("Neg", [b])] | [Value("Neg", [b]), a]):
            return op.Sub(a, b)
        case Node("Sub", [a, Value("Neg", [b])]):
            return op.Add(a, b)
    return None


@simplification("Mul")
def mask_once(op: RuleBuilder, node: Node) -> Value | None:
    """Multiplying again by the same mask of zeros and ones changes nothing."""
    for masked, mask in either_way(node.output, "Mul"):
        if (
            mask.op == "Cast"
            and mask.operands[0].dtype == DType.BOOL
            and masked.op == "Mul"
            and mask in masked.operands
        ):
            return masked
    return None
