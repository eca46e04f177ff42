"""Whether the feed shows how large an input can be. If not, no scale that follows from it may be fixed."""

from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from onnxgraft.interface.inputs import may_be_sound
from onnxgraft.ir import Array, Value
from onnxgraft.measuring.reference import Reference

# The standard deviation of the logarithm of a level that counts as steady.
_STEADY = 0.15
# However they are normalised, the pixels of a picture have so many different numbers at most.
_SHADES = 3 * 256


class _Level(NamedTuple):
    peak: float
    mean: float
    is_no_picture: bool

    @classmethod
    def of(cls, numbers: Array) -> "_Level":
        """An infinity belongs to a mask."""
        sizes = np.nan_to_num(np.abs(numbers, dtype=float), posinf=1)
        is_picture = sizes.size > 4 * _SHADES and len(np.unique(numbers)) <= _SHADES
        return cls(sizes.max(initial=0), sizes.sum() / (sizes.size or 1), not is_picture)


def of_unknown_level(inputs: Sequence[Value], state: Container[str], reference: Reference) -> Iterator[Value]:
    """Those that are always 0, sound, which comes at any volume, and those whose samples do so too."""
    levels, shapes = {x: defaultdict[object, list[_Level]](list) for x in inputs}, dict[Value, tuple[int, ...]]()
    for feed, given in reference.given_inputs(reference.feeds):
        for x in inputs:
            shapes[x] = np.shape(given[x.name])
            levels[x][feed].append(_Level.of(given[x.name]))
    for x in inputs:
        found = np.unique([np.max(steps, 0) for steps in levels[x].values()], axis=0)
        found = found[found[:, 0] > 0]
        # A state grows with the steps, and what is no map of features is mostly a setting.
        may_vary = x.name not in state and len(shapes[x]) > 2
        if not found.size or may_be_sound(x, shapes[x]) or (may_vary and _varies(*found.T)):
            yield x


def _varies(peaks: Array, means: Array, are_no_pictures: Array) -> bool:
    """Pictures have a limit, and so has an input whose peak two samples reach exactly."""
    has_limit = not are_no_pictures.any() or (peaks == peaks.max()).sum() > 1
    return not has_limit and all(np.log(x).std() > _STEADY for x in (peaks, means))
