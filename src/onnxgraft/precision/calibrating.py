"""The numbers that values take on the feed, for scales that are fixed and for the limits of float16.

All feeds count: half of a few would miss much of what a value can be.
"""

import math
from collections.abc import Iterable, Mapping

import numpy as np

from onnxgraft.ir import Value
from onnxgraft.measuring.reference import Reference
from onnxgraft.measuring.values import bytes_in
from onnxgraft.model import Model
from onnxgraft.ops import Builder, traits
from onnxgraft.precision.histogram import Histogram
from onnxgraft.precision.observing import can_tap, flat, tapped_runs
from onnxgraft.precision.spans import EVERYTHING, Span, limits_of, reach_of_exp, telling_span
from onnxgraft.precision.twin import Twin

# The second is what a value of unknown size counts as.
_BYTES_AT_ONCE, _USUAL_BYTES = 1 << 28, 1 << 22


def histograms(typed: Model, base: Model, values: Iterable[Value], reference: Reference) -> dict[Value, Histogram]:
    """That of a value which was never computed is empty."""
    found, batches = {value: Histogram() for value in values}, dict[int, list[Value]]()
    tapped = [value for value in found if can_tap(value.graph)]
    for value, so_far in zip(tapped, np.cumsum([bytes_in(x) or _USUAL_BYTES for x in tapped]), strict=True):
        batches.setdefault(so_far // _BYTES_AT_ONCE, []).append(value)
    for batch in batches.values():
        twin = Twin(typed, base)
        taps = [flat(_as_it_counts(twin, value)) for value in batch]
        for arrays in tapped_runs(twin.model, taps, reference.feeds, reference):
            for value, array in zip(batch, arrays, strict=True):
                if array.size:
                    found[value].add(array)
    return found


def spans_of_8_bits(found: Mapping[Value, Histogram]) -> dict[Value, Span]:
    """What the codes of each value cover. A range of 0 says only that the feed held nothing there, and gives none."""
    return {x: _span_of(x, numbers) for x, numbers in found.items() if 0 < numbers.extremes().width < math.inf}


def _span_of(value: Value, numbers: Histogram) -> Span:
    """Its ends do the work of a Clip before it, so they must not reach further."""
    needs = [telling_span(node, value, 8) for node in value.readers] + [EVERYTHING] * value.is_output
    # Where all numbers are below 0, what a Sigmoid makes of them is tiny, and yet all that there is.
    needed = Span.around(needs) if numbers.extremes().high > 0 else EVERYTHING
    needed = needed.within((value.producer and limits_of(value.producer)) or EVERYTHING)
    # A product averages, but in an output the few largest numbers may be all that counts.
    is_final = any(x.is_output for x in traits.downstream([value], lambda node, _: not traits.multiplies(node)))
    return numbers.expected(needed) if is_final else numbers.closest(needed)


def _as_it_counts(twin: Twin, value: Value) -> Value:
    """With the numbers raised that are so low that it makes no difference how low."""
    if not value.has_one_reader or (node := value.readers[0]).graph is not value.graph:
        return twin.values[value]
    x, op = twin.values[value], twin.builder(node)
    if node.op == "Softmax" and value.shape and isinstance(count := value.shape[node["axis"]], int):
        reach = reach_of_exp(8) + math.log(count or 1)
        return op.Max(x, op.Sub(op.ReduceMax(x, axes=[node["axis"]]), np.float32(reach)))
    if node.op == "Add" and node.output.has_one_reader and node.output.readers[0].op == "Relu":
        for other in (twin.values[y] for y in node.inputs if y is not value and y.shape == value.shape):
            return op.Max(x, op.Neg(op.Relu(other)))
    return x


def extremes(twin: Twin, values: Iterable[Value], reference: Reference) -> dict[Value, Span]:
    """With 0, and NaN counts as infinite. A value that was never computed is missing. It uses up the twin."""
    tapped, found = [value for value in values if can_tap(value.graph)], dict[Value, Span]()
    taps = [_ends(twin.values[value]) for value in tapped]
    for arrays in tapped_runs(twin.model, taps, reference.feeds, reference) if taps else ():
        for value, ends in zip(tapped, arrays, strict=True):
            if ends.size:
                numbers = np.nan_to_num([*ends, *found.get(value, ())], nan=np.inf, posinf=np.inf, neginf=-np.inf)
                found[value] = Span(float(numbers.min()), float(numbers.max()))
    return found


def _ends(value: Value) -> Value:
    assert value.graph
    op = Builder(value.graph)
    with_zero = op.Concat(flat(value), np.zeros(1, np.float32), axis=0)
    return op.Concat(op.ReduceMin(with_zero), op.ReduceMax(with_zero), axis=0)
