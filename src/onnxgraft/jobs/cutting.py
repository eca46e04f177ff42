"""Giving a model other inputs and outputs, chosen among its values."""

import warnings
from collections.abc import Iterable, Sequence

from onnxgraft.errors import GraftError, GraftWarning
from onnxgraft.ir import Graph, Tensor, Value
from onnxgraft.ir.clone import Cloner
from onnxgraft.ir.declared import declare, restore_declared
from onnxgraft.jobs.infer_shapes import annotate, complete_declaration
from onnxgraft.model import Model
from onnxgraft.rewrite.dead import prune_model


def listed(names: Iterable[str]) -> list[str]:
    """Each name once. A lone string is one name, not its letters."""
    return [names] if isinstance(names, str) else list(dict.fromkeys(names))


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
    annotate(scratch)
    for value in values:
        twin = cloner.copies[value]
        if twin._declared is not None:
            complete_declaration(twin)
        declare(twin)
        value._declared = twin._declared
        restore_declared(value)


def _as_input(value: Value) -> Value:
    """A new value for the readers. The old one stays if its producer has another result that is needed."""
    if value.type is None:
        raise GraftError(
            f"{value.name!r} cannot be an input: its type cannot be inferred behind an unknown operator; "
            "declare it in the model's value_info, or cut elsewhere"
        )
    stand_in = Value(value.name)
    declare(value)
    stand_in._declared = value._declared
    restore_declared(stand_in)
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
            value.const, value.default, value._declared = value.default, None, None
            value.shape = value.const.shape


def _first_output_after(value: Value) -> Value:
    assert value.graph
    reached = {value}
    for node in value.graph._sorted():
        if not reached.isdisjoint(node.reads):
            reached.update(node.outputs)
    return next(output for output in value.graph.outputs if output in reached)


def _warn_if_vague(value: Value) -> None:
    if value.shape is None and value._container is None:
        lacking = "rank" if value.dtype else "type"
        message = f"the {lacking} of {value.name!r} cannot be inferred: runtimes accept that, onnx's checker does not"
        warnings.warn(message, GraftWarning, stacklevel=4)
