"""The ways to make a model int8 or int4."""

import warnings
from collections.abc import Iterable, Iterator, Sequence

from onnxgraft.errors import GraftWarning
from onnxgraft.feeds.feed import Feed
from onnxgraft.interface.inputs import float_inputs
from onnxgraft.interface.state import pairs_of_state
from onnxgraft.ir import Value
from onnxgraft.measuring.reference import Reference
from onnxgraft.measuring.values import typed
from onnxgraft.model import Model
from onnxgraft.precision import emission
from onnxgraft.precision.calibrating import histograms, spans_of_8_bits
from onnxgraft.precision.encoding import Encoder
from onnxgraft.precision.equalizing import fit_layers
from onnxgraft.precision.exposure import following_the_level
from onnxgraft.precision.fit import Fit, Setting
from onnxgraft.precision.forms import FORMS
from onnxgraft.precision.forms.form import Form, float_time
from onnxgraft.precision.forms.weights import BLOCK
from onnxgraft.precision.layers import Left, find_layers
from onnxgraft.precision.levels import of_unknown_level
from onnxgraft.precision.observing import NOTHING_OBSERVED, observe
from onnxgraft.precision.scheme import Scheme
from onnxgraft.precision.search import AS_IT_WAS, Choice, Ladder, Rung
from onnxgraft.precision.site import Workshop
from onnxgraft.precision.twin import Twin
from onnxgraft.targets import Target

# By `--to`: the scheme for which channels are equalised, how many rows of each layer's input are kept, and what a
# share of the time counts against one of the size.
_AIMS = {"int8": (Scheme(8), 0, 2.0), "int4": (Scheme(4, (1, BLOCK), has_zero_point=True), 4096, 0.05)}


def needed_opset(base: Model, to: str, target: Target, *, has_feed: bool) -> int:
    layers = find_layers(typed(base))[0]
    return max(FORMS[name].opset(layers, has_feed=has_feed) for name in target.forms[to])


class IntegerNarrowing:
    is_cheap_to_probe, most_probed_feeds, _generates = True, 6, False

    def __init__(
        self, base: Model, to: str, target: Target, reference: Reference | None, fitting: Sequence[Feed]
    ) -> None:
        """Weights are fitted to the `fitting` feeds of the reference, if there is one."""
        self._base, self._typed, self._encoder = base, typed(base), Encoder()
        aim, sampled_rows, self.worth_of_time = self._aim(to)
        layers, left = find_layers(self._typed)
        forms, observed, spans = [FORMS[name] for name in self._form_names(to, target)], NOTHING_OBSERVED, {}
        if reference:
            uses = [use for layer in layers for use in layer.multiplying]
            ranged = [value for form in forms for value in form.ranged(layers, target)]
            observed = observe(Twin(self._typed, base), reference, fitting, uses, sampled_rows)
            spans = spans_of_8_bits(histograms(self._typed, base, self._proven(ranged, reference, target), reference))
            if idle := sum(use.node not in observed.channels for use in uses):
                message = f"{idle} of {len(uses)} products and convolutions never ran on the feed"
                advice = "so their error is not measured; add feeds that take the other branches"
                warnings.warn(f"{message}, {advice}", GraftWarning, stacklevel=1)
        state = set(pairs_of_state(base).values())
        batches = (x for x in float_inputs(self._typed) if x.name not in state and _may_be_batch(x))
        self._fits = fit_layers(
            layers, Setting(target, observed, following_the_level(batches), spans, self._generates), aim
        )
        self._exact = list(filter(emission.is_exact_in_half, left))
        self.left: list[Left] = [why for value, why in left.items() if value not in self._exact]
        self.ladders = [Ladder(fit.name, list(self._rungs(fit, forms))) for fit in self._fits]

    def _aim(self, to: str) -> tuple[Scheme, int, float]:
        return _AIMS[to]

    def _form_names(self, to: str, target: Target) -> Sequence[str]:
        return target.forms[to]

    def _proven(self, values: Sequence[Value], reference: Reference, target: Target) -> list[Value]:
        """Those that may get a scale from the feed, which shows what does happen, and not what cannot."""
        if silent := reference.silent_outputs():
            message = f"the output {silent[0]!r} is empty or 0 for every sample, so the feed does not show what it does"
            warnings.warn(f"{message}; add samples in which there is something to find", GraftWarning, stacklevel=1)
        if silent or not values or any(map(target.upsets_codes, self._typed.graph.walk())):
            return []
        unproven = of_unknown_level(self._typed, reference)
        return [value for value in values if value not in unproven]

    def _rungs(self, fit: Fit, forms: Iterable[Form]) -> Iterator[Rung]:
        uses, size, reasons = fit.layer.uses, fit.layer.tensor.nbytes, []
        for form in forms:
            reasons.append(form.declines(fit) or ("it would be no smaller" if form.size(fit) >= size else ""))
            if not reasons[-1]:
                time = sum(form.time(fit, use) if form.rebuilds(fit, use) else float_time(fit, use) for use in uses)
                # Without a feed the weights are not read for this: each bit takes three quarters of the noise.
                noise = (
                    form.noise(fit) if fit.setting.observed.runs else 4 ** (-8 * form.size(fit) / fit.layer.tensor.size)
                )
                yield Rung(form.name, time, form.size(fit), noise, form.chains)
        if all(reasons):
            self.left.append(Left(fit.name, size, reasons[-1]))
        yield Rung(AS_IT_WAS, sum(float_time(fit, use) for use in uses), size, 0)

    def _forms(self, choice: Choice) -> dict[Fit, Form]:
        names = (ladder.rungs[rung].form for ladder, rung in zip(self.ladders, choice, strict=True))
        return {fit: FORMS[name] for fit, name in zip(self._fits, names, strict=True) if name != AS_IT_WAS}

    def built(self, choice: Choice) -> Model:
        shop = Workshop(Twin(self._typed, self._base), self._encoder)
        emission.write_layers(shop, self._forms(choice))
        for value in self._exact:
            emission.store_in_half(shop, value)
        return shop.twin.finished()

    def as_it_computes(self, built: Model) -> Model:
        return built

    def switched(self) -> Model:
        shop, forms = Workshop(Twin(self._typed, self._base), self._encoder), self._forms((0,) * len(self._fits))
        emission.write_switches(shop, [(fit, forms.get(fit)) for fit in self._fits])
        return shop.twin.finished()


def _may_be_batch(value: Value) -> bool:
    return value.shape is None or (value.rank > 1 and value.dims[0] != 1)
