"""Cutting a language model's table of tokens into parts.

Tokenizers put common tokens first. Their rows matter most, and as layers of their own they can get more bits.
The rows of rare tokens have much in common. If that is kept in float, the codes are left for what tells them apart.
"""

import itertools
from typing import NamedTuple

import numpy as np

from onnxgraft.io.storage import Spill
from onnxgraft.ir import Array, DType, Node, Tensor, Value
from onnxgraft.measuring.values import typed
from onnxgraft.model import Model
from onnxgraft.ops import Builder
from onnxgraft.ops.traits import Kind
from onnxgraft.precision.layers import Layer, find_layers
from onnxgraft.precision.stored import cast
from onnxgraft.precision.twin import Twin

# The cuts come after these shares of the tokens.
_CUTS, _LEAST_VOCABULARY, _MULTIPLE = (1 / 12, 1 / 3), 4096, 64
# Adding the mean row again takes nodes, so it must hold this share of a part's energy. A row's rounding error grows
# with the row, so no row's energy may grow more than this many times. A row of zeros for padding thus forbids it.
_LEAST_IN_COMMON, _MOST_GROWTH = 0.3, 4


class _Part(NamedTuple):
    start: int
    end: int
    rows: Value
    # What was taken from each row, if anything.
    mean: Array | None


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
    whole, parts = np.concatenate([slab.astype(layer.tensor.dtype.numpy) for slab in layer.slabs()]), []
    for start, end in itertools.pairwise(ends):
        if (mean := _mean_of(rows := whole[start:end], layer)) is not None:
            rows -= mean
        name = f"{layer.weights.name}[{start}:{end}]"
        parts.append(_Part(start, end, twin.graphs[graph].add_constant(spill.store(Tensor(rows)), name), mean))
    for use in layer.uses:
        op, node = twin.builder(use.node), twin.nodes[use.node]
        x = node.inputs[use.product.data]
        tables = [part._replace(rows=cast(op, part.rows, layer.tensor.dtype, use.dtype)) for part in parts]
        if use.kind is Kind.LOOKUP:
            twin.replace(node, _looked_up(op, node, x, tables))
        else:
            twin.replace(node, op.Concat(*(_product(op, node, x, part) for part in tables), axis=-1))


def _mean_of(rows: Array, layer: Layer) -> Array | None:
    """None unless it pays and does no harm. Narrow floats would round the rows without it."""
    if {layer.tensor.dtype, *(use.dtype for use in layer.uses)} != {DType.FLOAT}:
        return None
    mean, energies = rows.mean(0, np.float64).astype(np.float32), np.einsum("ij,ij->i", rows, rows)
    is_harmless = (energies - 2 * (rows @ mean) + mean @ mean <= _MOST_GROWTH * energies).all()
    return mean if is_harmless and mean @ mean > _LEAST_IN_COMMON * energies.mean() else None


def _named(result: Value, whole: Node, part: _Part) -> Value:
    """The summary shows the name."""
    result.node.name = f"{whole.name or whole.output.name}[{part.start}:{part.end}]"
    return result


def _product(op: Builder, node: Node, x: Value, part: _Part) -> Value:
    product = _named(op.MatMul(x, op.Transpose(part.rows)), node, part)
    return product if part.mean is None else op.Add(product, op.ReduceSum(op.Mul(x, part.mean), axes=[-1]))


def _looked_up(op: Builder, node: Node, ids: Value, parts: list[_Part]) -> Value:
    """Looking the tokens themselves up counts negative ones from the end, and fails for any that the table lacks."""
    size = parts[-1].end
    ids = op.Gather(op.Range(np.int64(0), np.int64(size), np.int64(1)), ids)
    result = None
    for part in parts:
        start, end, table, mean = part
        within = op.Max(op.Sub(ids, np.int64(start)), np.int64(0)) if start else ids
        rows = _named(op.Gather(table, op.Min(within, np.int64(end - start - 1)) if end < size else within), node, part)
        rows = rows if mean is None else op.Add(rows, mean)
        result = op.Where(op.Unsqueeze(op.Less(ids, np.int64(start)), [-1]), result, rows) if result else rows
    assert result
    return result
