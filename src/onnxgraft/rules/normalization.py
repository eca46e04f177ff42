"""Normalisations that exporters spell out."""

import numpy as np

from onnxgraft.ir import Node, Unknown, Value
from onnxgraft.ops.layout import fixed
from onnxgraft.ops.patterns import either_way
from onnxgraft.ops.spellings import Norm, keras_norm_of, norm_of, scaled_norm_of
from onnxgraft.rewrite import RuleBuilder, fusion, simplification
from onnxgraft.rules.affine import affine, along, rescaled, shift_after, stored_like
from onnxgraft.targets.cpu.fusions import may_be_layer_normalization
from onnxgraft.targets.cpu.kernels import FUSED_TYPES, can_normalize

_SINCE = {"LayerNormalization": 17, "RMSNormalization": 23}


def _spans(parameter: Value, x: Value, axis: int) -> bool:
    """A constant may have axes of size 1 in front."""
    space, shape = x.dims[axis:], parameter.shape
    if parameter.const and len(space) < parameter.rank <= x.rank:
        return shape == (1,) * (parameter.rank - len(space)) + space and can_normalize(space)
    return shape == space and can_normalize(space)


def _parameter(op: RuleBuilder, value: Value, x: Value, axis: int) -> Value:
    if not _spans(value, x, axis):
        raise Unknown("it is no scale or bias of the normalised axes")
    return value if value.dims == x.dims[axis:] else op.constant(value.numpy().reshape(fixed(x.dims[axis:])))


def _fused(op: RuleBuilder, norm: Norm, *parameters: Value) -> Value | None:
    if op.opset < _SINCE[norm.op]:
        return None
    operands = [_parameter(op, value, norm.x, norm.axis) for value in parameters]
    return op.node(norm.op, norm.x, *operands, axis=norm.axis, epsilon=norm.epsilon).output


@fusion("Mul", "Div", "Add", since=17)
def fuse_normalization(op: RuleBuilder, node: Node) -> Value | None:
    """A spelled-out LayerNormalization (from opset 17) or RMSNormalization (from opset 23) becomes one node."""
    if node.output.dtype not in FUSED_TYPES:
        return None
    if whole := keras_norm_of(node.output) or scaled_norm_of(node.output):
        return _fused(op, *whole)
    if (norm := norm_of(node.output)) is None or op.opset < _SINCE[norm.op]:
        return None
    for reader in node.output.readers:
        for normalized, scale in either_way(reader.output, "Mul"):
            if normalized.has_one_reader and scale.const and _spans(scale, norm.x, norm.axis):
                return None  # it is fused there, with its scale
    return _fused(op, norm, op.constant(np.ones(fixed(norm.x.dims[norm.axis :])), norm.x.dtype))


@fusion("Mul", "Div")
def fuse_instance_normalization(op: RuleBuilder, node: Node) -> Value | None:
    """Normalising each channel over a space of varying size is InstanceNormalization."""
    norm = norm_of(node.output) if node.output.dtype in FUSED_TYPES else None
    if norm is None or norm.op != "LayerNormalization" or norm.axis != 2 - norm.x.rank:
        return None
    if may_be_layer_normalization(norm.x.dims[2:]) or not can_normalize(norm.x.dims[2:]):
        return None
    ones, zeros = (op.constant(np.full(fixed(norm.x.dims[1:2]), number), norm.x.dtype) for number in (1, 0))
    return op.InstanceNormalization(norm.x, ones, zeros, epsilon=norm.epsilon)


@fusion("Add", "Mul", since=17)
def extend_normalization(op: RuleBuilder, node: Node) -> Value | None:
    """A normalisation takes over a bias that follows it, and a scale if it has none."""
    for normalized, operand in either_way(node.output, node.op):
        if normalized.op not in _SINCE or not normalized.has_one_reader or len(normalized.node.outputs) > 1:
            continue
        norm, (x, scale, *_) = normalized.node, normalized.operands
        if norm.input(2) or not _spans(operand, x, norm["axis"]):
            continue
        if node.op == "Add" and norm.op == "LayerNormalization" and scale.shape == x.dims[norm["axis"] :]:
            return op.like(norm, x, scale, _parameter(op, operand, x, norm["axis"])).output
        if node.op == "Mul" and scale.const and (scale.numpy() == 1).all():
            return op.like(norm, x, _parameter(op, operand, x, norm["axis"])).output
    return None


@simplification("Mul", "Div", "Add", "Sub", "Neg", exact=False)
def fold_into_batch_norm(op: RuleBuilder, node: Node) -> Value | None:
    """A scale or shift per channel after a batch norm goes into its own."""
    if not any(value.op == "BatchNormalization" and value.has_one_reader for value in node.inputs):
        return None
    if not (scaling := affine(node.output)) or not affine(scaling.x) or scaling.x.rank < 2:
        return None
    x, gamma, beta, *statistics = scaling.x.operands
    scale = rescaled(gamma, along(scaling.scale, 1 - x.rank))
    shift = stored_like(shift_after(beta.numpy().astype(np.float64), scaling, node.output, 1 - x.rank), beta)
    return op.like(scaling.x.node, x, op.constant(scale), op.constant(shift), *statistics).output
