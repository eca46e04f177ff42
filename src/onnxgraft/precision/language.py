"""The ways to make a language model small: in its file, and once it is loaded."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from onnxgraft.io.storage import Spill
from onnxgraft.ir import Array, DType, Tensor, Value
from onnxgraft.measuring.values import typed
from onnxgraft.model import Model
from onnxgraft.ops import Builder
from onnxgraft.ops.traits import Kind
from onnxgraft.precision.fit import Fit
from onnxgraft.precision.forms import FORMS
from onnxgraft.precision.forms.blocks import Blocks
from onnxgraft.precision.forms.form import Form
from onnxgraft.precision.forms.weights import BLOCK, Int8Weights
from onnxgraft.precision.integers import IntegerNarrowing
from onnxgraft.precision.layers import Layer, Use, find_layers
from onnxgraft.precision.scheme import Scheme
from onnxgraft.precision.search import Probe, Rung
from onnxgraft.precision.twin import Twin
from onnxgraft.targets import Target

_SHELVED_ROWS, _WORTH_OF_TIME = 8192, 0.05
# A vocabulary is cut after these shares of its tokens.
_CUTS, _LEAST_VOCABULARY, _MULTIPLE = (1 / 12, 1 / 3), 4096, 64


class LanguageNarrowing(IntegerNarrowing):
    """Each layer is probed on its own: they differ by far more than their neighbours tell."""

    is_cheap_to_probe, effort, _generates = False, math.inf, True

    def _aim(self, to: str) -> tuple[Scheme, int, float]:
        return Scheme(4, (1, BLOCK), has_zero_point=True), _SHELVED_ROWS, _WORTH_OF_TIME

    def _form_names(self, to: str, target: Target) -> Sequence[str]:
        return target.compact_forms[to]

    def _rungs(self, fit: Fit, forms: Iterable[Form]) -> Iterator[Rung]:
        suited = [form for form in forms if not form.declines(fit)]
        return super()._rungs(fit, suited or [FORMS[Int8Weights.name]])

    def probe(self) -> Probe:
        """The float model, with an input for each layer that is added to its weights. One row of zeros adds nothing."""
        twin, forms = Twin(self._typed, self._base), self._forms((0,) * len(self._fits))
        probed = {fit: form for fit, form in forms.items() if isinstance(form, Blocks)}
        idle: dict[str, Array] = {}
        for number, fit in enumerate(self._fits):
            for kind in dict.fromkeys(use.kind for use in fit.layer.uses) if fit in probed else ():
                twin.model.graph.inputs += (errors := Value(_name(number, kind), DType.FLOAT, (-1, -1)),)
                idle[errors.name] = np.zeros((1, fit.layer.shape[kind is Kind.LOOKUP]), np.float32)
                for use in (use for use in fit.layer.uses if use.kind is kind):
                    _add_errors(twin, use, errors)

        def inputs(units: Iterable[int]) -> dict[str, Array]:
            found = dict(idle)
            for number, fit in ((number, self._fits[number]) for number in units if self._fits[number] in probed):
                encoded = self._encoder.encoded(fit, probed[fit].scheme(fit), probed[fit].equalizer(fit))
                errors = encoded.matrix() - np.concatenate(list(fit.layer.slabs()))
                found |= {_name(number, x.kind): errors if x.kind is Kind.LOOKUP else errors.T for x in fit.layer.uses}
            return found

        return Probe(twin.finished(), inputs)


def _name(number: int, kind: Kind) -> str:
    return f"errors of layer {number} in a {kind.name}"


def _add_errors(twin: Twin, use: Use, errors: Value) -> None:
    op, node = twin.builder(use.node), twin.nodes[use.node]
    x, count = node.inputs[use.product.data], op.Shape(errors, end=1)
    if use.kind is Kind.LOOKUP:
        added = op.Gather(errors, op.Mod(op.Cast(x, to=int(DType.INT64)), op.Squeeze(count)))
    else:
        added = op.MatMul(op.Cast(op.Slice(x, [0], count, [-1]), to=int(DType.FLOAT)), errors)
    node.output.replace_with(op.Add(node.output, op.Cast(added, to=int(use.dtype))))


def with_vocabularies_cut(model: Model) -> Model:
    """Tokenizers put common tokens first. Their rows matter most, and as layers of their own they can get more bits."""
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
            twin.replace(node, _looked_up(op, op.Cast(x, to=int(DType.INT64)), tables, size))
        else:
            products = [op.MatMul(x, op.Transpose(table)) for table in tables.values()]
            twin.replace(node, op.Concat(*products, axis=-1))


def _looked_up(op: Builder, ids: Value, tables: dict[tuple[int, int], Value], size: int) -> Value:
    """A token beyond the last table still fails."""
    ids = op.Where(op.Less(ids, np.int64(0)), op.Add(ids, np.int64(size)), ids)
    result = None
    for (start, end), table in tables.items():
        within = op.Max(op.Sub(ids, np.int64(start)), np.int64(0))
        rows = op.Gather(table, op.Min(within, np.int64(end - start - 1)) if end < size else within)
        result = op.Where(op.Unsqueeze(op.Less(ids, np.int64(start)), [-1]), result, rows) if result else rows
    assert result
    return result
