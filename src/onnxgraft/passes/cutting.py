"""Giving a model other inputs and outputs, chosen among its values."""

import warnings
from collections.abc import Iterable, Sequence

from onnxgraft.errors import GraftError, GraftWarning, did_you_mean
from onnxgraft.errors.arguments import listed
from onnxgraft.ir import Graph, Tensor, Value
from onnxgraft.ir.clone import Cloner
from onnxgraft.model import Model
from onnxgraft.ops.declarations import completed
from onnxgraft.passes.shapes import annotate
from onnxgraft.rewrite.dead import prune_model


def cut(model: Model, inputs: Sequence[Value] | None, outputs: Sequence[Value]) -> None:
    """Keeps what lies between the values. With no `inputs`, those of the model that are still needed stay."""
    if not outputs:
        raise GraftError("a model needs at least one output")
    graph = model.graph
    own_inputs, interface = graph.inputs, {*graph.inputs, *graph.outputs}
    opened = [value for value in inputs or () if value not in own_inputs]
    graph.outputs = [*outputs, *opened]
    prune_model(model)  # first, so that nothing is learnt from nodes that the part lacks
    if inner := [value for value in dict.fromkeys(graph.outputs) if value not in interface]:
        _declare_inferred(model, inner)
    stand_ins = {value: _as_input(value) for value in opened}
    graph.inputs = [*own_inputs, *stand_ins.values()]
    graph.outputs = [stand_ins.get(value, value) for value in outputs]
    prune_model(model)
    if inputs is None:
        chosen = [value for value in own_inputs if value.is_used]
    else:
        chosen = [stand_ins.get(value, value) for value in inputs]
    _leave_out(graph, [value for value in own_inputs if value not in chosen])
    graph.inputs = chosen
    for value in inner:
        _warn_if_vague(value)


def _declare_inferred(model: Model, values: list[Value]) -> None:
    """Infers on a copy, so that all other declarations stay as they are."""
    cloner = Cloner()
    scratch = Model(cloner.graph(model.graph))
    scratch.functions = {key: Cloner().graph(function) for key, function in model.functions.items()}
    annotate(scratch, completed)
    for value in values:
        value.declare(cloner.copies[value].declared)


def _as_input(value: Value) -> Value:
    """A new value for the readers. The old one stays if its producer has another result that is needed."""
    if value.type is None:
        raise GraftError(
            f"{value.name!r} cannot be an input: its type cannot be inferred behind an unknown operator; "
            "declare it in the model's value_info, or cut elsewhere"
        )
    stand_in = Value(value.name)
    stand_in.declare_like(value)
    for reader in value.readers:
        reader.inputs = [stand_in if read is value else read for read in reader.inputs]
    return stand_in


def _leave_out(graph: Graph, inputs: list[Value]) -> None:
    """An input that is still needed can be left out only if it has a default, which becomes a constant."""
    if missing := [value for value in inputs if value.is_used and value.default is None]:
        names = ", ".join(repr(value.name) for value in missing)
        raise GraftError(
            f"the output {_first_output_after(missing[0]).name!r} needs the input {missing[0].name!r}, "
            f"which is left out: add {names} to the inputs"
        )
    for value in inputs:
        if value.default is not None and not value.is_used:
            graph.remove(value)
        elif isinstance(value.default, Tensor):
            value.const, value.default = value.default, None
            value.undeclare()


def _first_output_after(value: Value) -> Value:
    assert value.graph
    reached = {value}
    for node in value.graph.sorted_nodes():
        if not reached.isdisjoint(node.reads):
            reached.update(node.outputs)
    return next(output for output in value.graph.outputs if output in reached)


def _warn_if_vague(value: Value) -> None:
    if value.shape is None and value.container is None:
        lacking = "rank" if value.dtype else "type"
        message = f"the {lacking} of {value.name!r} cannot be inferred: runtimes accept that, onnx's checker does not"
        warnings.warn(message, GraftWarning, stacklevel=4)


def named_values(graph: Graph, names: Iterable[str]) -> list[Value]:
    values, wanted = {value.name: value for value in graph.values()}, listed(names)
    for name in wanted:
        if name not in values:
            raise GraftError(f"the main graph has no value {name!r}{_hint(graph, name)}")
    return [values[name] for name in wanted]


def _hint(graph: Graph, name: str) -> str:
    for node in graph.nodes:
        if name and node.name == name:
            return f"; that is a node, which gives {', '.join(repr(v.name) for v in node.outputs if not v.omitted)}"
    for inner in graph.graphs():
        if any(value.name == name for value in inner.values()):
            return f"; it lies inside a subgraph of {inner.owner}, where a model cannot be cut"
    closest = did_you_mean(str(name), (value.name for value in graph.values()))
    return f"{closest} (`onnxgraft show` shortens names, unless it is given --full-names)"
