"""Local functions whose attributes a conversion must know."""

from collections.abc import Callable, Hashable

from onnx import AttributeProto

from onnxgraft.ir import Function, Graph, Node, Ref
from onnxgraft.ir.attributes import comparable
from onnxgraft.ir.calls import callee
from onnxgraft.ir.clone import Cloner
from onnxgraft.ir.names import Namer
from onnxgraft.model import Model


def specialize(model: Model, needs_values: Callable[[Node], bool]) -> None:
    """Where a node that `needs_values` refers to a function's attributes, each set of them gets its own function."""
    generic = _generic_functions(model, needs_values)
    if not generic:
        return
    originals = model.functions
    model.functions = {key: function for key, function in originals.items() if function not in generic}
    namer = Namer({key[1] for key in originals})
    made: dict[Hashable, Function] = {}
    pending = model.roots()
    while pending:
        for call in pending.pop().walk():
            if (function := callee(call, originals)) is None or function not in generic:
                continue
            given = function.attributes | call.attributes
            # A graph may read the caller's values, so it stays an argument.
            graphs = {name: Ref(name, AttributeProto.GRAPH) for name, v in given.items() if isinstance(v, Graph)}
            arguments = given | graphs
            key = function, frozenset((name, comparable(v)) for name, v in arguments.items())
            if key not in made:
                copy = made[key] = Cloner(arguments=arguments).graph(function)
                copy.attributes = {name: function.attributes.get(name) for name in graphs}
                if copy.key in model.functions:
                    copy.name = namer.fresh(copy.name)
                model.functions[copy.key] = copy
                pending.append(copy)
            call.attributes = {name: value for name, value in call.attributes.items() if name in graphs}
            call.op_type = made[key].name


def _generic_functions(model: Model, needs_values: Callable[[Node], bool]) -> set[Function]:
    """Those with such a node, and those that pass their own attributes on to one."""
    referring = [(function, n) for function in model.functions.values() for n in function.walk() if n.has_references]
    found = {function for function, node in referring if needs_values(node)}
    while more := {function for function, node in referring if callee(node, model.functions) in found} - found:
        found |= more
    return found
