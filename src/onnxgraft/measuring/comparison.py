"""Running two models on the same inputs, and comparing their outputs."""

import dataclasses
import functools
import math

from onnxgraft.measuring import noise
from onnxgraft.measuring.differences import Difference, Tally, Tolerance, narrowest_floats
from onnxgraft.measuring.measures.sound import Spectra
from onnxgraft.measuring.reference import Reference
from onnxgraft.measuring.scores import Reading, Scores
from onnxgraft.measuring.values import typed
from onnxgraft.model import Model

# A quantised model may differ by so many times what changing its last digits does to it.
_JITTER_MARGIN = 3


@dataclasses.dataclass(frozen=True)
class Comparison:
    """What `compare` found. It is true if the outputs agree."""

    outputs: tuple[Difference, ...]
    runs: int
    # With `values=True`: the inner values that both models have, and the one at which they begin to differ.
    values: tuple[Difference, ...] = ()
    first: Difference | None = None
    # Where NaN and infinity come from, as sentences.
    notes: tuple[str, ...] = ()

    @property
    def ok(self) -> bool:
        return all(output.ok for output in self.outputs)

    def __bool__(self) -> bool:
        return self.ok


class Judge:
    """Says whether other models agree with a reference, on its terms."""

    def __init__(self, reference: Reference) -> None:
        self.reference, self._typed = reference, typed(reference.model)
        self._narrowest = narrowest_floats(self._typed)

    def tally(self, name: str, *, inner: bool = False) -> Tally:
        terms = self.reference.terms
        return Tally(name, Tolerance(terms.atol, terms.rtol, self._narrowest.get(name), inner))

    def compare(self, other: Model) -> Comparison:
        tallies, scores = self._tallies(other)
        readings = scores.readings()
        outputs = (self._verdict(tally, readings) for tally in tallies.values())
        return Comparison(tuple(outputs), len(self.reference.runs))

    def _tallies(self, other: Model) -> tuple[dict[str, Tally], Scores]:
        reference, theirs = self.reference, [value.name for value in other.graph.outputs]
        watch, scores = reference.watching(other), Scores()
        tallies = {name: self.tally(name) for name in reference.outputs + theirs}
        is_whole = set(reference.outputs) <= set(theirs)
        for feed, read, given, unrepeatable in reference.runs:
            expected = read()[: None if is_whole else 1]
            got = watch.steps(feed, expected)
            if reference.gauges:
                scores.add(feed, reference.gauges.read(expected, got, given))
            for name, tally in tallies.items():
                if name not in reference.outputs or name not in theirs:
                    tally.fail(f"{reference.labels[name in reference.outputs]} lacks it")
                elif name in unrepeatable:
                    tally.add_random(expected[0][name], got[0][name], has_random_sizes=unrepeatable[name])
                else:
                    for a, b in zip(expected[:given], got, strict=False):
                        tally.add(a[name], b[name])
        return tallies, scores

    def _verdict(self, tally: Tally, readings: list[Reading]) -> Difference:
        reference, found, budget = self.reference, tally.difference(), self.reference.terms.max_error
        is_state = reference.gauges is not None and tally.name in reference.gauges.state
        own = [one for one in readings if one.place.output == tally.name and not found.random]
        own = own or ([one for one in readings if one.place.is_later] or readings) * is_state
        if own:
            place, error = own[0]
            found = dataclasses.replace(
                found, measure="state" if place.output != tally.name else place.measure.name, error=error
            )
        if own and budget is not None and not tally.has_other_type:
            detail = "" if error <= budget else f"{error:.2%} in {place}: {place.measure.description}"
            found = dataclasses.replace(found, ok=error <= budget, detail=detail)
        elif not found.ok and found.relative_error and found.relative_error <= self._jitter.get(tally.name, 0):
            found = dataclasses.replace(found, ok=True, detail="within what its own quantising makes of rounding")
        same_best = None if found.measure == Spectra.name else found.same_best
        return dataclasses.replace(found, random=found.random or tally.name in reference.noisy, same_best=same_best)

    @functools.cached_property
    def _jitter(self) -> dict[str, float]:
        """A last digit can change a code, so a model that is already quantised does not agree with itself closely."""
        jittered, terms = self._typed.copy(), self.reference.terms
        if (terms.atol, terms.rtol) != (None, None) or not noise.jitter(jittered):
            return {}
        errors = {name: tally.distance.relative_error for name, tally in self._tallies(jittered)[0].items()}
        return {name: _JITTER_MARGIN * error for name, error in errors.items() if error < math.inf}
