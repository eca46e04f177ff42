"""Running two models on the same inputs, and measuring how their outputs differ."""

import dataclasses
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import numpy.typing as npt

from onnxgraft.errors import GraftError
from onnxgraft.model import Model
from onnxgraft.ops.effects import has_side_effects
from onnxgraft.runtime.feeds import checked_feed, generated_feed, required_inputs
from onnxgraft.runtime.session import Session

# (atol, rtol) by the bytes of a float. Other types must be equal.
_TOLERANCES = {2: (1e-2, 1e-2), 4: (1e-4, 1e-3), 8: (1e-9, 1e-7)}
# (batch, length) to try, until the model has run at two sizes.
_SIZES = ((1, 7), (2, 32), (1, 64), (1, 224), (1, 1))


@dataclasses.dataclass(frozen=True)
class Difference:
    """How one output of two models differs, over all runs."""

    name: str
    ok: bool
    # The largest absolute difference; None where values were not compared.
    max_difference: float | None
    # Whether the output changes between two runs of the first model alone.
    random: bool = False
    detail: str = ""


@dataclasses.dataclass(frozen=True)
class Comparison:
    """What `compare` found. It is true if the models agree."""

    outputs: tuple[Difference, ...]
    runs: int

    @property
    def ok(self) -> bool:
        return all(output.ok for output in self.outputs)

    def __bool__(self) -> bool:
        return self.ok


def require_same(original: Model, result: Model, feed: Mapping[str, npt.ArrayLike] | None) -> None:
    comparison = compare_models(original, result, ("the original", "the result"), feed, None, None)
    for output in comparison.outputs:
        if not output.ok:
            raise GraftError(f"the check failed: the output {output.name!r} differs: {output.detail}")


def compare_models(
    a: Model,
    b: Model,
    labels: tuple[str, str],
    feed: Mapping[str, npt.ArrayLike] | None,
    atol: float | None,
    rtol: float | None,
) -> Comparison:
    for model, other, label in ((a, b, labels[1]), (b, a, labels[0])):
        names = dict.fromkeys(value.name for value in other.graph.inputs)
        for value in required_inputs(model):
            if value.name not in names:
                raise GraftError(f"{label} has no input {value.name!r}; its inputs are {', '.join(map(repr, names))}")
    first, second = Session(a, labels[0]), Session(b, labels[1])
    may_be_random = any(map(has_side_effects, a.walk()))
    found: dict[str, list[Difference]] = {name: [] for name in first.outputs + second.outputs}
    runs = 0
    for inputs, expected in _runs(a, b, first, feed):
        runs += 1
        again = [first.run_interruptibly(inputs) for _ in range(3 if may_be_random else 0)]
        got = second.run_interruptibly(inputs)
        for name, differences in found.items():
            if name not in expected or name not in got:
                differences.append(Difference(name, False, None, detail=f"{labels[name in expected]} lacks it"))
                continue
            repeats = [repeat[name] for repeat in again if not _measure(name, expected[name], repeat[name], 0, 0).ok]
            if repeats:
                differences.append(_measure_random(name, expected[name], repeats, got[name]))
            else:
                differences.append(_measure(name, expected[name], got[name], atol, rtol))
    return Comparison(tuple(_worst(differences) for differences in found.values()), runs)


def _runs(
    a: Model, b: Model, session: Session, feed: Mapping[str, npt.ArrayLike] | None
) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    if feed is not None:
        inputs = checked_feed(a, feed)
        yield inputs, session.run_interruptibly(inputs)
        return
    runs, failures = 0, []
    for batch, length in _SIZES:
        try:
            inputs = generated_feed(a, b, batch, length)
            outputs = session.run_interruptibly(inputs)
        except GraftError as error:
            failures.append(error)
            continue
        yield inputs, outputs
        if (runs := runs + 1) == 2:
            return
    if not runs:
        raise GraftError(f"generated inputs do not work, so give real ones with --feed FILE.npz (feed=): {failures[0]}")


def _worst(differences: list[Difference]) -> Difference:
    return max(differences, key=lambda d: (not d.ok, d.random, d.max_difference or 0))


def _describe(output: Any) -> str:
    if isinstance(output, np.ndarray):
        return f"{output.dtype}{list(output.shape)}"
    return f"{len(output)} items" if isinstance(output, list) else type(output).__name__


def _measure_random(name: str, a: Any, repeats: list[Any], b: Any) -> Difference:
    same = _describe(a) == _describe(b)
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray) and any(a.shape != again.shape for again in repeats):
        same = (a.dtype, a.ndim) == (b.dtype, b.ndim)  # its sizes are random too
    detail = "random: judged by type and shape" if same else f"{_describe(a)} against {_describe(b)}"
    return Difference(name, same, None, True, detail)


def _measure(name: str, a: Any, b: Any, atol: float | None, rtol: float | None) -> Difference:
    if _describe(a) != _describe(b) or (isinstance(a, dict) and a.keys() != b.keys()):
        return Difference(name, False, None, detail=f"{_describe(a)} against {_describe(b)}")
    if isinstance(a, dict):
        a, b = (np.array([mapping[key] for key in a], np.float32) for mapping in (a, b))
    if isinstance(a, list):
        items = [_measure(name, x, y, atol, rtol) for x, y in zip(a, b, strict=True)]
        return _worst([Difference(name, True, 0.0), *items])
    a, b = np.asarray(a), np.asarray(b)
    wrong, largest = np.asarray(a != b), None
    if a.dtype.kind in "fiu":
        default_atol, default_rtol = _TOLERANCES[a.itemsize] if a.dtype.kind == "f" else (0, 0)
        wrong &= ~(np.isnan(a) & np.isnan(b))
        x, y = a[wrong].astype(np.float64), b[wrong].astype(np.float64)
        gap = np.nan_to_num(np.abs(x - y), nan=math.inf, posinf=math.inf)
        largest = float(gap.max(initial=0))
        allowed = (default_atol if atol is None else atol) + (default_rtol if rtol is None else rtol) * np.nan_to_num(
            np.abs(x), posinf=0
        )
        wrong = (gap > allowed) | (allowed == 0)
    count = int(wrong.sum())
    detail = f"{count:,} of {a.size:,} elements" + (f", by up to {largest:.3g}" if largest else "")
    return Difference(name, not count, largest, detail=detail if count else "")
