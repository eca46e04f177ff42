"""The builder that rules get."""

from onnxgraft.ir import Graph, Shape, Value
from onnxgraft.ops import Builder, Inference
from onnxgraft.rewrite import sizes
from onnxgraft.rewrite.sharing import Available


class RuleBuilder(Builder):
    """Builds just before the node that a rule is tried on, and knows what has been computed by then."""

    def __init__(self, graph: Graph, inference: Inference, available: Available) -> None:
        super().__init__(graph, inference)
        self._available = available

    def _planner(self) -> sizes.Planner:
        return sizes.Planner(self._available, self.opset)

    def sizes(self, shape: Shape) -> Value:
        """An int64 vector with these numbers and symbolic sizes."""
        return sizes.build(self, self._planner().vector(shape))
