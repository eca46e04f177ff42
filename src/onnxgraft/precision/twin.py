"""Decisions are made on a model whose types are inferred, and carried out on copies of the plain one."""

import numpy as np

from onnxgraft.ir import DType, Node, Value
from onnxgraft.ir.names import settle_names
from onnxgraft.model import Model
from onnxgraft.ops import Builder
from onnxgraft.rewrite.dead import prune_model
from onnxgraft.rewrite.inline import take_place

# The input of a model in which each unit can be turned from its float form to a narrow one.
SWITCHES = "switches of the layers"


class Twin:
    """A copy of `plain`, and the way to it from each node and value of `typed`. Both have their nodes in order."""

    def __init__(self, typed: Model, plain: Model) -> None:
        self.model, self._plain = plain.copy(), plain
        self.nodes = dict(zip(typed.graph.walk(), self.model.graph.walk(), strict=True))
        self.graphs = dict(zip(typed.graph.graphs(), self.model.graph.graphs(), strict=True))
        self.values = {
            old: new for a, b in self.graphs.items() for old, new in zip(a.values(), b.values(), strict=True)
        }
        self._typed = {new: old for old, new in self.values.items()}
        self._switches: Value | None = None

    def builder(self, node: Node) -> Builder:
        """For what takes the place of a node of `typed`."""
        assert node.graph
        op = Builder(self.graphs[node.graph])
        op.scope = node.name or node.output.name
        return op

    def replace(self, node: Node, result: Value) -> None:
        """`values` then leads to the result."""
        if (typed := self._typed.get(node.output)) is not None:
            self.values[typed], self._typed[result] = result, typed
        take_place(node, [result])

    def switch(self, number: int, old: Value, rough: Value) -> Value:
        """Those who read `old` read the result, which is `rough` while the switch with this number is on."""
        assert old.graph
        if self._switches is None:
            self.model.graph.inputs += (switches := Value(SWITCHES, DType.BOOL, (-1,)),)
            self._switches = switches
        op = Builder(old.graph)
        old.replace_with(either := op.Where(op.Gather(self._switches, np.int64(number)), rough, old))
        return either

    def finished(self) -> Model:
        model = self.model
        for old, new in zip(self._plain.graph.graphs(), self.graphs.values(), strict=True):
            for declared, value in zip(old.outputs, new.outputs, strict=True):
                value.declare_like(declared)
        prune_model(model)
        settle_names(model.graph)
        return model.copy()
