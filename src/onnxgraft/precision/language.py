"""The ways to make a language model small: in its file, and once it is loaded."""

import math
from collections.abc import Callable, Container, Iterable, Iterator, Sequence

import numpy as np

from onnxgraft.feeds.generation import Decoder
from onnxgraft.ir import Array, DType, Value
from onnxgraft.measuring.language import Distribution
from onnxgraft.model import Model
from onnxgraft.ops.traits import Kind
from onnxgraft.precision.fit import Fit
from onnxgraft.precision.forms import FORMS
from onnxgraft.precision.forms.blocks import Blocks
from onnxgraft.precision.forms.by_row import ByRow
from onnxgraft.precision.forms.form import Form
from onnxgraft.precision.forms.weights import BLOCK, Int8Weights
from onnxgraft.precision.integers import IntegerNarrowing
from onnxgraft.precision.layers import Use
from onnxgraft.precision.scheme import Scheme
from onnxgraft.precision.search import Rung
from onnxgraft.precision.twin import Twin
from onnxgraft.runtime.session import Session
from onnxgraft.targets import Target

_SHELVED_ROWS, _WORTH_OF_TIME = 8192, 0.05
# What harms one text may spare the next, so a layer is probed on a batch with the starts of several.
_PROBED_TOKENS, _TEXTS_AT_ONCE = 84, 6
# A text shows few of a table's rows. What the first layers do depends on its first token, to which all others attend.
_BATCHES_FOR_A_TABLE, _BATCHES_FOR_THE_FIRST, _SHARE_OF_THE_FIRST = 5, 3, 0.2
# One text counts as so many usual ones at most.
_MOST_FOR_A_TEXT = 8


class LanguageNarrowing(IntegerNarrowing):
    is_cheap_to_probe, _generates = False, True

    def _aim(self, to: str) -> tuple[Scheme, int, float]:
        return Scheme(4, (1, BLOCK), has_zero_point=True), _SHELVED_ROWS, _WORTH_OF_TIME

    def _form_names(self, to: str, target: Target) -> Sequence[str]:
        return target.compact_forms[to]

    def _rungs(self, fit: Fit, forms: Iterable[Form]) -> Iterator[Rung]:
        suited = [form for form in forms if not form.declines(fit)]
        for rung in super()._rungs(fit, suited or [FORMS[ByRow.name], FORMS[Int8Weights.name]]):
            form = FORMS.get(rung.form)
            yield rung._replace(growth=form.loaded_size(fit) - rung.size) if isinstance(form, Blocks) else rung

    def harms(self, writer: Decoder, texts: Sequence[list[int]], say: Callable[[str], None]) -> Array:
        """For each layer, the KL divergence if it alone takes its roughest form.

        Neighbours differ too much to be probed together, and a run with switches would take three times as long.
        """
        forms = {fit: form for fit, form in self._forms((0,) * len(self._fits)).items() if isinstance(form, Blocks)}
        model, idle = self._with_inputs_for_errors(forms)
        session, harms = Session(model, optimized=True, isolated=True), np.zeros((len(self._fits), 1))

        def logits(ids: Array, errors: dict[str, Array]) -> Array:
            return np.asarray(session.run(writer.batch(ids) | idle | errors)["logits"], np.float32)

        def divergences(errors: dict[str, Array], batches: Sequence[tuple[Array, Distribution]]) -> Array:
            return np.concatenate([known.small_divergences(logits(ids, errors)).mean(1) for ids, known in batches])

        expected = [(ids, Distribution(logits(ids, {}))) for ids in _batches(writer, texts)]
        groups = list(_probed_together(self._fits, forms))
        others = [group for group in groups if not _has_a_table(group)]
        first = others[: math.ceil(_SHARE_OF_THE_FIRST * len(others))]
        for done, group in enumerate(groups):
            if done % -(-len(groups) // 10) == 0:
                say(f"Step 4 of 5: measuring the harm of each layer, {done / len(groups):.0%} done")
            given: dict[str, Array] = {}
            for number, fit in group.items():
                rounded = self._encoder.encoded(fit, forms[fit].scheme(fit), forms[fit].equalizer(fit)).matrix()
                errors, kinds = rounded - np.concatenate(list(fit.layer.slabs())), {use.kind for use in fit.layer.uses}
                given |= {_name(number, kind): errors if kind is Kind.LOOKUP else errors.T for kind in kinds}
            chosen = expected[: _BATCHES_FOR_THE_FIRST if group in first else 1] if group in others else expected
            # Few texts may reach a layer, as they do an expert.
            by_text = found if (found := divergences(given, chosen)).any() else divergences(given, expected)
            harms[list(group)] = (bounded_mean(by_text) if group in others else by_text.mean()) / len(group)
        return np.nan_to_num(harms, nan=1, posinf=1)

    def _with_inputs_for_errors(self, probed: Container[Fit]) -> tuple[Model, dict[str, Array]]:
        """The float model, in which an input is added to each layer's weights; and the inputs that add nothing."""
        twin, idle = Twin(self._typed, self._base), {}
        for number, fit in enumerate(self._fits):
            for kind in dict.fromkeys(use.kind for use in fit.layer.uses) if fit in probed else ():
                twin.model.graph.inputs += (errors := Value(_name(number, kind), DType.FLOAT, (-1, -1)),)
                idle[errors.name] = np.zeros((1, fit.layer.shape[kind is Kind.LOOKUP]), np.float32)
                for use in (use for use in fit.layer.uses if use.kind is kind):
                    _add_errors(twin, use, errors)
        model = twin.finished()
        model.graph.outputs = model.graph.outputs[:1]
        return model, idle


def bounded_mean(harms: Array) -> float:
    """Any error may tip a rare text over, and no number of bits helps there. Some texts may not use a layer at all."""
    felt = harms[harms != 0]
    return float(np.minimum(harms, _MOST_FOR_A_TEXT * np.median(felt)).mean()) if felt.size else 0


def _has_a_table(group: dict[int, Fit]) -> bool:
    return any(use.kind is Kind.LOOKUP for fit in group.values() for use in fit.layer.uses)


def _batches(writer: Decoder, texts: Sequence[list[int]]) -> list[Array]:
    rows = _TEXTS_AT_ONCE if writer.takes_batches else 1
    starts = range(0, min(len(texts), rows * _BATCHES_FOR_A_TABLE), rows)
    return [np.array([ids[: _PROBED_TOKENS // rows] for ids in texts[start : start + rows]]) for start in starts]


def _probed_together(fits: Sequence[Fit], probed: Container[Fit]) -> Iterable[dict[int, Fit]]:
    """By their numbers. Only the twins that widen one input, as a gate and what it opens, do about the same harm."""
    groups: dict[object, dict[int, Fit]] = {}
    for number, fit in enumerate(fits):
        (use, *others), (outputs, inputs) = fit.layer.uses, fit.layer.shape
        widens = use.kind is Kind.MATRIX and not others and outputs > inputs
        if fit in probed:
            groups.setdefault((use.x, outputs) if widens else number, {})[number] = fit
    return groups.values()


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
