"""Optimising a model, and bringing its weights into the shapes in which forms can take them."""

from collections.abc import Sequence

import numpy as np

from onnxgraft.errors import GraftError
from onnxgraft.interface.tokens import TokenInputs
from onnxgraft.ir import DType, Node, Tensor, Unknown, Value
from onnxgraft.lowerings.products import einsum
from onnxgraft.model import Model
from onnxgraft.ops import Builder
from onnxgraft.ops.declarations import inferring, needed
from onnxgraft.ops.einsum import equation_of
from onnxgraft.ops.layout import fixed_shape
from onnxgraft.ops.registry import KERNELS
from onnxgraft.opsets.down import resize_all_axes
from onnxgraft.passes import edges
from onnxgraft.passes.optimizing import Options, optimized
from onnxgraft.precision.keeping import is_kept
from onnxgraft.precision.layers import LEAST_WEIGHTS
from onnxgraft.rewrite import RuleBuilder, rule
from onnxgraft.rewrite.inline import inline_functions
from onnxgraft.rewrite.rule import Replacement
from onnxgraft.targets import Target

_OPSET_OF_OUTPUT_TYPES, _OPSET_OF_ATTENTION = 21, 23


def prepared(source: Model, opset: int, target: Target, *, for_integers: bool, skip: Sequence[str]) -> Model:
    """With at least this opset, and with its nodes in order."""
    rules = [cut_weights_apart, store_marked_weights]
    if for_integers:
        rules += [project_by_matmul, drop_leading_ones, fold_factors]
    raised = opset if opset > source.opsets.get("", 0) else None
    rules += [make_pairs_unsigned] * (raised is not None and raised >= _OPSET_OF_OUTPUT_TYPES)
    model = optimized(source.copy, Options(opset=raised, rules=rules, skip=skip, keeps=is_kept))
    if for_integers and any(node.op == "Conv" for node in model.walk()):
        respell_for_codes(model, target)
    return model.copy()


def streamlined(source: Model, tokens: TokenInputs) -> Model:
    """For generating. With its sizes trusted, they and the masks are computed once, and attention is fused."""
    opset = max(source.opsets.get("", 0), _OPSET_OF_ATTENTION)
    trusted = frozenset(value.name for value in (tokens.ids, *tokens.positions, *tokens.caches))
    options = Options(opset, trust_dim_names=trusted, enable=["attention"], keeps=is_kept)
    try:
        model = optimized(source.copy, options)
    except GraftError:  # it cannot be brought to that opset
        model = optimized(source.copy, options._replace(opset=None))
    op, inputs = Builder(model.graph), {value.name: value for value in model.graph.inputs}
    # One row of positions may still serve a whole batch.
    for positions in (
        inputs[x.name] for x in tokens.positions if len(x.shape or ()) == len(tokens.ids.shape or ()) == 2
    ):
        positions.replace_with(op.Expand(positions, op.Shape(inputs[tokens.ids.name])))
    return model


def respell_for_codes(model: Model, target: Target) -> None:
    """Without the attribute that upsets the runtime. Where that cannot be done, no convolution is calibrated."""
    if not (nodes := [node for node in model.graph.walk() if not node.is_opaque and target.upsets_codes(node)]):
        return
    with inferring(model.graph, model.functions, needed) as inference:
        inference.run(model.graph)
        for node in nodes:
            if node.op == "AveragePool" and set(node["dilations"]) == {1}:
                del node["dilations"]
            elif node.op == "Resize" and node.graph and node["keep_aspect_ratio_policy"] == "stretch":
                axes = node["axes"]
                try:
                    resize_all_axes(Builder(node.graph, inference), node)
                except Unknown:
                    node["axes"] = axes


def _is_large(value: Value) -> bool:
    return value.const is not None and value.const.dtype.is_float and value.const.size >= LEAST_WEIGHTS


@rule("Einsum")
def project_by_matmul(op: RuleBuilder, node: Node) -> Replacement:
    """An Einsum with weights, as Keras and JAX write a projection to heads, is a product with a matrix."""
    if node.is_opaque or sum(map(_is_large, node.inputs)) != 1 or len(node.inputs) != 2:
        return None
    (first, second), result = equation_of(node)
    if set(first) & set(second) & set(result):
        return None
    if _is_large(node.inputs[1]):
        return einsum.rewrite(op, node)
    terms, arrow, wanted = node["equation"].partition("->")
    return op.Einsum(*node.inputs[::-1], equation=",".join(terms.split(",")[::-1]) + arrow + wanted)


@rule("MatMul")
def drop_leading_ones(op: RuleBuilder, node: Node) -> Value | None:
    """Weights `[1, K, N]` are a matrix."""
    if node.is_opaque or not _is_large(weights := node.inputs[1]) or set(weights.dims[:-2]) != {1}:
        return None
    x = node.inputs[0]
    result = op.MatMul(x, op.Reshape(weights, fixed_shape(weights)[-2:]))
    added = weights.rank - max(x.rank, 2)
    return op.Unsqueeze(result, axes=list(range(added))) if added > 0 else result


@rule("Gemm")
def fold_factors(op: RuleBuilder, node: Node) -> Value | None:
    """`alpha` and `beta` go into the weights and the bias."""
    bias = node.input(2)
    if node.is_opaque or (node["alpha"], node["beta"]) == (1, 1) or node.output.dtype != DType.FLOAT:
        return None
    if not (_is_large(weights := node.inputs[1]) and weights.has_one_reader):
        return None
    scaled = [op.constant(x.numpy() * np.float32(node[name])) for x, name in ((weights, "alpha"), (bias, "beta")) if x]
    return op.like(node, node.inputs[0], *scaled, alpha=None, beta=None).output


@rule("DequantizeLinear")
def make_pairs_unsigned(op: RuleBuilder, node: Node) -> Value | None:
    """From opset 21, ONNX Runtime cannot load a signed pair that it moves past a Reshape. Unsigned ones are equal."""
    codes, zeros = node.inputs[0], node.input(2)
    if codes.op != "QuantizeLinear" or codes.dtype != DType.INT8 or codes.operands[0].const or not zeros:
        return None
    if not (own := codes.node.input(2)):
        return None
    first, second = (op.constant(x.numpy().astype(np.int16) + 128, DType.UINT8) for x in (own, zeros))
    return op.like(node, op.like(codes.node, *codes.operands[:2], first).output, node.inputs[1], second).output


@rule("Gather", "Slice")
def cut_weights_apart(op: RuleBuilder, node: Node) -> Replacement:
    """Weights that are only ever cut from a stack at fixed places are stored each on their own."""
    if node.is_opaque or not _is_large(stack := node.inputs[0]) or stack.is_output:
        return None
    cuts = stack.readers
    if not all(cut.op == node.op and cut.graph is node.graph and all(x.const for x in cut.inputs) for cut in cuts):
        return None
    whole = stack.numpy()
    parts = {cut.output: KERNELS[cut.op](cut, whole, *(x.numpy() for x in cut.inputs[1:])) for cut in cuts}
    is_disjoint = sum(part.size for part in parts.values()) <= whole.size
    return {old: op.constant(part) for old, part in parts.items()} if is_disjoint else None


@rule("QuantizeLinear")
def store_marked_weights(op: RuleBuilder, node: Node) -> Value | None:
    """Weights that training has marked as quantised are stored as the codes that they become."""
    if node.is_opaque or not _is_large(weights := node.inputs[0]) or not weights.has_one_reader:
        return None
    dtype, scale = node.output.dtype, node.inputs[1].numpy()
    if (
        dtype not in (DType.INT8, DType.UINT8)
        or node["block_size"]
        or {weights.dtype, node.inputs[1].dtype} != {DType.FLOAT}
    ):
        raise Unknown("runtimes may round these otherwise")
    assert dtype
    shape = [-1 if axis == (node["axis"] or 0) % weights.rank else 1 for axis in range(weights.rank)]
    zero = given.numpy().reshape(shape) if (given := node.input(2)) else 0
    levels, limits = np.rint(weights.numpy() / scale.reshape(shape)) + zero, np.iinfo(dtype.numpy)
    return op.constant(levels.clip(limits.min, limits.max), dtype) if np.isfinite(levels).all() else None


def widen(model: Model, narrow: DType) -> None:
    """A model in floats that its target does not compute in is taken as one in float32 with that interface."""
    if not any(tensor.dtype == narrow and tensor.size >= LEAST_WEIGHTS for tensor in model.tensors()):
        return
    inline_functions(model)
    edge = [v.name for v in (*model.graph.inputs, *model.graph.outputs) if v.dtype == narrow]
    for graph in model.graphs():
        for value in graph.values():
            if value.const and value.const.dtype == narrow:
                value.const = Tensor(value.numpy().astype(np.float32))
            elif value.dtype == narrow:
                value.dtype = DType.FLOAT
        for node in graph.nodes:
            for name, given in list(node.attributes.items()):
                if name in ("to", "dtype", "output_dtype") and given == narrow:
                    node[name] = int(DType.FLOAT)
                elif isinstance(given, Tensor) and given.dtype == narrow:
                    node[name] = given.numpy().astype(np.float32)
    for name in dict.fromkeys(edge):
        edges.retype(model.graph, name, narrow)
