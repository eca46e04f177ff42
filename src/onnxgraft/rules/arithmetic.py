"""Arithmetic with constants."""

import numpy as np

from onnxgraft.ir import DType, Node, Value
from onnxgraft.ops.patterns import either_way, fits_in, uniform
from onnxgraft.rewrite import RuleBuilder, simplification
from onnxgraft.rules.affine import Affine, affine, loses_digits, merged_shift, stored_like
from onnxgraft.rules.near_zero import nears_pole, zero_sign_matters
from onnxgraft.targets.cpu.fusions import ends_fused_pattern

_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1, "Pow": 1, "And": True, "Or": False, "Xor": False}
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
            if node.op in ("Add", "Sub") and not (x.dtype and x.dtype.is_integer) and zero_sign_matters(node.output):
                return None
            return None if ends_fused_pattern(node.output) else x
    return None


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
    value, scale, count, negates = node.output, np.ones(()), 0, False
    # What each shift comes to in the result, the last one first.
    parts = [np.zeros(())]
    while count < 3 and (count == 0 or value.has_one_reader) and value.op in _ARITHMETIC:
        if (scaling := affine(value)) is None or not _is_modest(scaling):
            break
        parts.append(scale * scaling.shift)
        value, scale, count = scaling.x, scale * scaling.scale, count + 1
        negates = negates or bool((scaling.scale <= 0).any())
    shift = np.zeros(())
    for part in parts:
        if loses_digits(part, shift, value):
            return None
        shift = merged_shift(part, shift, node.output)
    scales, shifts = bool((scale != 1).any()), bool(shift.any())
    if count < 2 or scales + shifts >= count:
        return None
    # -(1 - x) is -0.0 where x - 1 is 0.0
    if (negates or not shifts) and zero_sign_matters(node.output):
        return None
    # (x + 3) / 7 is 0 at -3, where x / 7 + 3 / 7 may be just below.
    if any(part.any() for part in parts[2:]) and nears_pole(node.output):
        return None
    if scales:
        value = op.Mul(value, stored_like(np.asarray(scale), value))
    return op.Add(value, stored_like(shift, value)) if shifts else value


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


@simplification("Mul", exact=False)
def divide_by_root(op: RuleBuilder, node: Node) -> Value | None:
    """x * (1 / sqrt(v)) is x / sqrt(v), which is how runtimes know a normalisation."""
    for x, factor in either_way(node.output, "Mul"):
        match factor:
            case Value("Reciprocal", [Value("Sqrt") as root]):
                return op.Div(x, root)
            case Value("Div", [one, Value("Sqrt") as root]) if uniform(one) == 1 and fits_in(one, root):
                return op.Div(x, root)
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
