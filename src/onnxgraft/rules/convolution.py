"""Scales, shifts and padding that a convolution can do itself."""

import math
from collections.abc import Container

import numpy as np

from onnxgraft.ir import Array, Node, Unknown, Value
from onnxgraft.ir import dim as dims
from onnxgraft.ops.layout import fixed, fixed_shape, pad_widths
from onnxgraft.ops.registry import single
from onnxgraft.rewrite import RuleBuilder, simplification
from onnxgraft.rules.affine import AFFINE, affine, along, merged_shift, rescaled, shift_after, stored_like
from onnxgraft.targets.cpu.kernels import can_convolve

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


def _with_padding(node: Node, fillings: Container[float]) -> tuple[Value, list[int]]:
    """The input before a Pad with one of these numbers, and the node's `pads` with that Pad's added."""
    padded = node.inputs[0]
    if padded.op != "Pad" or padded.node["mode"] != "constant" or node["auto_pad"] not in ("NOTSET", "VALID"):
        raise Unknown("it has no plain padding before it")
    widths = np.array([fixed(pair) for pair in pad_widths(padded.node)], np.int64)
    is_spatial = not widths[:2].any() and (widths >= 0).all() and can_convolve(padded.operands[0].dims[2:])
    if not is_spatial or single(padded.node, "constant_value", 0) not in fillings:
        raise Unknown("the operator would pad in another way")
    return padded.operands[0], (widths[2:].T.reshape(-1) + (node["pads"] or 0)).tolist()


@simplification("Conv")
def pad_into_conv(op: RuleBuilder, node: Node) -> Value | None:
    """Zeros added around the spatial axes are the convolution's own padding."""
    x, pads = _with_padding(node, [0])
    return op.like(node, x, *node.inputs[1:], pads=pads, auto_pad=None).output


@simplification("AveragePool", "MaxPool")
def pad_into_pool(op: RuleBuilder, node: Node) -> Value | None:
    """Zeros are an average pool's own padding, and what cannot be the largest is a max pool's."""
    if node.inputs[0].op != "Pad" or len(node.outputs) > 1 or node["ceil_mode"] or set(node["dilations"] or [1]) != {1}:
        return None
    averages, is_rectified = node.op == "AveragePool", node.inputs[0].operands[0].op == "Relu"
    x, pads = _with_padding(node, [0] if averages else [-math.inf, *[0] * is_rectified])
    # The runtime refuses padding that a window fits in, and its versions differ on data that no window fits in.
    kernel, counts_padding = node["kernel_shape"], node["count_include_pad"] or not any(node["pads"] or ())
    fits = (np.array(pads) < kernel * 2).all() and all(map(dims.at_most, kernel, x.dims[2:]))
    if not fits or (averages and not counts_padding):
        return None
    return op.like(node, x, pads=pads, auto_pad=None, count_include_pad=1 if averages else None).output
