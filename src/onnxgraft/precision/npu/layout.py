"""Which nodes can run on integers, and which values share a scale."""

import dataclasses
import math
from collections.abc import Callable, Container, Iterator, Mapping, Sequence

from onnxgraft.ir import DType, Node, Value
from onnxgraft.measuring.values import bytes_in
from onnxgraft.ops import traits
from onnxgraft.ops.traits import Trait
from onnxgraft.precision.histogram import Histogram
from onnxgraft.precision.keeping import is_kept
from onnxgraft.precision.npu.ranges import Ranges
from onnxgraft.precision.npu.weights import has_weights
from onnxgraft.precision.spans import Span, limits_of
from onnxgraft.targets import Npu
from onnxgraft.targets.npu.operators import FLOATS, WIDTHS, kind_of, rank_of, ranks

# They do not move elements, but their results lie among those of their first operand.
_SELECTING = frozenset("GlobalMaxPool MaxPool ReduceMax ReduceMin Resize TopK".split())
# Their further floats are settings, which the compiler reads as they are.
_WITH_SETTINGS = frozenset({"Clip", "Pad", "Resize"})
# The parts of a Concat share its scale if that is at most so many times their own, and stay apart if it is far larger.
_ALIKE, _FAR_APART = 2, 32


def floats_of(values: Sequence[Value]) -> list[Value]:
    return [value for value in values if value.dtype == DType.FLOAT and value.is_used]


def has_fixed_sizes(node: Node) -> bool:
    values = (value for value in (*node.inputs, *node.outputs) if value.is_used and not value.omitted)
    return not node.is_opaque and all(value.const or bytes_in(value) for value in values)


def data_of(node: Node) -> list[Value]:
    """The operands that become unsigned codes."""
    return floats_of(node.inputs[:1] if node.op in _WITH_SETTINGS or has_weights(node) else node.inputs)


def _hands_on(node: Node, value: Value) -> bool:
    moves = traits.has(node, Trait.MOVED) and node["reduction"] in (None, "none")
    overshoots = node.op == "Resize" and node["mode"] == "cubic"
    selects = node.op in _SELECTING or limits_of(node) is not None
    return (moves or selects) and not overshoots and value in data_of(node)


def is_mover(node: Node) -> bool:
    return any(_hands_on(node, value) for value in node.inputs)


@dataclasses.dataclass(eq=False)
class Group:
    """Values with one scale, since the nodes between them only move elements."""

    values: list[Value]
    # By the bits.
    spans: dict[int, Span]
    # The nodes that compute or read its values, without those that move them.
    nodes: list[Node] = dataclasses.field(default_factory=list)
    movers: list[Node] = dataclasses.field(default_factory=list)


class Layout:
    def __init__(
        self,
        nodes: Sequence[Node],
        target: Npu,
        observe: Callable[[list[Value]], Mapping[Value, Histogram]],
        of_unknown_level: Container[Value],
    ) -> None:
        self.nodes, self._target = nodes, target
        # The nodes that stay in float, each with the reason.
        self.floating = {node: reason for node in nodes if (reason := self._objection(node))}
        ends = (value for node in nodes if has_fixed_sizes(node) for value in self.ends(node))
        varying = [value for value in dict.fromkeys(ends) if not value.const]
        self.ranges = Ranges(nodes, observe(varying), _hands_on, of_unknown_level)
        for node in (node for node in nodes if node not in self.floating):
            if reason := next(filter(None, map(self._why_no_scale, self.ends(node))), "") or self._why_too_steep(node):
                self.floating[node] = reason
        for node in (node for node in nodes if node.op == "Concat" and node not in self.floating):
            self.floating |= dict.fromkeys(self._kept_apart(node), "it holds parts whose ranges are far apart")
        self.group_of: dict[Value, Group] = {}
        for node in (node for node in nodes if node not in self.floating):
            self._place(node)
        self.groups = list(dict.fromkeys(self.group_of.values()))

    @staticmethod
    def ends(node: Node) -> list[Value]:
        return [*data_of(node), *floats_of(node.outputs)]

    def _objection(self, node: Node) -> str:
        if is_kept(node):
            return "it is to be kept"
        if not has_fixed_sizes(node):
            return f"the sizes around {node.op} are not fixed"
        if self._target.takes(node, 16):
            return ""
        if self._target.takes(node, FLOATS):
            return f"the NPU lacks {kind_of(node)} on integers"
        has_other_ranks = bool(ranks().get((kind_of(node), 16)))
        return f"the NPU lacks {kind_of(node)}{f' at rank {rank_of(node)}' * has_other_ranks}"

    def _why_no_scale(self, value: Value) -> str:
        width = self.ranges.span(value, 16).width
        if not math.isfinite(width):
            return f"{value.name!r} holds infinity or NaN"
        return "" if width or value.const else f"the feed shows no range of {value.name!r}"

    def _why_too_steep(self, node: Node) -> str:
        """A node that makes steps some thousand times finer is wrong, or does not compile."""
        if is_mover(node) or not any(map(self.ranges.is_cut_to_a_sliver, node.outputs)):
            return ""
        # Products are the exception, and a Mul is one unless a Where follows.
        moved = traits.downstream(node.outputs, lambda reader, _: is_mover(reader))
        is_safe = traits.multiplies(node) or (node.op == "Mul" and all(value.op != "Where" for value in moved))
        return "" if is_safe else "less than a thousandth of its range counts"

    def _kept_apart(self, concat: Node) -> Iterator[Node]:
        """The nodes that hold parts such as boxes and scores together, until they are cut apart again or given out."""
        widths = [self.ranges.span(x, 16).width for x in data_of(concat) if not x.const]
        if max(widths, default=0) <= _FAR_APART * min(widths, default=0):
            return
        size = bytes_in(concat.output)
        later = traits.downstream([concat.output], lambda node, x: is_mover(node) and bytes_in(x) >= size)
        readers = [node for value in later if bytes_in(value) >= size for node in value.readers]
        if all(map(is_mover, readers)):
            yield from (concat, *readers)

    def _group(self, value: Value) -> Group:
        if value not in self.group_of:
            self.group_of[value] = Group([value], self._spans(value))
        return self.group_of[value]

    def _spans(self, value: Value) -> dict[int, Span]:
        return {bits: self.ranges.span(value, bits) for bits in WIDTHS}

    def _place(self, node: Node) -> None:
        results = floats_of(node.outputs)
        if not (results and is_mover(node)):
            for group in dict.fromkeys(self._group(value) for value in self.ends(node) if not value.const):
                group.nodes.append(node)
            return
        parts = [self._spans(value) if value.const else self._group(value).spans for value in data_of(node)]
        joined = Group(results, {bits: Span.around(part[bits] for part in parts) for bits in WIDTHS}, movers=[node])
        sources = list(dict.fromkeys(self.group_of[value] for value in data_of(node) if not value.const))
        for source in sources:
            if joined.spans[8].width <= _ALIKE * source.spans[8].width:
                joined.values = source.values + joined.values
                joined.nodes += [other for other in source.nodes if other not in joined.nodes]
                joined.movers = source.movers + joined.movers
        self.group_of.update(dict.fromkeys(joined.values, joined))
