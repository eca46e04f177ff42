"""Choosing a form for each layer: the cheapest model whose measured error is within the budget."""

import bisect
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias, TypeVar

import numpy as np

from onnxgraft.ir import Array
from onnxgraft.precision.costs import Cost
from onnxgraft.precision.equalizing import Fit
from onnxgraft.precision.forms import Form

Ladders: TypeAlias = Mapping[Fit, Mapping[Form, Cost]]
T = TypeVar("T")


def first_within(choices: Sequence[T], is_within: Callable[[T], bool]) -> T:
    """Later choices are closer, and the last is taken untried. An early one is likely, so the strides grow."""
    low, high, last = 0, 0, len(choices) - 1
    while high < last and not is_within(choices[high]):
        low, high = high + 1, min(max(3 * high, last // 16, 1), last)
    return choices[bisect.bisect_left(choices, True, low, high, key=is_within)]


def predicted(fit: Fit, form: Form, probed: Form, harm: Array) -> Array:
    """The squared errors of a form, from those measured for another."""
    return harm * (fit.noise(form) / (fit.noise(probed) or 1))


def refinements(ladders: Ladders, harms: Mapping[Fit, Array], worth_of_time: float) -> list[dict[Fit, Form]]:
    """From the roughest model to the original. Each step takes most from the worst output's error, for its cost."""
    chosen = {fit: next(iter(ladder)) for fit, ladder in ladders.items()}
    time, size = (
        sum(column) or 1 for column in zip(*(ladders[fit][form] for fit, form in chosen.items()), strict=True)
    )
    options = [(fit, form) for fit, ladder in ladders.items() for form in ladder]
    owners = np.array([number for number, ladder in enumerate(ladders.values()) for _ in ladder])
    costs = np.array(
        [worth_of_time * ladders[fit][form].time / time + ladders[fit][form].size / size for fit, form in options]
    )
    errors = np.array([predicted(fit, form, chosen[fit], harms[fit] + 1e-12) for fit, form in options])
    current, path = np.searchsorted(owners, np.arange(len(ladders))), [dict(chosen)]
    while True:
        total = errors[current].sum(0)
        # Outputs that are almost the worst count too, or they would take turns.
        weights = (total / (total.max() or 1)) ** 4
        gains = (errors[current[owners]] - errors) @ weights
        worth = np.where(
            np.arange(len(options)) > current[owners], gains / np.maximum(costs - costs[current[owners]], 1e-9), 0
        )
        if worth[best := int(worth.argmax())] <= 0:
            return [*path, dict.fromkeys(ladders, Form.AS_IT_WAS)]
        current[owners[best]] = best
        path.append(path[-1] | dict([options[best]]))
