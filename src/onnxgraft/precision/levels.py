"""Whether the feed shows how large an input can be. If not, a scale that is fixed from it could cut real inputs off."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from onnxgraft.interface.inputs import float_inputs, may_be_sound
from onnxgraft.interface.state import pairs_of_state
from onnxgraft.ir import Array, Value
from onnxgraft.measuring.reference import Reference
from onnxgraft.model import Model
from onnxgraft.precision.exposure import following_the_level
from onnxgraft.precision.spans import MASKING

# The standard deviation of the logarithm of a level that counts as steady.
_STEADY = 0.15
# Fewer samples than so many must agree more closely, or they could do so by chance.
_ENOUGH_SAMPLES, _CHANCE = 8, 0.05
# An input with fewer numbers is mostly a setting.
_LEAST_NUMBERS = 8
# A peak that so many samples reach exactly is a limit. Two may only be overlapping parts of one recording.
_PROOF_OF_A_LIMIT = 3
_MOST_COLOURS, _SHADES = 4, 256


def of_unknown_level(typed: Model, reference: Reference) -> set[Value]:
    """A state is so too if it is made of such a value, as the last piece of a sound is."""
    inputs, pairs = {x.name: x for x in float_inputs(typed)}, pairs_of_state(typed)
    carried = {x: inputs[pairs[x.name]] for x in typed.graph.outputs if pairs.get(x.name) in inputs}
    found, sources = set[Value](), set(_inputs_of_unknown_level(typed, reference))
    while sources:
        found |= following_the_level(sources)
        sources = {state for output, state in carried.items() if output in found} - found
    return found


def _inputs_of_unknown_level(typed: Model, reference: Reference) -> Iterator[Value]:
    """Those that are always 0, sound, which comes at any volume, and those whose samples may do so too."""
    inputs, state = float_inputs(typed), set(pairs_of_state(typed).values())
    levels, shapes = {x: defaultdict[object, list[Array]](list) for x in inputs}, dict[Value, tuple[int, ...]]()
    limited = set(inputs)
    for feed, given in reference.given_inputs(reference.feeds):
        for x in inputs:
            shapes[x] = max(np.shape(given[x.name]), shapes.get(x, ()), key=math.prod)
            levels[x][feed].append(_peak_and_mean(given[x.name]))
        limited = {x for x in limited if _is_picture_or_mask(given[x.name])}
    for x in inputs:
        heard = [level for steps in levels[x].values() if (level := np.max(steps, 0)).any()]
        # A picture ends at white, and a state grows with the steps.
        may_vary = x not in limited and math.prod(shapes[x]) >= _LEAST_NUMBERS
        if not heard or (x.name not in state and (may_be_sound(x, shapes[x]) or (may_vary and not _is_steady(heard)))):
            yield x


def _peak_and_mean(numbers: Array) -> Array:
    """Of their sizes. An infinity belongs to a mask."""
    sizes = np.nan_to_num(np.abs(numbers, dtype=float), posinf=1)
    return np.array([sizes.max(initial=0), sizes.sum() / (sizes.size or 1)])


def _is_picture_or_mask(numbers: Array) -> bool:
    """However a picture's few colours are normalised, each has few shades, which repeat."""
    if ((numbers == 0) | (numbers == 1) | (numbers < -MASKING)).all():
        return True
    colours = min(numbers.shape[-3], numbers.shape[-1]) if numbers.ndim > 2 else math.inf
    return colours <= _MOST_COLOURS and len(np.unique(numbers)) <= min(colours * _SHADES, numbers.size / 2)


def _is_steady(levels: Iterable[Array]) -> bool:
    peaks, means = np.unique(list(levels), axis=0).T
    has_limit = (peaks == peaks.max()).sum() >= _PROOF_OF_A_LIMIT
    if has_limit or len(peaks) == 1:
        return bool(has_limit)
    # The chance that n samples lie within a width goes with its power n - 1.
    narrower = min(_CHANCE ** (1 / (len(peaks) - 1) - 1 / (_ENOUGH_SAMPLES - 1)), 1)
    return bool(min(np.log(peaks).std(), np.log(means).std()) <= _STEADY * narrower)
