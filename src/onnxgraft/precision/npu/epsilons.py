"""How far the epsilons of a model keep its values from 0."""

import math
from collections.abc import Iterable

from onnxgraft.ir import DType, Node, Value
from onnxgraft.ops import traits
from onnxgraft.ops.patterns import scalar
from onnxgraft.ops.traits import Trait
from onnxgraft.precision.spans import EVERYTHING, Span, limits_of

NOT_NEGATIVE = Span(0, math.inf)


def bounds_in(nodes: Iterable[Node]) -> dict[Value, Span]:
    """What epsilons and limits keep each result within, if it would otherwise be at least 0."""
    found: dict[Value, Span] = {}

    def floor(x: Value) -> float:
        return float(x.numpy().min(initial=math.inf)) if x.const else found.get(x, NOT_NEGATIVE).low

    def of_results(node: Node) -> Span:
        match node.op:
            case "Add" | "Max":
                # The nearest epsilon counts, since rounding may have lost those before it.
                positive = [x for x in node.inputs if floor(x) > 0]
                return Span(min(map(floor, [x for x in positive if x.const] or positive), default=0), math.inf)
            case "Mul":
                return Span(math.prod(map(floor, node.inputs)), math.inf)
            case "Div" if divisor := scalar(node.inputs[1]):
                return Span(floor(node.inputs[0]) / divisor, math.inf)
            case "Min":
                return Span(min(map(floor, node.inputs)), min(scalar(x) or math.inf for x in node.inputs))
            case "Concat":
                return Span(min(map(floor, node.inputs)), math.inf)
        if traits.has(node, Trait.PICKED):
            return found.get(node.inputs[0], NOT_NEGATIVE)
        return limits_of(node) or EVERYTHING

    for node in (node for node in nodes if node.outputs[0].dtype == DType.FLOAT):
        found |= dict.fromkeys(node.outputs, NOT_NEGATIVE.within(of_results(node)))
    return found
