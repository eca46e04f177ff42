"""The numbers that the codes of a value stand for."""

import math
from typing import NamedTuple

import numpy as np

from onnxgraft.ir import Array
from onnxgraft.precision.scheme import rounded_up
from onnxgraft.precision.spans import Span
from onnxgraft.targets import Npu

_LEAST_STEP = 1e-30
# A grid that holds the largest float reaches beyond it.
_FLOATS = Span(float(np.finfo(np.float32).min), float(np.finfo(np.float32).max))


class Grid(NamedTuple):
    """A number is `(code - zero) * step`."""

    bits: int
    step: float
    zero: int

    @classmethod
    def holding(cls, span: Span, bits: int) -> "Grid":
        """Its step has few digits, so that the factor of a product with 16 bits has few."""
        low, high = Span.around([span])
        step = max((high - low) / (2**bits - 1 - (low < 0 < high)), _LEAST_STEP)
        zero = min(math.ceil(round(-low / step, 3)), 2**bits - 1)
        return cls(bits, float(rounded_up(np.array(step), 1 if bits > 8 else Npu.digits_of_factors)), zero)

    @property
    def span(self) -> Span:
        return Span(-self.zero * self.step, (2**self.bits - 1 - self.zero) * self.step)

    @property
    def operands(self) -> tuple[Array, Array]:
        return np.array(self.step, np.float32), np.array(self.zero, f"uint{self.bits}")

    def codes(self, numbers: Array) -> Array:
        levels = np.rint(numbers.clip(*self.span.within(_FLOATS)) / np.float32(self.step)) + self.zero
        return np.asarray(levels, f"uint{self.bits}")
