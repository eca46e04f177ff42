"""Moving nodes into a body of their own, and putting one node in their place."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

from onnx import AttributeProto

from onnxgraft.io.writer import write_alone
from onnxgraft.ir import Dim, Function, Graph, Node, Ref, Tensor, Value
from onnxgraft.ir.attributes import comparable
from onnxgraft.ir.calls import EXPRESSION_DOMAIN, OUR_DOMAIN, OUR_VERSION, callee
from onnxgraft.ir.dim import symbol
from onnxgraft.ir.names import Namer
from onnxgraft.model import Model
from onnxgraft.outlining.naming import parameter_name

# onnx's checker refuses a model with more.
MAX_FUNCTIONS = 10_000
_IR_WITH_FUNCTIONS = 8
_SMALL_ELEMENTS = 64

# What takes the same place in each instance of a block.
Nodes: TypeAlias = tuple[Node, ...]
Values: TypeAlias = tuple[Value, ...]
Either: TypeAlias = Callable[[Sequence[Dim]], Dim]


def is_stored(value: Value) -> bool:
    return value.const is not None or value.default is not None


def _is_weight(attribute: object) -> bool:
    match attribute:
        case Tensor():
            return attribute.is_on_disk or attribute.size > _SMALL_ELEMENTS
        case (Tensor(), *_) | AttributeProto():
            return True
    return False


class Outliner:
    """Changes a model in place; call `finish` at the end. `either` stands for sizes that differ between calls."""

    def __init__(self, model: Model, either: Either = lambda _: symbol(), *, will_run: bool = True) -> None:
        self.model, self._either, self._will_run = model, either, will_run
        self._namer = Namer({function.name for function in model.functions.values()})
        self._places = {node: place for graph in model.graphs() for place, node in enumerate(graph.sorted_nodes())}

    @property
    def room(self) -> int:
        """How many more functions the model can have."""
        return max(MAX_FUNCTIONS - len(self.model.functions), 0)

    def can_move(self, node: Node, *, into_function: bool = True) -> bool:
        """Control flow stays in sight, and a weight in a node's attribute stays where it is, unread."""
        if node.subgraphs or all(value.omitted for value in node.outputs):
            return False
        if node.op == "MeanVarianceNormalization":
            return False  # inside a function, onnx's inference refuses its default axes, and all types but float
        if self._will_run and into_function and node.is_unknown and not callee(node, self.model.functions):
            return False  # there ONNX Runtime refuses many of its own operators, or crashes
        return not any(map(_is_weight, node.attributes.values()))

    def into_function(self, instances: Sequence[list[Node]], name: str, scopes: Sequence[str]) -> list[Node]:
        """Returns a call for each instance. Names in the function are relative to the instance's scope."""
        opsets = _graph_of(instances[0][0]).opsets
        used = {node.domain: opsets[node.domain] for node in instances[0] if node.domain in opsets}
        function = Function(self._namer.fresh(name), used, OUR_DOMAIN)
        parameters = _Parameters(function, len(instances))
        inputs, outputs = self._fill(function, instances, parameters.attributes, scopes[0])
        self.model.functions[function.key] = function
        self.model.ir_version = max(self.model.ir_version, _IR_WITH_FUNCTIONS)
        calls = []
        for i, (nodes, scope, arguments) in enumerate(zip(instances, scopes, parameters.arguments, strict=True)):
            call = Node(
                function.name,
                [values[i] for values in inputs],
                arguments,
                outputs=[values[i] for values in outputs],
                name=scope + function.name,
                domain=OUR_DOMAIN,
            )
            calls.append(self._replace(nodes, call, OUR_VERSION))
        return calls

    def into_attribute(self, nodes: list[Node]) -> None:
        body = Graph("expression")
        inputs, outputs = self._fill(body, [nodes], lambda column: column[0].attributes, "")
        fused = Node(
            "Expression",
            [value for (value,) in inputs],
            {"expression": body},
            outputs=[value for (value,) in outputs],
            domain=EXPRESSION_DOMAIN,
        )
        self._replace(nodes, fused, 1)

    def finish(self) -> None:
        """Puts each new node where the last of its nodes was."""
        for graph in self.model.graphs():
            graph.reorder(self._places.__getitem__)

    def _replace(self, nodes: list[Node], new: Node, version: int) -> Node:
        graph = _graph_of(nodes[0])
        for node in nodes:
            graph.unlink(node)
        self._places[new] = max(map(self._places.__getitem__, nodes))
        for opsets in (graph.opsets, self.model.opsets):
            opsets.setdefault(new.domain, version)
        return graph.add(new)

    def _fill(
        self, body: Graph, instances: Sequence[list[Node]], attributes: Callable[[Nodes], dict[str, Any]], scope: str
    ) -> tuple[list[Values], list[Values]]:
        """Builds what the instances have in common. Returns what they pass to it, and what they get."""
        columns: list[Nodes] = sorted(zip(*instances, strict=True), key=lambda nodes: self._places[nodes[0]])
        made = [values for nodes in columns for values in _across(node.outputs for node in nodes)]
        insides = list(map(set, instances))
        outputs = [values for values in made if any(map(_escapes, values, insides))]
        outputs = outputs or [values for values in made if not values[0].omitted][-1:]
        inner = {values: Value(values[0].name.removeprefix(scope)) for values in outputs}
        inner |= {values: _result_like(values, scope, self._either) for values in made if values not in inner}
        inputs: list[Values] = []
        for nodes in columns:
            for index, values in enumerate(_across(node.inputs for node in nodes)):
                if values not in inner and not values[0].omitted:
                    inner[values] = Value(parameter_name(values, nodes[0], index))
                    inputs.append(values)
        inputs.sort(key=lambda values: is_stored(values[0]))
        body.inputs = [inner[values] for values in inputs]
        for nodes in columns:
            first = nodes[0]
            copy = first.variant(
                map(inner.get, _across(node.inputs for node in nodes)),
                attributes(nodes),
                [inner[values] for values in _across(node.outputs for node in nodes)],
            )
            copy.name = first.name.removeprefix(scope)
            if len({node.notes for node in nodes}) > 1:
                copy.take_notes(None)
            self._places[body.add(copy)] = self._places[first]
        body.outputs = [inner[values] for values in outputs]
        return inputs, outputs


class _Parameters:
    """The attributes that differ between a function's calls, and each call's values for them."""

    def __init__(self, function: Function, calls: int) -> None:
        self._function, self._namer = function, Namer()
        self.arguments: list[dict[str, Any]] = [{} for _ in range(calls)]

    def attributes(self, nodes: Nodes) -> dict[str, Any]:
        attributes = dict(nodes[0].attributes)
        for name, first in attributes.items():
            values = [node.attributes[name] for node in nodes]
            if isinstance(first, Ref) or len(set(map(comparable, values))) > 1:
                kind = next(proto.type for proto in write_alone(nodes[0]).attribute if proto.name == name)
                reference = attributes[name] = Ref(self._namer.fresh(name), kind)
                self._function.attributes[reference.name] = None
                for arguments, value in zip(self.arguments, values, strict=True):
                    arguments[reference.name] = _typed(value, kind)
        return attributes


def _typed(attribute: Any, kind: int) -> Any:
    """A call has no schema from which to tell that a whole number is a float."""
    if isinstance(attribute, Ref) or kind not in (AttributeProto.FLOAT, AttributeProto.FLOATS):
        return attribute
    return tuple(map(float, attribute)) if kind == AttributeProto.FLOATS else float(attribute)


def _graph_of(node: Node) -> Graph:
    assert node.graph
    return node.graph


def _across(rows: Iterable[Values]) -> list[Values]:
    return list(zip(*rows, strict=True))


def _escapes(value: Value, inside: set[Node]) -> bool:
    return not value.is_read_only_by(inside)


def _result_like(values: Values, scope: str, either: Either) -> Value:
    """A value inside a block, with as much of a type as the instances agree on."""
    first = values[0]
    common = Value.left_out() if first.omitted else Value(first.name.removeprefix(scope))
    if len(values) == 1:
        common.declare_like(first)
    elif first.const:
        return common
    agree_on_type(common, values, either)
    return common


def agree_on_type(common: Value, values: Sequence[Value], either: Either) -> None:
    """Gives `common` the element type, rank and sizes that all of `values` have."""
    first = values[0]
    if all((value.dtype, value.container) == (first.dtype, first.container) for value in values):
        common.declare(first.known.with_shape(common.shape))
    shapes = [value.shape for value in values if value.shape is not None]
    if len(shapes) == len(values) and len(set(map(len, shapes))) == 1:
        common.shape = tuple(sizes[0] if len(set(sizes)) == 1 else either(sizes) for sizes in zip(*shapes, strict=True))
