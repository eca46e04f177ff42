"""Cutting a language model's table of tokens into parts.

Tokenizers put common tokens first. Their rows matter most, and as layers of their own they can get more bits.
"""

import itertools

import numpy as np

from onnxgraft.io.storage import Spill
from onnxgraft.ir import DType, Node, Tensor, Value
from onnxgraft.lowerings.indexing import from_the_front
from onnxgraft.measuring.values import typed
from onnxgraft.model import Model
from onnxgraft.ops import Builder
from onnxgraft.ops.traits import Kind
from onnxgraft.precision.layers import Layer, find_layers
from onnxgraft.precision.twin import Twin

# The cuts come after these shares of the tokens.
_CUTS, _LEAST_VOCABULARY, _MULTIPLE = (1 / 12, 1 / 3), 4096, 64


def with_vocabularies_cut(model: Model) -> Model:
    twin, spill = Twin(annotated := typed(model), model), Spill()
    size = (annotated.graph.outputs[0].shape or (0,))[-1]
    for layer in find_layers(annotated)[0] if isinstance(size, int) and size >= _LEAST_VOCABULARY else ():
        if layer.shape[0] == size and all(
            use.node.op in ("MatMul", "Gather") and use.kind is not Kind.OTHER for use in layer.uses
        ):
            _cut(twin, layer, spill)
    return twin.finished()


def _cut(twin: Twin, layer: Layer, spill: Spill) -> None:
    size, graph = layer.shape[0], layer.weights.graph
    assert graph
    ends = [0, *(int(size * share) // _MULTIPLE * _MULTIPLE for share in _CUTS), size]
    rows, parts = np.concatenate([slab.astype(layer.tensor.dtype.numpy) for slab in layer.slabs()]), {}
    for start, end in itertools.pairwise(ends):
        name = f"{layer.weights.name}[{start}:{end}]"
        parts[start, end] = twin.graphs[graph].add_constant(spill.store(Tensor(rows[start:end])), name)
    for use in layer.uses:
        op, node = twin.builder(use.node), twin.nodes[use.node]
        x, tables = node.inputs[use.product.data], dict(parts)
        if use.dtype != layer.tensor.dtype:
            tables = {span: op.Cast(table, to=int(use.dtype)) for span, table in parts.items()}
        if use.kind is Kind.LOOKUP:
            twin.replace(node, _looked_up(op, node, op.Cast(x, to=int(DType.INT64)), tables, size))
        else:
            products = [_named(op.MatMul(x, op.Transpose(table)), node, span) for span, table in tables.items()]
            twin.replace(node, op.Concat(*products, axis=-1))


def _named(result: Value, whole: Node, span: tuple[int, int]) -> Value:
    """The summary shows the name."""
    result.node.name = f"{whole.name or whole.output.name}[{span[0]}:{span[1]}]"
    return result


def _looked_up(op: Builder, node: Node, ids: Value, tables: dict[tuple[int, int], Value], size: int) -> Value:
    """A token beyond the last table still fails."""
    ids = from_the_front(op, ids, size)
    result = None
    for (start, end), table in tables.items():
        within = op.Max(op.Sub(ids, np.int64(start)), np.int64(0))
        rows = op.Gather(table, op.Min(within, np.int64(end - start - 1)) if end < size else within)
        rows = _named(rows, node, (start, end))
        result = op.Where(op.Unsqueeze(op.Less(ids, np.int64(start)), [-1]), result, rows) if result else rows
    assert result
    return result
