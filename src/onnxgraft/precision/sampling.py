"""The feeds of `quantize`: they must be sound, and half of them are kept unseen."""

import functools
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from onnxgraft.errors import GraftError, GraftWarning
from onnxgraft.feeds.feed import Feed, feeds_for
from onnxgraft.measuring.gauges import as_array
from onnxgraft.measuring.reference import Reference, Terms
from onnxgraft.model import Model
from onnxgraft.runtime.session import RefusalError


def checked_reference(model: Model, terms: Terms) -> Reference:
    assert terms.feed is not None
    feeds = _at_least_two(model, feeds_for(model, terms.feed))
    for feed in feeds:
        for name in _holding_nan(feed.inputs()):
            raise GraftError(f"{feed.label}: the input {name!r} holds NaN")
    try:
        reference = Reference(model, model, ("the model", "the quantised model"), terms, measured=True, feeds=feeds)
    except RefusalError as error:
        if "cannot load" not in str(error):
            raise
        raise GraftError(f"{error}. Without a feed nothing is run, so it can be quantised that way") from None
    for feed, steps, unrepeatable in reference.runs:
        for name in (name for name in _holding_nan(steps()[0]) if name in reference.outputs):
            raise GraftError(f"{feed.label}: the model itself gives NaN in {name!r}; `compare --values` finds where")
        for name in unrepeatable:
            raise GraftError(
                f"the output {name!r} differs between two runs on {feed.label}, through an operator that we do not "
                "know, so no error can be measured. Quantise without a feed"
            )
    return reference


def halves_of(feeds: Sequence[Feed]) -> tuple[list[Feed], list[Feed]]:
    """Those for fitting scales, and those on which the error is measured."""
    if len(feeds) == 1:
        message = "with one sample, the error is measured on what the scales were fitted to; give more"
        warnings.warn(message, GraftWarning, stacklevel=4)
    # In this order (ABBABAAB) neither sorted nor alternating feeds all land on one side.
    fitting = [feed for number, feed in enumerate(feeds) if number.bit_count() % 2 == 0]
    return fitting, [feed for feed in feeds if feed not in fitting] or fitting


def _holding_nan(values: Mapping[str, Any]) -> list[str]:
    arrays = {name: as_array(data) for name, data in values.items()}
    return [name for name, x in arrays.items() if x is not None and x.dtype.kind == "f" and np.isnan(x).any()]


def _at_least_two(model: Model, feeds: Sequence[Feed]) -> Sequence[Feed]:
    """One feed is cut in two if it is a batch: all inputs have one open first axis, and so do all outputs."""
    inputs = feeds[0].inputs()
    values = [*(value for value in model.graph.inputs if value.name in inputs), *model.graph.outputs]
    is_open = all(value.shape and not isinstance(value.shape[0], int) for value in values)
    if len(feeds) > 1 or not is_open or len(sizes := {len(array) for array in inputs.values()}) != 1 or min(sizes) < 2:
        return feeds

    def half(start: int) -> dict[str, Any]:
        return {name: array[start::2] for name, array in feeds[0].inputs().items()}

    return [Feed(feeds[0].label, functools.partial(half, start)) for start in (0, 1)]
