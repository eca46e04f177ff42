"""Scales, shifts and padding that a convolution can do itself."""

import numpy as np

from onnxgraft.ir import Array, Node, Value
from onnxgraft.ops.layout import fixed, fixed_shape, pad_widths
from onnxgraft.ops.runtime_support.kernels import can_convolve
from onnxgraft.rewrite import RuleBuilder, simplification
from onnxgraft.rules.affine import AFFINE, affine, along, merged_shift, rescaled, shift_after, stored_like

# A larger shift centres large inputs. Applied after the sum instead, it would cancel too many digits.
_LARGEST_SHIFT = 16


def _bias(conv: Node) -> Array:
    bias = conv.input(2)
    return bias.numpy().astype(np.float64) if bias else np.zeros(())


def _per_channel(scale: Array, conv: Node, *, leading: bool) -> Array:
    """Spreads a scale over weights `[a, b / groups, ...]`: along `a` if `leading`, else along `b`."""
    shape = fixed_shape(conv.inputs[1])
    spatial = (1,) * (len(shape) - 2)
    if scale.size == 1 or leading:
        return scale.reshape(-1, 1, *spatial)
    groups = conv["group"]
    return np.repeat(scale.reshape(groups, -1), shape[0] // groups, axis=0).reshape(*shape[:2], *spatial)


def _rebuilt(op: RuleBuilder, conv: Node, x: Value, weights: Value, bias: Array) -> Value:
    if not bias.any():
        return op.like(conv, x, weights).output
    shape = fixed_shape(weights)
    channels = shape[0] if conv.op == "Conv" else shape[1] * conv["group"]
    return op.like(conv, x, weights, op.constant(stored_like(np.broadcast_to(bias, [channels]), weights))).output


@simplification(*AFFINE, exact=False)
def fold_into_conv(op: RuleBuilder, node: Node) -> Value | None:
    """A batch norm, or a scale or shift per channel, after a convolution goes into its weights and bias."""
    if not any(value.op in ("Conv", "ConvTranspose") and value.has_one_reader for value in node.inputs):
        return None
    if (scaling := affine(node.output)) is None:
        return None
    conv = scaling.x.node
    x, weights = conv.inputs[:2]
    scale, bias = (
        along(scaling.scale, 1 - weights.rank),
        shift_after(_bias(conv), scaling, node.output, 1 - weights.rank),
    )
    if (scale != 1).any():
        weights = op.constant(rescaled(weights, _per_channel(scale, conv, leading=conv.op == "Conv")))
    return _rebuilt(op, conv, x, weights, bias)


def _is_padded(conv: Node) -> bool:
    return any(conv["pads"] or ()) or conv["auto_pad"] not in ("NOTSET", "VALID")


@simplification("Conv", exact=False)
def fold_before_conv(op: RuleBuilder, node: Node) -> Value | None:
    """A scale per channel before a convolution goes into its weights; without padding, a shift does too."""
    source, weights = node.inputs[:2]
    if not source.has_one_reader or weights.const is None or (scaling := affine(source)) is None:
        return None
    x, axis = scaling.x, 1 - weights.rank
    scale, shift, bias = along(scaling.scale, axis), along(scaling.shift, axis), _bias(node)
    if shift.any() and _is_padded(node):
        # The zeros of the padding are not shifted, so the shift stays. A scale before it can still go.
        if (scale != 1).any() or not x.has_one_reader or (inner := affine(x)) is None or inner.shift.any():
            return None
        scale = along(inner.scale, axis)
        x = op.Add(inner.x, stored_like(np.asarray(scaling.shift / inner.scale), x))
    elif shift.any():
        if np.abs(shift).max() > _LARGEST_SHIFT or weights.const.dtype.bits < 32:
            return None
        shifted = weights.numpy() * _per_channel(shift, node, leading=False)
        bias = merged_shift(shifted.reshape(len(shifted), -1).sum(axis=1), bias, node.output)
    return _rebuilt(op, node, x, op.constant(rescaled(weights, _per_channel(scale, node, leading=False))), bias)


@simplification("Conv")
def pad_into_conv(op: RuleBuilder, node: Node) -> Value | None:
    """Zeros added around the spatial axes are the convolution's own padding."""
    padded = node.inputs[0]
    if padded.op != "Pad" or padded.node["mode"] != "constant" or node["auto_pad"] not in ("NOTSET", "VALID"):
        return None
    widths = np.array([fixed(pair) for pair in pad_widths(padded.node)], np.int64)
    if any(padded.node.operand("constant_value") or ()) or widths[:2].any() or (widths < 0).any():
        return None
    if not can_convolve(padded.operands[0].dims[2:]):
        return None
    pads = widths[2:].T.reshape(-1) + (node["pads"] or 0)
    return op.like(node, padded.operands[0], *node.inputs[1:], pads=pads.tolist(), auto_pad=None).output
