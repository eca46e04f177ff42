"""What is measured of a model: which values, by which measures, in which parts."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from onnxgraft.errors import GraftError, did_you_mean
from onnxgraft.interface.outputs import choice_behind
from onnxgraft.interface.state import pairs_of_state
from onnxgraft.ir import Array, Value
from onnxgraft.measuring import parts
from onnxgraft.measuring.measures import MEASURES
from onnxgraft.measuring.measures.measure import AnyMeasure, Chosen, Measure, Output, Own
from onnxgraft.measuring.measures.numbers import Numbers
from onnxgraft.measuring.measures.sound import Spectra
from onnxgraft.measuring.noise import noisy_outputs, sizes_of_noise
from onnxgraft.measuring.scores import Place
from onnxgraft.measuring.values import show, typed
from onnxgraft.model import Model
from onnxgraft.ops import Builder, traits
from onnxgraft.ops.traits import Trait

# The outputs of one run, and of those that follow it with its state.
Steps: TypeAlias = Sequence[Mapping[str, Any]]
_LABELS = "parts of {}"
_FEW, _LONG_RUN = 16, 128


class _Gauge(NamedTuple):
    place: Place
    # Runs in which one of these changes do not count: other elements were taken.
    selections: tuple[str, ...]
    labels: Array | None
    # By part.
    shares_of_signal: Mapping[int, float]


class Gauges:
    """Make it, run the model that `show_in` has changed, and `fit` it to those runs. It can then `read` others."""

    def __init__(self, model: Model, chosen: AnyMeasure | None, *, has_budget: bool) -> None:
        self._typed, names = typed(model), [value.name for value in model.graph.outputs]
        self._chosen = _checked(chosen, names)
        self.state = {name: state for name, state in pairs_of_state(model).items() if name not in self._chosen}
        # For each output, the values that are read for it, and the choices that select its elements.
        self._reads: dict[Value, tuple[list[Value], list[Value]]] = {}
        for output in self._typed.graph.outputs:
            choice = None if output.name in self._chosen else choice_behind(output)
            self._reads[output] = (
                ([output, *choice.floats, *choice.selections], choice.selections) if choice else ([output], [])
            )
        sizes = sizes_of_noise(self._typed) if has_budget else []
        noisy = noisy_outputs(self._typed) if sizes else ()
        for output in (output for output in self._reads if output.name in noisy):
            self._reads[output][0].extend(size.operands[0] for size in sizes)
        # The other model gets these from the first, so that both draw the same noise.
        self.forced = {size.name: size.dtype for size in sizes}
        read = (value.name for values, _ in self._reads.values() for value in values)
        self.inner = [name for name in dict.fromkeys([*read, *self.forced]) if name not in names]
        self._gauges: list[_Gauge] = []

    def show_in(self, model: Model, *, labelled: bool = False) -> None:
        """Makes outputs of the inner values that it has. Only the model to trust need be `labelled`."""
        show(model, self.inner)
        floats = {x.name for values, _ in self._reads.values() for x in values if x.dtype and x.dtype.is_float}
        for value in model.graph.outputs if labelled else ():
            if value.name in floats - self.state.keys() and (labels := parts.labels_of(Builder(model.graph), value)):
                labels.name = _LABELS.format(value.name)
                show(model, [labels.name])

    def fit(self, runs: Callable[[], Iterator[Mapping[str, Any]]]) -> None:
        # A stream may give nothing at first.
        leading = self._typed.graph.outputs[0].name
        first = next((outputs for outputs in runs() if elements_in(outputs[leading])), None) or next(runs())
        for output, (values, selections) in self._reads.items():
            heard = None
            for value in dict.fromkeys(values):
                # The floats of which 16-bit sound is made have a phase that no one hears.
                if (example := as_array(first[value.name])) is None or example.size == heard:
                    continue
                given = Output(value, self._typed, example)
                measure = _measure(given, self._chosen.get(value.name))
                heard = example.size if isinstance(measure, Spectra) else heard
                place = Place(output.name, value.name, measure, is_pooled=example.size < _FEW or measure.power == 1)
                unless = tuple(x.name for x in selections) if value is output else ()
                self._gauges.append(self._fitted(place, value, unless, runs))
                if measure.needs_a_guard and value.name not in self._chosen:
                    self._gauges.append(_Gauge(place._replace(measure=Numbers(given), is_guard=True), unless, None, {}))

    def _fitted(
        self, place: Place, value: Value, unless: tuple[str, ...], runs: Callable[[], Iterator[Mapping[str, Any]]]
    ) -> _Gauge:
        if not isinstance(place.measure, Numbers) or value.container is not None or value.name in self.state:
            return _Gauge(place, unless, None, {})
        seen = [(np.shape(outputs[value.name]), _LABELS.format(value.name) in outputs) for outputs in runs()]
        shapes, is_joined = [shape for shape, _ in seen], seen[0][1]
        if len(set(map(len, shapes))) > 1:
            return _Gauge(place, unless, None, {})
        known = value.shape if len(value.shape or ()) == len(shapes[0]) else None
        # A batch is open, whatever its size. An axis that inference could not tell may yet be fixed.
        open_axes = [
            axis
            for axis, sizes in enumerate(zip(*shapes, strict=True))
            if len(set(sizes)) > 1 or (axis + 1 < len(shapes[0]) and not isinstance((known or shapes[0])[axis], int))
        ]

        def moments(labels: Array | None) -> dict[int, parts.Moments]:
            found: dict[int, parts.Moments] = {}
            for outputs in runs():
                array = np.asarray(outputs[value.name])
                given = outputs.get(_LABELS.format(value.name), parts.masked(array) if labels is None else labels)
                for part, own in parts.selections(given, array.shape):
                    found.setdefault(part, parts.Moments(open_axes)).add(array, own)
            return found

        by_part, labels = moments(None), None
        has_own_scale = any(traits.has(x.producer, Trait.BOUNDED) for x in traits.upstream([value], Trait.PICKED))
        if (
            not (is_joined or has_own_scale)
            and list(by_part) == [0]
            and (labels := by_part[0].labels_by_size()) is not None
        ):
            by_part = moments(labels)
        return _Gauge(place, unless, labels, {part: found.share_of_signal() for part, found in by_part.items()})

    def read(self, expected: Steps, got: Steps, given: int) -> Iterator[tuple[Place, Sequence[float]]]:
        """The harm and the scale at each place. State counts by what it does to later steps, if there are any."""
        steps = [(step, step >= given) for step in range(len(expected))]
        # An error that still grows counts by where it ends.
        steps += [(step, True) for step in range(given * 3 // 4, given) if given >= _LONG_RUN]
        for a, b, is_later in ((expected[step], got[step], is_later) for step, is_later in steps):
            for gauge in self._gauges:
                place = gauge.place._replace(is_later=is_later)
                if place.value not in b or (place.output in self.state and len(expected) > 1):
                    continue
                if all(name not in b or np.array_equal(a[name], b[name]) for name in gauge.selections):
                    yield from _read(gauge, place, a, b)


def _read(
    gauge: _Gauge, place: Place, expected: Mapping[str, Any], got: Mapping[str, Any]
) -> Iterator[tuple[Place, Sequence[float]]]:
    a, b, measure = as_array(expected[place.value]), as_array(got[place.value]), place.measure
    if a is None or b is None or (a.dtype.kind in "OSU") != (b.dtype.kind in "OSU"):
        yield place, (float(a is not b), 1)
    elif a.shape != b.shape:
        yield place, measure.sums_of_resized(a, b)
    elif measure.axis is not None and a.size and a.ndim:
        same = a.argmax(measure.axis) == b.argmax(measure.axis)
        yield place, (*measure.sums(a, b), np.sum(same), np.size(same))
    else:
        labels = expected.get(_LABELS.format(place.value), gauge.labels) if gauge.shares_of_signal else None
        labels = parts.masked(a) if labels is None and gauge.shares_of_signal else labels
        if isinstance(sequence := expected[place.value], list) and isinstance(measure, Numbers):
            labels = parts.labels_of_elements(sequence)
        for part, own in parts.selections(labels, a.shape):
            harm, scale = measure.sums(a, b) if own is None else measure.sums(a[own], b[own])
            yield (
                place._replace(part=None if own is None else part),
                (harm, scale * gauge.shares_of_signal.get(part, 1)),
            )


def as_array(output: Any) -> Array | None:
    """A tensor as it is, and the elements of a sequence or a map one after another."""
    if isinstance(output, dict):
        return np.array(list(output.values()))
    if isinstance(output, list):
        arrays = [array.ravel() for array in map(as_array, output) if array is not None]
        return np.concatenate(arrays) if arrays else np.zeros(0)
    return None if output is None else np.asarray(output)


def elements_in(output: Any) -> int:
    return 0 if (array := as_array(output)) is None else array.size


def _measure(output: Output, chosen: Chosen | None) -> Measure:
    if callable(chosen):
        return Own(chosen)
    if chosen not in (None, "choices") and output.example.dtype.kind not in "fiub":
        raise GraftError(f"the output {output.value.name!r} holds no numbers, so it cannot be measured as {chosen}")
    return (MEASURES[chosen] if chosen else next(kind for kind in MEASURES.values() if kind.suits(output)))(output)


def _checked(chosen: AnyMeasure | None, outputs: Iterable[str]) -> dict[str, Chosen]:
    given = dict(chosen) if isinstance(chosen, Mapping) else {} if chosen is None else dict.fromkeys(outputs, chosen)
    for name, kind in given.items():
        if name not in outputs:
            raise GraftError(f"there is no output {name!r} to measure{did_you_mean(str(name), outputs)}")
        if not callable(kind) and str(kind).lower() not in MEASURES:
            raise GraftError(f"there is no measure {kind!r}: choose {', '.join(sorted(MEASURES))}")
    return {name: kind if callable(kind) else kind.lower() for name, kind in given.items()}
