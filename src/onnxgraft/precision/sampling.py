"""The feeds of `quantize`: they must be sound, and half of them are kept unseen."""

import contextlib
import functools
import hashlib
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from onnxgraft.errors import GraftError, GraftWarning
from onnxgraft.feeds.feed import AnyFeed, Feed, Sampled, sampled_feeds, spread
from onnxgraft.feeds.generation import Decoder
from onnxgraft.feeds.own_text import feeds_of
from onnxgraft.ir import Array, DType, Value
from onnxgraft.ir.names import settle_names
from onnxgraft.measuring.gauges import as_array, elements_in
from onnxgraft.measuring.reference import Reference, Terms
from onnxgraft.measuring.values import hoisted
from onnxgraft.model import Model
from onnxgraft.ops import Builder, traits
from onnxgraft.precision.observing import can_tap
from onnxgraft.rewrite.dead import prune_model
from onnxgraft.rewrite.inline import inline_functions
from onnxgraft.runtime.session import RefusalError, Session

FITTED_TEXTS, JUDGED_TEXTS = 32, 8
_LEAST_FEEDS, _MOST_FEEDS, _ENOUGH_NUMBERS = 32, 256, 2**16
# Of feeds with many steps, fewer are taken.
_LEAST_LONG_FEEDS, _MOST_STEPS = 8, 2048


class Trial(NamedTuple):
    """What a model is fitted to and judged on."""

    reference: Reference
    fitting: list[Feed]
    unseen: list[Feed]
    # Of a language model's own text: how many tokens are unseen, and how many are fitted to.
    own_tokens: tuple[int, int] | None = None


def trial_of(
    model: Model, terms: Terms, given: Sequence[Feed], writer: Decoder | None, texts: list[list[int]]
) -> Trial:
    """The `texts` that the `writer` has written are mixed in. The error is that on any `given` feeds."""
    if not (writer and texts):
        reference = checked_reference(model, terms, given)
        return Trial(reference, *halves_of(reference.feeds))
    judged = [] if given else feeds_of(writer, texts[:JUDGED_TEXTS], single_steps=1)
    own = feeds_of(writer, texts[len(judged) :], single_steps=0)
    reference = checked_reference(model, terms, given or judged)
    fitting, unseen = halves_of(reference.feeds) if given and reference.feeds[1:] else ([], reference.feeds)
    counts = sum(map(len, texts[: len(judged)])), sum(map(len, texts[len(judged) :]))
    return Trial(reference, fitting + own, unseen, counts)


def needed_feeds(model: Model, feed: AnyFeed) -> Sampled:
    """Of many, so many that each output has enough numbers to be measured by."""
    feeds, total = sampled_feeds(model, feed, _MOST_FEEDS)
    if len(feeds := _distinct(feeds)) <= _LEAST_LONG_FEEDS:
        return Sampled(feeds, total)
    steps = feeds[0].steps()
    count = min(max(_MOST_STEPS // len(steps), _LEAST_LONG_FEEDS), len(feeds))
    if count > _LEAST_FEEDS:
        with contextlib.suppress(RefusalError):  # the reference run tells of it
            sizes = map(elements_in, Session(model, isolated=True).run(steps[0]).values())
            count = min(count, max(_ENOUGH_NUMBERS // (len(steps) * min(sizes) or 1), _LEAST_FEEDS))
    return spread(feeds, count)._replace(total=total)


def _distinct(feeds: Sequence[Feed]) -> list[Feed]:
    """A copy of a sample to which the weights were fitted would pass for an unseen one."""
    firsts: dict[bytes, Feed] = {}
    for feed in feeds:
        firsts.setdefault(_digest(feed.steps()), feed)
    return list(firsts.values())


def _digest(data: Any) -> bytes:
    """The same for equal inputs, however they lie in memory."""
    if isinstance(data, Mapping):
        return _digest(sorted(data.items()))
    if isinstance(data, list | tuple):
        return hashlib.sha256(b"".join(map(_digest, data))).digest()
    array = np.asarray(data)
    content = repr(array.tolist()).encode() if array.dtype == object else array.tobytes()
    return hashlib.sha256(f"{array.dtype}{array.shape}".encode() + content).digest()


def checked_reference(model: Model, terms: Terms, given: Sequence[Feed]) -> Reference:
    feeds = _at_least_two(model, given)
    infinite: dict[Feed, list[str]] = {}
    for feed, inputs in ((one, step) for one in feeds for step in one.steps()):
        for name in _holding(np.isnan, inputs):
            raise GraftError(f"{feed.label}: the input {name!r} holds NaN")
        if names := _holding(np.isinf, inputs):
            infinite[feed] = names
    try:
        reference = Reference(model, model, ("the model", "the quantised model"), terms, measured=True, feeds=feeds)
    except RefusalError as error:
        if "cannot load" not in str(error):
            raise
        raise GraftError(f"{error}. Without a feed nothing is run, so it can be quantised that way") from None
    for feed, steps, count, unrepeatable in reference.runs:
        for name in (
            name for step in steps()[:count] for name in _holding(np.isnan, step) if name in reference.outputs
        ):
            for cause in infinite.get(feed, ()):
                raise GraftError(f"{feed.label}: the input {cause!r} holds infinity, and the model gives NaN")
            raise GraftError(f"{feed.label}: the model itself gives NaN in {name!r}; `compare --values` finds where")
        for name in unrepeatable:
            raise GraftError(
                f"the output {name!r} differs between two runs on {feed.label}, through an operator that we do not "
                "know, so no error can be measured. Quantise without a feed"
            )
    if spoiling := _reaching_products(model, infinite):
        names, more = infinite[spoiling[0]], f" (and {len(spoiling) - 1:,} more)" * (len(spoiling) > 1)
        message = (
            f"{spoiling[0].label}{more}: the infinity in {' or '.join(map(repr, names))} reaches a product, "
            "which may then stay in float; leave such samples out, unless real inputs are like them"
        )
        warnings.warn(message, GraftWarning, stacklevel=4)
    return reference


def halves_of(feeds: Sequence[Feed]) -> tuple[list[Feed], list[Feed]]:
    """Those for fitting weights, and those on which the error is measured."""
    if len(feeds) == 1:
        message = "with one sample, the error is measured on what the weights were fitted to; give more"
        warnings.warn(message, GraftWarning, stacklevel=4)
    # In this order (ABBABAAB) neither sorted nor alternating feeds all land on one side.
    fitting = [feed for number, feed in enumerate(feeds) if number.bit_count() % 2 == 0]
    return fitting, [feed for feed in feeds if feed not in fitting] or fitting


def _holding(test: Callable[[Array], Array], values: Mapping[str, Any]) -> list[str]:
    arrays = {name: as_array(data) for name, data in values.items()}
    return [name for name, x in arrays.items() if x is not None and x.dtype.kind == "f" and test(x).any()]


def _reaching_products(model: Model, infinite: Mapping[Feed, list[str]]) -> list[Feed]:
    """The feeds whose infinities get as far as a product. Those of a mask end before, as in a Softmax."""
    if not infinite:
        return []
    inline_functions(copy := model.copy())
    inputs = [value for value in copy.graph.inputs if any(value.name in names for names in infinite.values())]
    factors = [
        value
        for value in traits.downstream(inputs, lambda node, _: not traits.multiplies(node))
        if any(traits.multiplies(node) and value in node.inputs[:2] for node in value.readers)
    ]
    if not (alarms := [_nan_unless_finite(value) for value in factors if can_tap(value.graph)]):
        return []
    for number, value in enumerate(alarms):
        value.name, value.dtype, value.shape = f"alarm {number}", DType.FLOAT, (-1,)
    copy.graph.outputs = alarms
    prune_model(copy)
    settle_names(copy.graph)
    session = Session(copy, isolated=True)
    return [feed for feed in infinite if _holding(np.isnan, session.run(feed.inputs()))]


def _nan_unless_finite(value: Value) -> Value:
    assert value.graph
    op = Builder(value.graph)
    flat = op.Cast(op.Reshape(value, [-1]), to=int(DType.FLOAT))
    return hoisted(op.ReduceSum(op.Sub(flat, flat)))


def _at_least_two(model: Model, feeds: Sequence[Feed]) -> Sequence[Feed]:
    """One feed is cut in two if it is a batch: all inputs have one open first axis, and so do all outputs."""
    inputs, *later = feeds[0].steps()
    values = [*(value for value in model.graph.inputs if value.name in inputs), *model.graph.outputs]
    is_open = all(isinstance(x, np.ndarray) and x.ndim > 1 for x in inputs.values()) and all(
        value.shape and not isinstance(value.shape[0], int) for value in values
    )
    if (
        len(feeds) > 1
        or later
        or not is_open
        or len(sizes := {len(array) for array in inputs.values()}) != 1
        or min(sizes) < 2
    ):
        return feeds

    def half(which: int) -> dict[str, Any]:
        return {name: np.array_split(array, 2)[which] for name, array in feeds[0].inputs().items()}

    return [Feed.of(feeds[0].label, functools.partial(half, which)) for which in (0, 1)]
