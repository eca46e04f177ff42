"""As by row, after neighbouring channels are mixed by a rotation, as in QuaRot.

A channel that stands out is spread over all that are mixed with it, whichever it is, so this needs no feed.
"""

import math

from onnxgraft.precision.fit import Equalizer, Fit
from onnxgraft.precision.forms.by_row import ByRow

_MOST_MIXED, _LEAST_MIXED = 32, 8
# Mixing is a float product with as many outputs as it mixes channels. The layer must have so many times more.
_OUTPUTS_FOR_EACH = 8


class Rotated(ByRow):
    name, passes = "int8, rotated", (6, 2)

    def equalizer(self, fit: Fit) -> Equalizer:
        affordable = 1 << (fit.layer.shape[0] // _OUTPUTS_FOR_EACH).bit_length() >> 1
        size = math.gcd(fit.width, min(_MOST_MIXED, affordable or 1))
        return fit.equalizer._replace(mixed=size if size >= _LEAST_MIXED else None)

    def declines(self, fit: Fit) -> str:
        if self.equalizer(fit).mixed is None:
            return f"it has too few outputs, or its channels cannot be mixed {_LEAST_MIXED} at a time"
        return super().declines(fit)
