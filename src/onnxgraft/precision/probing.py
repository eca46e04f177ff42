"""What rounding each layer of a language model does to its KL divergence.

Neighbours differ too much to be probed together, and a run with switches would take three times as long. So the float
model gets an input for each layer, which is added to its weights.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from onnxgraft.feeds.generation import Decoder
from onnxgraft.ir import Array, DType, Value
from onnxgraft.measuring.language import Distribution
from onnxgraft.ops.traits import Kind
from onnxgraft.precision.fit import Fit
from onnxgraft.precision.layers import Use
from onnxgraft.precision.search import with_progress
from onnxgraft.precision.twin import Twin
from onnxgraft.runtime.session import Session

# What harms one text may spare the next, so a layer is probed on a batch with the starts of several.
_PROBED_TOKENS, _TEXTS_AT_ONCE = 84, 6
# A text shows few of a table's rows. What the first layers do depends on its first token, to which all others attend.
_BATCHES_FOR_A_TABLE, _BATCHES_FOR_THE_FIRST, _SHARE_OF_THE_FIRST = 5, 3, 0.2
# One text counts as so many usual ones at most.
_MOST_FOR_A_TEXT = 8


class Prober:
    def __init__(self, twin: Twin, fits: Sequence[Fit], writer: Decoder, texts: Sequence[list[int]]) -> None:
        """It uses up the twin."""
        self._fits, self._writer = fits, writer
        self._names: dict[tuple[Fit, Kind], str] = {}
        # The errors that change nothing.
        self._idle: dict[str, Array] = {}
        for fit in fits:
            self._add_inputs(twin, fit)
        model = twin.finished()
        model.graph.outputs = model.graph.outputs[:1]
        self._session = Session(model, optimized=True, isolated=True)
        self._expected = [(ids, Distribution(self._logits(ids, {}))) for ids in _batches(writer, texts)]

    def _add_inputs(self, twin: Twin, fit: Fit) -> None:
        for kind in _kinds(fit):
            self._names[fit, kind] = name = f"errors of weights {len(self._names)}"
            self._idle[name] = np.zeros((1, fit.layer.shape[kind is Kind.LOOKUP]), np.float32)
            twin.model.graph.inputs += (errors := Value(name, DType.FLOAT, (-1, -1)),)
            for use in (use for use in fit.layer.uses if use.kind is kind):
                _add_errors(twin, use, errors)

    def harms(self, errors_of: Callable[[Fit], Array], say: Callable[[str], None]) -> dict[Fit, float]:
        """For each layer, the divergence if these errors are added to its matrix alone."""
        groups, harms = list(_probed_together(self._fits)), dict[Fit, float]()
        products = [group for group in groups if Kind.LOOKUP not in _kinds(group[0])]
        first = products[: math.ceil(_SHARE_OF_THE_FIRST * len(products))]
        for group in with_progress(groups, say):
            errors = {fit: errors_of(fit) for fit in group}
            if group in products:
                harm = bounded_mean(self._by_text(errors, _BATCHES_FOR_THE_FIRST if group in first else 1))
            else:
                harm = self._by_text(errors, _BATCHES_FOR_A_TABLE).mean()
            harms |= dict.fromkeys(group, harm / len(group))
        return harms

    def _by_text(self, errors: Mapping[Fit, Array], batches: int) -> Array:
        """On so many batches. If none of those reaches the layer, as with an expert, on all."""
        given = {
            self._names[fit, kind]: matrix if kind is Kind.LOOKUP else matrix.T
            for fit, matrix in errors.items()
            for kind in _kinds(fit)
        }
        each = (known.small_divergences(self._logits(ids, given)).mean(1) for ids, known in self._expected)
        found = np.concatenate(list(itertools.islice(each, batches)))
        return found if found.any() else np.concatenate([found, *each])

    def _logits(self, ids: Array, errors: dict[str, Array]) -> Array:
        return np.asarray(self._session.run(self._writer.batch(ids) | self._idle | errors)["logits"], np.float32)


def bounded_mean(harms: Array) -> float:
    """Any error may tip a rare text over, and no number of bits helps there. Some texts may not use a layer at all."""
    felt = harms[harms != 0]
    return float(np.minimum(harms, _MOST_FOR_A_TEXT * np.median(felt)).mean()) if felt.size else 0


def _kinds(fit: Fit) -> Iterable[Kind]:
    return dict.fromkeys(use.kind for use in fit.layer.uses)


def _batches(writer: Decoder, texts: Sequence[list[int]]) -> list[Array]:
    rows = _TEXTS_AT_ONCE if writer.takes_batches else 1
    starts = range(0, min(len(texts), rows * _BATCHES_FOR_A_TABLE), rows)
    return [np.array([ids[: _PROBED_TOKENS // rows] for ids in texts[start : start + rows]]) for start in starts]


def _probed_together(fits: Sequence[Fit]) -> Iterable[list[Fit]]:
    """Only the siblings that widen one input, as a gate and what it opens, do about the same harm."""
    groups: dict[object, list[Fit]] = {}
    for fit in fits:
        (use, *others), (outputs, inputs) = fit.layer.uses, fit.layer.shape
        widens = use.kind is Kind.MATRIX and not others and outputs > inputs
        groups.setdefault((use.x, outputs) if widens else fit, []).append(fit)
    return groups.values()


def _add_errors(twin: Twin, use: Use, errors: Value) -> None:
    op, node = twin.builder(use.node), twin.nodes[use.node]
    x, count = node.inputs[use.product.data], op.Shape(errors, end=1)
    if use.kind is Kind.LOOKUP:
        added = op.Gather(errors, op.Mod(op.Cast(x, to=int(DType.INT64)), op.Squeeze(count)))
    else:
        added = op.MatMul(op.Cast(op.Slice(x, [0], count, [-1]), to=int(DType.FLOAT)), errors)
    node.output.replace_with(op.Add(node.output, op.Cast(added, to=int(use.dtype))))
