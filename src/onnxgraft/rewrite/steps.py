"""The values whose rounding must not change, because a step such as Ceil would turn the last bit into a whole unit."""

from collections.abc import Iterable, Iterator, Mapping

from onnxgraft.ir import Function, Node, Value
from onnxgraft.ir.calls import callee
from onnxgraft.model import Model
from onnxgraft.ops import traits
from onnxgraft.ops.traits import Trait


class Steps:
    """`value in steps` says whether it reaches a step through elementwise and layout operators alone.

    With another `trait`, it says so of the operands that have that.
    """

    def __init__(self, model: Model, trait: Trait = Trait.STEP) -> None:
        self._model, self._trait, self._operators = model, trait, traits.operators_with(trait)
        # Whether any answer has been yes.
        self.has_held_back = False
        self._reaching: set[Value] | None = None
        self._calls: dict[Function, list[Node]] = {}

    def __contains__(self, value: object) -> bool:
        if self._reaching is None:
            self._reaching, self._calls = set(), {}
            nodes = list(self._model.walk())
            for node in nodes if self._model.functions else ():
                if function := callee(node, self._model.functions):
                    self._calls.setdefault(function, []).append(node)
            steps = (node for node in nodes if node.op in self._operators)
            self._mark(value for node in steps for value in traits.operands(node, self._trait))
        self.has_held_back |= value in self._reaching
        return value in self._reaching

    def forget(self) -> None:
        """Steps may have been removed."""
        self._reaching = None

    def hand_on(self, replacements: Mapping[Value, Value]) -> None:
        if self._reaching:
            self._mark(new for old, new in replacements.items() if old in self._reaching)

    def _mark(self, values: Iterable[Value]) -> None:
        assert self._reaching is not None
        pending = list(values)
        while pending:
            if (value := pending.pop()) not in self._reaching:
                self._reaching.add(value)
                pending += self._sources(value)

    def _sources(self, value: Value) -> Iterator[Value]:
        node, graph = value.producer, value.graph
        if node and (carried := traits.operands(node, Trait.ELEMENTWISE, Trait.MOVED)):
            # No rounding makes a number NaN or infinite.
            yield from () if node.op in ("IsInf", "IsNaN") else carried
        elif node:
            function = callee(node, self._model.functions)
            for body in [function] if function else node.subgraphs:
                # A Loop's body gives its condition first.
                yield from body.outputs[node.op == "Loop" :][node.outputs.index(value) :][:1]
            if node.op in ("Loop", "Scan"):  # after no turns, the state is as it began
                yield from node.inputs[2 * (node.op == "Loop") :][node.outputs.index(value) :][:1]
        elif graph and not value.const and value in graph.inputs:
            index = graph.inputs.index(value)
            if isinstance(graph, Function):
                yield from (actual for call in self._calls.get(graph, ()) for actual in call.inputs[index : index + 1])
            elif owner := graph.owner:
                yield from owner.inputs[index - len(graph.inputs) :][:1]
                yield from graph.outputs[index - (owner.op == "Loop") :][:1]
