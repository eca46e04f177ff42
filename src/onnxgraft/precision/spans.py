"""The spans of numbers that fixed scales must cover."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from onnxgraft.ir import Node, Value
from onnxgraft.ops.patterns import either_way
from onnxgraft.ops.registry import single

# A mask that is added to scores holds 0 and the negative of this, or less.
MASKING = 5e3


class Span(NamedTuple):
    low: float
    high: float

    @classmethod
    def around(cls, spans: Iterable["Span"]) -> "Span":
        """It holds 0 too."""
        lows, highs = zip((0, 0), *spans, strict=True)
        return cls(min(lows), max(highs))

    @property
    def width(self) -> float:
        return self.high - self.low

    def within(self, other: "Span") -> "Span":
        return Span(*(min(max(end, other.low), other.high) for end in self))

    def widened(self, share: float) -> "Span":
        return Span(self.low - share * self.width, self.high + share * self.width)


EVERYTHING = Span(-math.inf, math.inf)


def limits_of(node: Node) -> Span | None:
    """For a node that only keeps its operand within them."""
    if node.op == "Clip" and all(limit.const or limit.omitted for limit in node.inputs[1:]):
        return Span(single(node, "min", -math.inf), single(node, "max", math.inf))
    return Span(0, math.inf) if node.op == "Relu" else None


def reach_of_exp(bits: int) -> float:
    """Below the negative of this, an exponential is a small part of a step."""
    return (bits + 4) * math.log(2)


def telling_span(node: Node, x: Value, bits: int) -> Span:
    """Beyond this span of `x`, the node's result changes by a small part of a step at most."""
    reach = reach_of_exp(bits)
    if any(own is x and gate.operands[:1] == (x,) for own, gate in _gates(node)):
        return Span(-reach, math.inf)
    match node.op:
        case "Sigmoid":
            return Span(-reach, reach)
        case "Tanh":
            return Span(-reach / 2, reach / 2)
        case "Swish" if node["alpha"] > 0:
            return Span(-reach / node["alpha"], math.inf)
        case "Softplus" | "Elu" | "Selu":
            return Span(-reach, math.inf)
        case "Gelu":
            return Span(-reach / 2, math.inf)
        case "Log" | "Sqrt":
            return Span(0, math.inf)
        case "HardSwish":
            return Span(-3, math.inf)
        case "HardSigmoid" if node["alpha"] > 0:
            return Span(-node["beta"] / node["alpha"], (1 - node["beta"]) / node["alpha"])
    return EVERYTHING


def _gates(node: Node) -> Iterator[tuple[Value, Value]]:
    return (pair for pair in either_way(node.output, "Mul") if pair[1].op == "Sigmoid")
