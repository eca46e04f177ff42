"""Whether the feed shows how large an input can be. If not, no scale that follows from it may be fixed."""

import math
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence

import numpy as np

from onnxgraft.interface.inputs import may_be_sound
from onnxgraft.ir import Array, Value
from onnxgraft.measuring.reference import Reference

# The standard deviation of the logarithm of a level that counts as steady.
_STEADY = 0.15
# An input with fewer numbers is mostly a setting.
_LEAST_NUMBERS = 64
# A peak that so many samples reach exactly is a limit. Two may only be overlapping parts of one recording.
_PROOF_OF_A_LIMIT = 3
_MOST_COLOURS, _SHADES = 4, 256


def of_unknown_level(inputs: Sequence[Value], state: Container[str], reference: Reference) -> Iterator[Value]:
    """Those that are always 0, sound, which comes at any volume, and those whose samples do so too."""
    levels, shapes = {x: defaultdict[object, list[Array]](list) for x in inputs}, dict[Value, tuple[int, ...]]()
    pictures = set(inputs)
    for feed, given in reference.given_inputs(reference.feeds):
        for x in inputs:
            shapes[x] = np.shape(given[x.name])
            levels[x][feed].append(_peak_and_mean(given[x.name]))
        pictures = {x for x in pictures if _is_picture(given[x.name])}
    for x in inputs:
        heard = [level for steps in levels[x].values() if (level := np.max(steps, 0)).any()]
        # A picture ends at white, and a state grows with the steps.
        may_vary = x not in pictures and x.name not in state and math.prod(shapes[x]) >= _LEAST_NUMBERS
        if not heard or may_be_sound(x, shapes[x]) or (may_vary and _varies(heard)):
            yield x


def _peak_and_mean(numbers: Array) -> Array:
    """Of their sizes. An infinity belongs to a mask."""
    sizes = np.nan_to_num(np.abs(numbers, dtype=float), posinf=1)
    return np.array([sizes.max(initial=0), sizes.sum() / (sizes.size or 1)])


def _is_picture(numbers: Array) -> bool:
    """However its few colours are normalised, each has few shades, which repeat."""
    colours = min(numbers.shape[-3], numbers.shape[-1]) if numbers.ndim > 2 else math.inf
    return colours <= _MOST_COLOURS and len(np.unique(numbers)) <= min(colours * _SHADES, numbers.size / 2)


def _varies(levels: Iterable[Array]) -> bool:
    peaks, means = np.unique(list(levels), axis=0).T
    has_limit = (peaks == peaks.max()).sum() >= _PROOF_OF_A_LIMIT
    return not has_limit and min(np.log(peaks).std(), np.log(means).std()) > _STEADY
