"""Quantising to int8 or int4."""

import warnings
from collections import Counter
from collections.abc import Callable, Collection, Container, Mapping

from onnxgraft.errors import GraftWarning
from onnxgraft.ir import Array, Node
from onnxgraft.model import Model
from onnxgraft.precision import calibrated, costs, search
from onnxgraft.precision.emission import Emitter, quantized
from onnxgraft.precision.encoding import Encoder
from onnxgraft.precision.equalizing import Fit, fit_layers
from onnxgraft.precision.forms import DYNAMIC, ON_INTEGERS, Form
from onnxgraft.precision.judging import Judge, Measure
from onnxgraft.precision.layers import Role, find_layers
from onnxgraft.precision.observing import NOTHING_OBSERVED, observe
from onnxgraft.precision.probing import probe
from onnxgraft.precision.report import Outcome

# By bits: how many rows of each layer's input are kept, and what a share of the time counts against one of the size.
_SAMPLED_ROWS, _WORTH_OF_TIME = {8: 256, 4: 4096}, {8: 2.0, 4: 0.05}
# Timing is not exact, so only a result beyond this counts as slower.
_SLOWER = 1.03
_COSTLIEST = 3


class IntegerQuantizer:
    def __init__(self, base: Model, bits: int, kept: Container[Node], reduce_range: bool) -> None:
        self._base, self._bits, self._encoder = base, bits, Encoder(reduce_range)
        self._layers = find_layers(base, kept)
        self._allowed = set(Form) - ({Form.INT4_WEIGHTS} if bits == 8 else set())
        self._observed = NOTHING_OBSERVED

    def unmeasured(self) -> Outcome:
        fits = [Fit(layer, None) for layer in self._layers]
        return self._outcome({fit: next(iter(ladder)) for fit, ladder in self._ladders(fits, self._allowed).items()})

    def within(self, budget: float, judge: Judge, say: Callable[[str], None]) -> Outcome:
        say("Observing the layers")
        if any(node.op == "Conv" for node in self._base.walk()):
            calibrated.spell_out_resized_axes(self._base)
        fits = self._fitted(judge)
        # The costs are estimates. If the result is slower after all, the forms that can be to blame are given up.
        outcome, allowed = None, self._allowed
        for risky in ((), (Form.CALIBRATED,), DYNAMIC):
            allowed = allowed - set(risky)
            if outcome is None or any(outcome.forms[form] for form in risky):
                outcome = self._searched(self._ladders(fits, allowed), budget, judge, say)
                say("Timing the result")
                outcome = outcome._replace(latencies=(times := judge.latencies(outcome.model)))
                if times[1] <= times[0] * _SLOWER or not any(outcome.forms[form] for form in ON_INTEGERS):
                    break
        assert outcome
        return outcome

    def _fitted(self, judge: Judge) -> list[Fit]:
        uses = [use for layer in self._layers for use in layer.multiplying]
        convolutions = {use.node for use in uses if use.role is Role.CONV}
        ranged = calibrated.values_of(calibrated.with_nodes_between(convolutions))
        self._observed = observe(self._base, judge.fitting, uses, ranged, _SAMPLED_ROWS[self._bits])
        if idle := sum(use.node not in self._observed.channels for use in uses):
            message = (
                f"{idle} of {len(uses)} products and convolutions never ran on the feed, so their error is not measured"
            )
            warnings.warn(f"{message}; add feeds that take the other branches", GraftWarning, stacklevel=1)
        aim = Form.INT4_WEIGHTS if self._bits == 4 else Form.BY_TENSOR
        return list(fit_layers(self._layers, self._observed.channels, aim).values())

    def _ladders(self, fits: Collection[Fit], allowed: Collection[Form]) -> search.Ladders:
        return {fit: costs.ladder(fit, allowed, self._observed) for fit in fits}

    def _outcome(self, forms: Mapping[Fit, Form]) -> Outcome:
        return Outcome(quantized(self._base, forms, self._observed.ranges, self._encoder), Counter(forms.values()))

    def _searched(self, ladders: search.Ladders, budget: float, judge: Judge, say: Callable[[str], None]) -> Outcome:
        roughest = {fit: next(iter(ladder)) for fit, ladder in ladders.items()}
        measures: dict[tuple[Form, ...], Measure] = {}

        def measure(forms: Mapping[Fit, Form]) -> Measure:
            if (key := tuple((roughest | dict(forms)).values())) not in measures:
                say(f"Trying choice {len(measures) + 1}")
                measures[key] = judge.measure(self._outcome(forms).model)
            return measures[key]

        harms, path = dict[Fit, Array](), [roughest]
        if probed := {fit: form for fit, form in roughest.items() if form is not Form.AS_IT_WAS}:
            feeds = measure(roughest).worst_first
            say("Measuring the harm of each layer")
            work = sum(ladder[Form.AS_IT_WAS].time for ladder in ladders.values())
            harms = probe(self._base, Emitter(self._base, self._observed.ranges, self._encoder), probed, feeds, work)
            path = search.refinements({fit: ladders[fit] for fit in probed}, harms, _WORTH_OF_TIME[self._bits])
        forms = search.first_within(path, lambda choice: measure(choice).bound <= budget)
        outcome = self._outcome(roughest | forms)
        errors = {
            fit: float(search.predicted(fit, forms[fit], roughest[fit], harm).max()) ** 0.5
            for fit, harm in harms.items()
        }
        worst = sorted(errors, key=errors.__getitem__, reverse=True)[:_COSTLIEST]
        costliest = tuple((fit.layer.name, forms[fit], errors[fit]) for fit in worst if errors[fit])
        return outcome._replace(measure=measure(forms), costliest=costliest)
