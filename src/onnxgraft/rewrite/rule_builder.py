"""The builder that rules get."""

from collections.abc import Container

import numpy.typing as npt

from onnxgraft.ir import DType, Graph, Node, Shape, Tensor, Value
from onnxgraft.ops import Builder, Inference
from onnxgraft.rewrite.constants import ConstantPool
from onnxgraft.rewrite.sharing import Available
from onnxgraft.rewrite.sizes import Planned, Planner, build


class RuleBuilder(Builder):
    """Builds just before the node that a rule is tried on. It reuses equal nodes and constants."""

    def __init__(self, graph: Graph, inference: Inference, available: Available, pool: ConstantPool) -> None:
        super().__init__(graph, inference)
        self._available, self._pool = available, pool
        self._built: dict[Planned, Value] = {}

    def constant(self, data: Tensor | npt.ArrayLike, dtype: DType | None = None) -> Value:
        value = super().constant(data, dtype)
        return self._pool.visible_twin(value) or value

    def add(self, node: Node) -> Node:
        super().add(node)
        return (not node.is_opaque and self._available.twin_of(node, remember=False)) or node

    def sizes(self, shape: Shape) -> Value:
        """An int64 vector with these numbers and symbolic sizes."""
        return build(self, Planner(self._available, self.opset, (), self.added_nodes).vector(shape), self._built)

    def planner(self, avoiding: Container[Node] = ()) -> Planner:
        return Planner(self._available, self.opset, avoiding)

    def hand_over(self) -> tuple[list[Node], list[Value]]:
        """The nodes and constants that one rule has built. The builder is then ready for the next."""
        built = self.added_nodes, self.added_constants
        self.added_nodes, self.added_constants, self._built = [], [], {}
        return built
