"""The values whose rounding must not change, because a step such as Ceil would turn the last bit into a whole unit."""

from collections.abc import Iterable, Iterator, Mapping

from onnxgraft.ir import Function, Node, Value
from onnxgraft.ir.calls import callee
from onnxgraft.model import Model
from onnxgraft.ops.elementwise import BROADCASTING, UNARY, cast_type
from onnxgraft.ops.layout import RESHAPES

_EVERY = slice(None)
# With the inputs in which each has its steps. Resize and Range round a float to get a size.
_STEPS = {
    **dict.fromkeys("Ceil Floor Round Sign Mod Shrink ThresholdedRelu Range OneHot".split(), _EVERY),
    **dict.fromkeys("Equal Greater GreaterOrEqual Less LessOrEqual NonZero Cast CastLike".split(), _EVERY),
    **dict.fromkeys(("Resize", "Upsample"), slice(1, None)),
}
# Each element of the result comes from one element of each operand.
_CARRIERS = (UNARY - {"IsInf", "IsNaN"}).union(
    BROADCASTING,
    RESHAPES,
    "CastLike CenterCropPad Clip Compress Concat ConcatFromSequence DepthToSpace Dropout Expand Gather GatherElements "
    "GatherND Identity Optional OptionalGetElement Pad PRelu ReverseSequence Scatter ScatterElements ScatterND "
    "SequenceAt SequenceConstruct SequenceErase SequenceInsert Slice SpaceToDepth Split SplitToSequence Tile "
    "Transpose Trilu".split(),
)


class Steps:
    """`value in steps` says whether it reaches a step through elementwise and layout operators alone."""

    def __init__(self, model: Model) -> None:
        self._model = model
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
            self._mark(value for node in nodes if _is_step(node) for value in node.inputs[_STEPS[node.op]])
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
        if node and node.op in _CARRIERS:
            yield from node.inputs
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


def _is_step(node: Node) -> bool:
    if node.op not in ("Cast", "CastLike"):
        return node.op in _STEPS
    target = None if node.is_opaque else cast_type(node) if node.op == "Cast" else node.inputs[1].dtype
    return not (target and target.is_float)
