"""Judging how a value of one model differs from its namesake in another, over any number of runs."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from onnxgraft.ir import Array, DType, Graph, Node, Value
from onnxgraft.ir.calls import callee
from onnxgraft.measuring.distance import Distance
from onnxgraft.model import Model

# (atol, rtol), from the type that rounds least to the one that rounds most. Other types must be equal.
_TOLERANCES: dict[DType | None, tuple[float, float]] = {
    None: (0, 0),
    DType.DOUBLE: (1e-9, 1e-7),
    DType.FLOAT: (1e-4, 1e-3),
    DType.FLOAT16: (1e-2, 1e-2),
    DType.BFLOAT16: (5e-2, 5e-2),
}
_SMALLEST_UNIT = 1e-2


@dataclasses.dataclass(frozen=True)
class Difference:
    """How one value of two models differs, over all runs. A figure is None where numbers were not compared."""

    name: str
    ok: bool
    # The largest absolute difference.
    max_difference: float | None
    # Whether it depends on random numbers.
    random: bool = False
    detail: str = ""
    # The L2 norm of the difference, over that of the first model's value.
    relative_error: float | None = None
    cosine: float | None = None
    # The share of rows, along the last axis, whose largest element is the same one.
    same_best: float | None = None
    # Of an output: the name of the measure that suits it, and the error by that.
    measure: str | None = None
    error: float | None = None


class Tolerance(NamedTuple):
    """What is None follows from the narrowest float type: the value's own, or `narrowest`."""

    atol: float | None = None
    rtol: float | None = None
    narrowest: DType | None = None
    # Inner values come in any size, so their default `atol` is a share of that size.
    to_scale: bool = False

    def for_array(self, array: Array) -> tuple[float, float]:
        if array.dtype.kind != "f":
            return self.atol or 0, self.rtol or 0
        atol, rtol = _TOLERANCES[_narrower(self.narrowest, DType.of(array.dtype))]
        if self.to_scale and (finite := array[np.isfinite(array)]).size:
            atol *= max(float(np.abs(finite).mean(dtype=np.float64)), _SMALLEST_UNIT)
        return atol if self.atol is None else self.atol, rtol if self.rtol is None else self.rtol


def _narrower(*dtypes: DType | None) -> DType | None:
    return next((dtype for dtype in reversed(_TOLERANCES) if dtype in dtypes), None)


def narrowest_floats(typed: Model) -> dict[str, DType | None]:
    """For each value of the main graph, the narrowest float type on the way to it. Weights do not count."""
    on_the_way: dict[Value, DType | None] = {}
    inside: dict[Graph, DType | None] = {}

    def own(node: Node) -> DType | None:
        function = callee(node, typed.functions)
        bodies = [function] if function else node.subgraphs
        for body in bodies:
            if body not in inside:
                inside[body] = _narrower(*map(own, body.nodes))
        return _narrower(*(value.dtype for value in node.outputs if not value.const), *map(inside.get, bodies))

    on_the_way.update({value: _narrower(value.dtype) for value in typed.graph.inputs})
    for node in typed.graph.sorted_nodes():
        on_the_way.update(dict.fromkeys(node.outputs, _narrower(own(node), *map(on_the_way.get, node.reads))))
    return {value.name: dtype for value, dtype in on_the_way.items()}


class Tally:
    """Gathers the runs of one value. That may be a tensor, a sequence or a map."""

    def __init__(self, name: str, tolerance: Tolerance) -> None:
        self.name, self._tolerance, self.distance = name, tolerance, Distance()
        # The rtol that has applied.
        self.rtol = 0.0
        self._elements = self._wrong = 0
        self._largest: float | None = None
        self._misfit, self._random = "", False
        # Whether more than a size has differed.
        self.has_other_type = False

    def fail(self, reason: str, *, is_resized: bool = False) -> None:
        self._misfit = self._misfit or reason
        self.has_other_type |= not is_resized

    def add(self, expected: Any, got: Any) -> None:
        if _describe(expected) != _describe(got) or (isinstance(expected, dict) and expected.keys() != got.keys()):
            kinds = {(type(x), getattr(x, "dtype", None), getattr(x, "ndim", None)) for x in (expected, got)}
            self.fail(f"{_describe(expected)} against {_describe(got)}", is_resized=len(kinds) == 1)
        elif isinstance(expected, dict):
            self.add(*(np.array([mapping[key] for key in expected], np.float32) for mapping in (expected, got)))
        elif isinstance(expected, list):
            self._largest = self._largest or 0.0
            for pair in zip(expected, got, strict=True):
                self.add(*pair)
        else:
            self._add_arrays(np.asarray(expected), np.asarray(got))

    def add_random(self, expected: Any, got: Any, *, has_random_sizes: bool) -> None:
        self._random = True
        describe: Callable[[Any], object] = _describe
        if has_random_sizes and isinstance(got, np.ndarray):
            describe = lambda array: (array.dtype, array.ndim)  # noqa: E731
        if describe(expected) != describe(got):
            self.fail(f"{_describe(expected)} against {_describe(got)}")

    def _add_arrays(self, a: Array, b: Array) -> None:
        wrong = np.asarray(a != b)
        if a.dtype.kind in "fiu":
            self.distance.add(a, b)
            wrong &= ~(np.isnan(a) & np.isnan(b))
            x, y = a[wrong].astype(np.float64), b[wrong].astype(np.float64)
            gap = np.nan_to_num(np.abs(x - y), nan=math.inf, posinf=math.inf)
            self._largest = max(self._largest or 0.0, float(gap.max(initial=0)))
            atol, self.rtol = self._tolerance.for_array(a)
            allowed = atol + self.rtol * np.nan_to_num(np.abs(x), posinf=0)
            wrong = (gap > allowed) | (allowed == 0)
        self._elements += a.size
        self._wrong += int(wrong.sum())

    @property
    def ok(self) -> bool:
        return not (self._misfit or self._wrong)

    def difference(self) -> Difference:
        if self._misfit or (self._random and self.ok):
            return Difference(
                self.name, self.ok, None, self._random, self._misfit or "random: judged by type and shape"
            )
        detail = f"{self._wrong:,} of {self._elements:,} elements"
        detail += f", by up to {self._largest:.3g}" if self._largest else ""
        found = self.distance
        measures = (found.relative_error, found.cosine, found.same_best) if found.elements else ()
        return Difference(self.name, self.ok, self._largest, self._random, "" if self.ok else detail, *measures)


def is_identical(a: Any, b: Any) -> bool:
    tally = Tally("", Tolerance(0, 0))
    tally.add(a, b)
    return tally.ok


def _describe(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"{value.dtype}{list(value.shape)}"
    return f"{len(value)} items" if isinstance(value, list) else type(value).__name__
