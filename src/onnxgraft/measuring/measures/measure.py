"""What a measure is."""

import abc
import math
import numbers
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple, TypeAlias

from onnxgraft.errors import GraftError
from onnxgraft.ir import Array, Value
from onnxgraft.model import Model

# The name of a measure, or the user's function of expected and got.
Chosen: TypeAlias = str | Callable[[Any, Any], float]
# What `measure=` takes: one for all outputs, or some by name.
AnyMeasure: TypeAlias = Chosen | Mapping[str, Chosen]


class Output(NamedTuple):
    """A value of a model whose types are inferred, and what it was in one run."""

    value: Value
    model: Model
    example: Array


class Measure(abc.ABC):
    """Each run gives a harm and a scale. Both add up over runs, and the error is their ratio to the `power`."""

    # As `--measure` takes it, and what its error is in words.
    name: ClassVar[str]
    description: ClassVar[str]
    power: ClassVar[float] = 1
    # Whether it is of classes, one of which is the best.
    axis: int | None = None
    # Whether it can miss what a user sees, so that `quantize` bounds the plain L2 error too.
    needs_a_guard = False

    def __init__(self, output: Output) -> None:  # noqa: B027 (most need nothing of it)
        pass

    @classmethod
    @abc.abstractmethod
    def suits(cls, output: Output) -> bool: ...

    @abc.abstractmethod
    def sums(self, expected: Array, got: Array) -> tuple[float, float]:
        """The harm and the scale, for arrays of one shape."""

    def sums_of_resized(self, expected: Array, got: Array) -> tuple[float, float]:
        """For arrays that cannot be laid over each other. By default, the run is wholly wrong."""
        scale = self.sums(expected, expected)[1] or 1
        return scale, scale

    def error(self, harm: float, scale: float) -> float:
        if harm == 0:
            return 0.0
        return float((harm / scale) ** self.power) if 0 < scale < math.inf and harm < math.inf else math.inf


class Own(Measure):
    """The user's function. Runs are averaged."""

    name, description = "own", "your own measure"

    def __init__(self, function: Callable[[Any, Any], float]) -> None:
        self._function = function

    @classmethod
    def suits(cls, output: Output) -> bool:
        return False

    def sums(self, expected: Array, got: Array) -> tuple[float, float]:
        error: Any = self._function(expected, got)
        if not isinstance(error, numbers.Real) or float(error) < 0:
            raise GraftError(f"`measure` must return a number from 0 up, not {error!r}")
        return float(error), 1

    sums_of_resized = sums
