"""What we ask of a place where a model must run."""

import abc
import dataclasses
from collections.abc import Container, Mapping
from typing import ClassVar, NamedTuple

from onnxgraft.ir import DType, Node, Value
from onnxgraft.ops.private import PRIVATE

MICROSOFT = "com.microsoft"


class Costs(NamedTuple):
    """Times, in multiply-adds of floats. `benchmarks/costs.py` measures the first three."""

    integer_multiply_add: float
    # Reading or writing one element once more.
    pass_over_element: float
    # The further nodes of a layer on integers, however small it is.
    extra_nodes: float
    # Scaling the sum of one block of weights.
    block: float = 0
    # No time: the bytes that the runtime keeps for each block, besides its codes.
    bytes_of_block: float = 0


@dataclasses.dataclass(frozen=True)
class Target(abc.ABC):
    """A runtime on some hardware, and what the user has asked of it besides: `--opset` and `--avoid`."""

    name: ClassVar[str]
    opsets: ClassVar[range]
    # For each `--to`, the names of the forms that it takes, from the roughest to the closest.
    forms: ClassVar[Mapping[str, tuple[str, ...]]]
    # The same for a language model that is to be small: those that stay small once they are loaded.
    compact_forms: ClassVar[Mapping[str, tuple[str, ...]]]
    costs: ClassVar[Costs]
    # The floats that a model is not quantised from.
    widened: ClassVar[tuple[DType, ...]] = (DType.BFLOAT16,)

    opset: int | None = None
    # Operators and domains.
    avoided: frozenset[str] = frozenset()
    # Whether some of its processors add the products of two neighbouring 8-bit weights in 16 bits.
    saturates: bool = True

    def avoids(self, node: Node) -> bool:
        """ONNX Runtime keeps some of its own operators in the standard domain."""
        if not self.avoided.isdisjoint((node.op, node.op_type, node.domain)):
            return True
        return MICROSOFT in self.avoided and node.op in PRIVATE and node.is_unknown

    @abc.abstractmethod
    def runs(self, node: Node, opset: int | None = None) -> bool:
        """Whether it has a sound kernel for the node's types; with `opset`, for that version of the operator."""

    @abc.abstractmethod
    def runs_in_half(self, node: Node) -> bool:
        """As `runs`, if the node's floats were float16."""

    @abc.abstractmethod
    def needs_same_floats(self, node: Node, reader: Node) -> bool:
        """Whether the node may be in float16 only if this reader is."""

    @abc.abstractmethod
    def runs_on_codes(self, node: Node) -> bool:
        """Whether it takes and gives 8-bit codes where it stands between quantised convolutions."""

    @abc.abstractmethod
    def rounds_weights_of(self, node: Node, paired: Container[Value]) -> bool:
        """Whether it puts a float layer on integers unasked, if these values come out of a DequantizeLinear."""

    @abc.abstractmethod
    def upsets_codes(self, node: Node) -> bool:
        """Whether a model with this node and quantised convolutions would not load."""
