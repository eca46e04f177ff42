"""Keeping apart what merged models call by one name, and storing once what they have in common."""

import copy
import graphlib
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

from onnx import TensorShapeProto, TypeProto

from onnxgraft.ir import Function, FunctionKey, Graph, Node, Type, Value
from onnxgraft.ir.attributes import comparable
from onnxgraft.ir.calls import callee, callees
from onnxgraft.ir.names import Namer
from onnxgraft.ir.types import nested_types
from onnxgraft.model import Model
from onnxgraft.passes.merging.wiring import Wire
from onnxgraft.rewrite.constants import ConstantPool, lift


def add_prefixes(roots: Sequence[Graph], prefixes: Sequence[str], spared: set[Value]) -> None:
    for root, prefix in zip(roots, prefixes, strict=False):
        items: list[Value | Node] = [*(value for graph in root.graphs() for value in graph.values()), *root.walk()]
        for item in items:
            if item.name and item not in spared:
                item.name = prefix + item.name


# Dimensions


def separate_dimensions(graphs: Sequence[Graph], wires: Sequence[Wire]) -> None:
    """A name that an earlier model uses is changed, unless a wire shows that it is the same size."""
    values = [[value for inner in graph.graphs() for value in inner.values() if value.is_declared] for graph in graphs]
    used = [dict.fromkeys(d.dim_param for value in part for d in _named_dims(value.type)) for part in values]
    namer, earlier = Namer(set().union(*used)), set[str]()
    for index, part in enumerate(values):
        ends = [[port.value.declared.written_shape for port in wire] for wire in wires if wire.target.model == index]
        tied = {
            own: name for a, b in ends for name, own in zip(a or (), b or (), strict=False) if isinstance(name, str)
        }
        renamed = {name: tied.get(name) or namer.fresh(name) for name in used[index] if name in earlier}
        earlier.update(used[index])
        for value in part if renamed else ():
            proto = copy.deepcopy(value.type)  # a container's type belongs to the caller's model
            if proto and (clashing := [dim for dim in _named_dims(proto) if dim.dim_param in renamed]):
                for dim in clashing:
                    dim.dim_param = renamed[dim.dim_param]
                value.declare(Type.from_proto(proto))


def _named_dims(proto: TypeProto | None) -> list[TensorShapeProto.Dimension]:
    *_, innermost = nested_types(proto or TypeProto())
    return [dim for dim in innermost.tensor_type.shape.dim if dim.dim_param not in ("", "?")]


# Functions


def unite_functions(parts: Sequence[Model]) -> dict[FunctionKey, Function]:
    """The functions of all parts: equal ones once, and namesakes under new names, which their calls follow."""
    if not any(part.functions for part in parts):
        return {}
    calls: dict[Function | None, list[Node]] = {}
    for part in parts:
        for node in part.walk():
            calls.setdefault(callee(node, part.functions), []).append(node)
    # A function must not capture another part's operator of the same name.
    operators = {(node.domain, node.op_type, node.overload) for node in calls.get(None, ()) if node.is_unknown}
    namer = Namer({key[1] for key in operators.union(*(part.functions for part in parts))})
    orders = [{f: callees(f, part.functions) for f in part.functions.values()} for part in parts]
    united: dict[FunctionKey, Function] = {}
    known: dict[Hashable, Function] = {}
    for function in (f for order in orders for f in graphlib.TopologicalSorter(order).static_order()):
        defaults = frozenset((name, _essence(value, {})) for name, value in function.attributes.items())
        first = known.setdefault((function.key, defaults, _essence(function, {})), function)
        if first is function:
            if function.key in united or function.key in operators:
                function.name = namer.fresh(function.name)
            united[function.key] = function
        for call in calls.get(function, ()):
            call.op_type = first.name
    return united


def _essence(item: Any, numbers: dict[Value, int]) -> Hashable:
    """Equal for graphs, nodes or attributes that differ in inner names only."""
    match item:
        case Graph():
            return _essence((item.inputs, tuple(item.sorted_nodes()), item.outputs), numbers)
        case Node():
            operator = item.domain, item.op_type, item.overload
            return _essence((operator, item.inputs, tuple(sorted(item.attributes.items())), item.outputs), numbers)
        case Value():
            data = item.const or item.default
            return None if item.omitted else (numbers.setdefault(item, len(numbers)), _essence(data, numbers))
        case tuple():
            return tuple(_essence(part, numbers) for part in item)
    return comparable(item)


# Weights


def share_weights(model: Model) -> None:
    constants = [value for graph in model.graph.graphs() for value in graph.values() if value.const]
    copies, pool = Counter(value.const for value in constants), ConstantPool(model.graph, share=True)
    for value in constants:
        if copies[value.const] > 1:
            model.ir_version = max(model.ir_version, 4)  # older versions list every weight as an input
            if value.producer:
                lift(value.producer)
            if twin := pool.twin_of(value):
                pool.merge(value, twin)
