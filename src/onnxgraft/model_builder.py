"""Building a whole model."""

from __future__ import annotations

from collections.abc import Iterable

from onnxgraft.ir import Dim, DType, Graph, Value
from onnxgraft.ir.dim import symbol
from onnxgraft.ir.names import settle_names
from onnxgraft.model import Model
from onnxgraft.ops import Builder, Inference
from onnxgraft.ops.declarations import commit, needed


class ModelBuilder(Builder):
    """Builds a whole model, or a subgraph of one."""

    def __init__(self, name: str, opset: int = 17, outer: ModelBuilder | None = None) -> None:
        super().__init__(Graph(name, {"": opset}), outer.inference if outer else Inference())
        self.scope = outer.scope if outer else ""
        self.named_sizes: dict[str, Dim] = outer.named_sizes if outer else {}

    def subgraph(self, name: str) -> ModelBuilder:
        """A builder for a body or branch; pass its `graph` as the attribute."""
        return ModelBuilder(name, self.opset, self)

    def _shape(self, sizes: Iterable[Dim | str]) -> tuple[Dim, ...]:
        return tuple(self.named_sizes.setdefault(s, symbol(s)) if isinstance(s, str) else s for s in sizes)

    def input(self, name: str, dtype: DType, shape: Iterable[Dim | str]) -> Value:
        value = Value(name, dtype, self._shape(shape))
        self.graph.inputs = (*self.graph.inputs, value)
        return value

    def output(self, value: Value, name: str, shape: Iterable[Dim | str] | None = None) -> Value:
        """Declares an output with the given shape, or else with the inferred one."""
        if not self.graph.can_rename(value):
            value = self.Identity(value)
        value.name, value.shape = name, value.shape if shape is None else self._shape(shape)
        self.graph.outputs = (*self.graph.outputs, value)
        return value

    def model(self) -> Model:
        commit(self.graph, needed)
        settle_names(self.graph)
        return Model(self.graph)
