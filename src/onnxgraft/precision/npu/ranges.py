"""The span that each value's codes must cover: what the feed shows, less what makes no difference to its readers."""

import math
from collections.abc import Callable, Container, Iterator, Mapping, Sequence

import numpy as np

from onnxgraft.ir import DType, Node, Value
from onnxgraft.ops import traits
from onnxgraft.ops.patterns import scalar
from onnxgraft.ops.traits import Trait
from onnxgraft.precision.histogram import Histogram, extremes_of
from onnxgraft.precision.npu.epsilons import NOT_NEGATIVE, bounds_in
from onnxgraft.precision.npu.weights import has_weights
from onnxgraft.precision.spans import EVERYTHING, MASKING, Span, limits_of, telling_span

# Other inputs reach further than the feed, so this share of a span is added at both ends.
_HEADROOM = {8: 0.05, 16: 0.1}
# Where the feed does not show how loud an input can be, 2 of 16 bits are for louder ones.
_LOUDER = 4
# A little short of 1, which would take a step of 16 bits that is twice as large.
_UNIT, _SIGNED_UNIT = Span(0, 1 - 2**-16), Span(-1, 1 - 2**-14)
# The NPU's faults begin at about a tenth of this share.
_SLIVER = 1e-3
# In it, 1 is a whole number of steps.
_FLAGS = Span(-127 / 64, 127 / 64)
_RESULTS = {"Softmax": _UNIT, "Sigmoid": _UNIT, "HardSigmoid": _UNIT}
# A mask that is so far below all scores has the same effect as a larger one.
_BELOW_THE_SCORES, _DEPTH, _HEADROOM_OF_SCORES = 16, 3, 0.25
_CARRY_MASKS = ("Add", "Sub", "Mul", "Div", "Min", "Max", "Where", "Neg", "Sum")


class Ranges:
    """`hands_on` says whether a node's results are some of the numbers of this operand."""

    def __init__(
        self,
        nodes: Sequence[Node],
        seen: Mapping[Value, Histogram],
        hands_on: Callable[[Node, Value], bool],
        of_unknown_level: Container[Value],
    ) -> None:
        self._seen, self._hands_on, self.of_unknown_level = seen, hands_on, of_unknown_level
        # The values that hold a mask, each with its span; and the noughts and ones from which masks are made.
        self._masks: dict[Value, Span] = {}
        self._flags = {node.output for node in nodes if node.op == "Cast" and node.inputs[0].dtype == DType.BOOL}
        self._find_masks(nodes)
        self._tight = _without_room(nodes, of_unknown_level)
        self._bounds = bounds_in(nodes)
        self._needed: dict[tuple[Value, int], Span] = {}
        # Those whose few largest numbers are the ones that count.
        self._ranked = set[Value]()
        for value in _backwards(nodes):
            self._follow(value)
        factors = (node.inputs[0] for node in nodes if has_weights(node))
        peaked = (x for x in factors if x in seen and seen[x].has_rare_peaks())
        # The values from which rare peaks are made. The feed has too few of these to show what rounding does to them.
        self.before_rare_peaks = set(traits.reached(peaked, lambda value: value.operands))

    def _follow(self, value: Value) -> None:
        """After the results of its readers."""
        for bits in _HEADROOM:
            needs = [EVERYTHING] * value.is_output
            for node in value.readers:
                if self._hands_on(node, value):
                    later = Span.around(self._needed.get((result, bits), EVERYTHING) for result in node.outputs)
                    needs.append(later.within(limits_of(node) or EVERYTHING))
                else:
                    needs.append(telling_span(node, value, bits))
            self._needed[value, bits] = Span.around(needs)
        if value.is_output or any(
            node.op in ("Softmax", "LogSoftmax", "Exp")
            or (node.op == "Sigmoid" and value.has_one_reader)
            or traits.has(node, Trait.RANKED)
            or (self._hands_on(node, value) and not self._ranked.isdisjoint(node.outputs))
            for node in value.readers
        ):
            self._ranked.add(value)

    def extremes(self, value: Value, below: float = math.inf) -> Span:
        if value in self._seen:
            return self._seen[value].extremes(below)
        if value.const is None or value.dtype != DType.FLOAT:
            return Span(0, 0)
        numbers = value.numpy()
        return extremes_of(numbers if below == math.inf else numbers[np.abs(numbers) < below])

    def is_cut_to_a_sliver(self, value: Value) -> bool:
        """Whether its readers tell only a very small part of its range apart."""
        seen = self.extremes(value)
        return seen.within(self._needed[value, 16]).width < _SLIVER * seen.width

    def lost_bounds(self, value: Value, step: float) -> Span | None:
        """What an epsilon of less than a step keeps it within. The feed may show that it goes lower, or below 0."""
        low, high = self._bounds.get(value, NOT_NEGATIVE)
        return Span(least, high) if low < step and (least := min(low, self._seen[value].least)) > 0 else None

    def _is_a_mask(self, source: Value) -> bool:
        """An input that is 0 in all samples is a mask without padding. A smaller constant is one if flags select it."""
        if (peak := max(map(abs, self.extremes(source)))) >= MASKING or not source.const:
            return not 0 < peak < MASKING
        others = [x for node in source.readers if node.op == "Mul" for x in node.inputs if x is not source]
        flags = traits.upstream(others, Trait.ELEMENTWISE, Trait.MOVED)
        is_flagged = bool(others) and not any(x.producer and traits.multiplies(x.producer) for x in flags)
        return peak >= _BELOW_THE_SCORES and (is_flagged or any(node.op == "Where" for node in source.readers))

    def _find_masks(self, nodes: Sequence[Node]) -> None:
        """By the constants too, since a feed may have no padding."""

        def carries(node: Node) -> bool:
            return node.op in _CARRY_MASKS or traits.has(node, Trait.MOVED)

        def ends_in_softmax(value: Value) -> bool:
            return value in leading and not value.is_output

        leading = set[Value]()
        for value in _backwards(nodes):
            onward = (n.op == "Softmax" or (carries(n) and all(map(ends_in_softmax, n.outputs))) for n in value.readers)
            if value.dtype == DType.FLOAT and value.readers and all(onward):
                leading.add(value)
        sources = (x for x in leading if not x.producer and self._is_a_mask(x))
        masked = leading.intersection(traits.downstream(sources, lambda node, _: node.op != "Softmax"))
        depths = dict[Value, float]()
        for node in reversed(nodes):
            operands = [value for value in node.inputs if value in masked]
            if operands and node.op == "Softmax":
                added = traits.reached(operands, lambda x: x.operands if x in masked and x.op == "Add" else ())
                scores = Span.around(self.extremes(x, MASKING) for x in added).widened(_HEADROOM_OF_SCORES)
                self._masks[operands[0]] = Span(scores.low - _BELOW_THE_SCORES, scores.high + _BELOW_THE_SCORES / 4)
                depths[operands[0]] = _DEPTH * scores.width + 2 * _BELOW_THE_SCORES
            elif operands:
                depth = max(depths.get(result, 0) for result in node.outputs)
                for other in (x for x in node.inputs if x not in masked and node.op in ("Mul", "Div", "Where")):
                    if (factor := scalar(other)) and node.op != "Where":
                        depth *= abs(factor) ** (1 if node.op == "Div" else -1)
                    elif node.op != "Where" or other is node.inputs[0]:
                        self._flags.update(traits.upstream([other], Trait.ELEMENTWISE, Trait.MOVED))
                for value in operands:
                    depths[value] = depth = max(depths.get(value, 0), depth)
                    self._masks[value] = Span(-depth, depth)

    def span(self, value: Value, bits: int) -> Span:
        """Its width is 0 or infinite if the feed does not show one."""
        if mask := self._masks.get(value):
            return self.extremes(value).within(mask) if value.const else mask
        needed, seen = self._needed[value, bits], self.extremes(value)
        if value.const:
            return seen
        if value in self._flags and max(map(abs, seen)) <= 1:
            return _FLAGS
        if known := _RESULTS.get(value.op) or (traits.has(value.producer, Trait.BOUNDED) and _SIGNED_UNIT):
            return known
        expected = self._seen[value].expected(needed)
        if not math.isfinite(expected.width):
            return expected
        if value in self.of_unknown_level and value not in self._tight:
            return Span(*(_LOUDER * end for end in expected.widened(_HEADROOM[16]))).within(needed)
        if bits > 8 or value in self._ranked:
            return expected.widened(_HEADROOM[bits]).within(needed)
        return self._seen[value].closest(needed)


def _without_room(nodes: Sequence[Node], of_unknown_level: Container[Value]) -> set[Value]:
    """In a product of two values, the NPU's own error grows with both their ranges, and no CPU shows it.

    Where both follow the level, a quiet input has few digits left in the result. Small scores need none.
    """
    products = [node for node in nodes if node.op == "MatMul" and not any(x.const for x in node.inputs)]
    weighed = (node.inputs[0] for node in nodes if node.op == "Softmax")
    scores = set(traits.upstream(weighed, Trait.ELEMENTWISE, Trait.MOVED))
    squares = {node.output for node in products if all(x in of_unknown_level for x in node.inputs)} - scores
    return set(traits.upstream((x for node in products for x in node.inputs), Trait.MOVED)) | squares


def _backwards(nodes: Sequence[Node]) -> Iterator[Value]:
    """Each value after the results of its readers."""
    sources = dict.fromkeys(value for node in nodes for value in node.inputs if not value.producer)
    return reversed([*sources, *(value for node in nodes for value in node.outputs)])
