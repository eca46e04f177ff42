"""Keeping apart what merged models call by one name, and storing once what they have in common."""

import graphlib
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

from onnx import TensorShapeProto, TypeProto

from onnxgraft.ir import Function, FunctionKey, Graph, Node, Tensor, Value
from onnxgraft.ir.calls import callee, callees
from onnxgraft.ir.declared import declare, declared_dims, restore_declared
from onnxgraft.ir.names import Namer
from onnxgraft.jobs.merge_wiring import Wire
from onnxgraft.model import Model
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
    typed = [[value for inner in graph.graphs() for value in inner.values() if value._declared] for graph in graphs]
    names = [dict.fromkeys(dim.dim_param for value in values for dim in _named_dims(value)) for values in typed]
    namer, earlier = Namer(set().union(*names)), set[str]()
    for index, values in enumerate(typed):
        ends = [map(declared_dims, (w.source.value, w.target.value)) for w in wires if w.target.model == index]
        tied = {
            own: name for a, b in ends for name, own in zip(a or (), b or (), strict=False) if isinstance(name, str)
        }
        renamed = {name: tied.get(name) or namer.fresh(name) for name in names[index] if name in earlier}
        earlier.update(names[index])
        for value in values:
            if any(dim.dim_param in renamed for dim in _named_dims(value)):
                declare(value)  # a copy: the old declaration belongs to the caller's model
                for dim in _named_dims(value):
                    dim.dim_param = renamed.get(dim.dim_param, dim.dim_param)
                restore_declared(value)


def _named_dims(value: Value) -> Iterator[TensorShapeProto.Dimension]:
    proto = value._declared.type if value._declared else TypeProto()
    while (kind := proto.WhichOneof("value")) in ("sequence_type", "optional_type", "map_type"):
        proto = proto.map_type.value_type if kind == "map_type" else getattr(proto, kind).elem_type
    return (dim for dim in proto.tensor_type.shape.dim if dim.dim_param not in ("", "?"))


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
    operators = {(node.domain, node.op_type, node.overload) for node in calls.get(None, ()) if not node.signature}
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
            return _essence((item.inputs, tuple(item._sorted()), item.outputs), numbers)
        case Node():
            operator = item.domain, item.op_type, item.overload
            return _essence((operator, item.inputs, tuple(sorted(item.attributes.items())), item.outputs), numbers)
        case Value():
            data = item.const or item.default
            return None if item.omitted else (numbers.setdefault(item, len(numbers)), _essence(data, numbers))
        case tuple():
            return tuple(_essence(part, numbers) for part in item)
    return item if isinstance(item, Tensor) else repr(item)


# Weights


def share_weights(model: Model) -> None:
    constants = [value for graph in model.graph.graphs() for value in graph.values() if value.const]
    copies, pool = Counter(value.const for value in constants), ConstantPool(model.graph, share=True)
    for value in constants:
        if copies[value.const] > 1:
            model.ir_version = max(model.ir_version, 4)  # from which weights need not be inputs
            if value.producer:
                lift(value.producer)
            pool.share(value)
