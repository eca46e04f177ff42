"""The start and the end of an inference. Only here does what was proven become what a file declares."""

import contextlib
import enum
from collections.abc import Callable, Iterator
from typing import TypeAlias

from onnxgraft.ir import Function, Graph, Node, Type, Value
from onnxgraft.ir.calls import Functions, check_inlined_size
from onnxgraft.ir.clone import Cloner
from onnxgraft.ir.types import UNTYPED
from onnxgraft.ops.inference import Inference


class Role(enum.Enum):
    INPUT = enum.auto()
    # Of the main graph.
    OUTPUT = enum.auto()
    SUBGRAPH_OUTPUT = enum.auto()
    INNER = enum.auto()


# What a value is to declare, given its `declared` and its `known` type. None leaves it without a `value_info`.
Policy: TypeAlias = Callable[[Value, Role], Type | None]


@contextlib.contextmanager
def inferring(
    root: Graph, functions: Functions, policy: Policy, *, trust_dim_names: bool | frozenset[str] = False
) -> Iterator[Inference]:
    """In the block, values have only the types that were proven so far. At its end they are committed."""
    inference = Inference(functions, trust_dim_names=trust_dim_names)
    _begin(root, inference)
    yield inference
    commit(root, policy)


def each_with_element_types(root: Graph, functions: Functions, see: Callable[[Node], None]) -> None:
    """Shows each node, and those of a function once for each call. No declaration changes."""
    check_inlined_size(root, functions)
    inference = Inference(functions, sizes=False)
    inference.listener = see
    _begin(root, inference)
    inference.run(root)
    for graph in root.graphs():
        for value in graph.values():
            value.proven = None
        for node in graph.nodes:
            node.is_hidden = False


def _begin(root: Graph, inference: Inference) -> None:
    for graph in root.graphs():
        for value in graph.initializers:
            inference.initializer(value)
        for node in graph.nodes:
            node.is_hidden = bool(node.defect) or node.has_references
            for value in node.outputs:
                value.proven = Type.of(data) if (data := value.const) else UNTYPED


def commit(root: Graph, policy: Policy) -> None:
    for graph in root.graphs():
        output = Role.SUBGRAPH_OUTPUT if graph.owner else Role.INNER if isinstance(graph, Function) else Role.OUTPUT
        roles = dict.fromkeys(graph.outputs, output) | dict.fromkeys(graph.inputs, Role.INPUT)
        for value in graph.values():
            if (chosen := policy(value, roles.get(value, Role.INNER))) is None:
                value.undeclare()
            else:
                value.declare(chosen.with_shape(chosen.shape))
        for node in graph.nodes:
            node.is_hidden = False


def as_declared(value: Value, _: Role) -> Type:
    return value.declared


def as_proven(value: Value, _: Role) -> Type:
    """A declaration stays only where inference could not look: behind an opaque node."""
    behind_opaque = value.shape is None and value.producer and value.producer.is_opaque
    return value.declared if behind_opaque and value.is_declared else value.known


def needed(value: Value, role: Role, *, sharpen: bool = False) -> Type | None:
    """Only what a file needs: the interface, and what inference cannot tell. False sizes of outputs are corrected.

    With `sharpen`, an output also gets the numbers that were found for its named or open sizes.
    """
    if role is Role.INNER:
        if value.shape is None and value.is_declared:
            return value.declared
        return value.known.with_shape(value.const.shape if value.const else None) if value.has_notes else None
    if not value.is_declared:
        return value.known.with_shape(None)
    return _corrected(value, sharpen) if role is Role.OUTPUT else value.declared


def completed(value: Value, role: Role) -> Type:
    """All that was proven, but the interface keeps the names of its sizes."""
    if role is Role.INNER or not value.is_declared:
        return as_proven(value, role)
    return value.declared if role is Role.INPUT else completed_output(value)


def completed_output(value: Value) -> Type:
    """The declaration, with what it left open filled in."""
    declared, found = value.declared, value.shape
    if not declared.is_known:
        return value.known
    if found is None:
        return declared
    if declared.shape is None or len(declared.shape) != len(found):
        return declared.with_shape(found)
    columns = zip(declared.written_shape or (), declared.shape, found, strict=True)
    return declared.with_shape(
        tuple(old if isinstance(name, str) and not isinstance(new, int) else new for name, old, new in columns)
    )


def _corrected(value: Value, sharpen: bool) -> Type:
    declared, found = value.declared, value.shape
    if value.awaits_type and value.dtype:
        declared = Type(value.dtype, declared.shape)
    if found is None or declared.shape is None:
        return declared
    if len(found) != len(declared.shape):
        return declared.with_shape(tuple(size if isinstance(size, int) else -1 for size in found))
    pairs = zip(declared.written_shape or (), declared.shape, found, strict=True)
    believed = (str,) if value.has_negative_size else (str, type(None))
    return declared.with_shape(
        tuple(
            new if isinstance(new, int) and (sharpen or not isinstance(said, believed)) else old
            for said, old, new in pairs
        )
    )


def with_typed_outputs(graph: Graph, functions: Functions) -> Graph:
    """The main graph; or a copy with types for the outputs that were added or replaced by hand."""
    if not any(value.awaits_type for value in graph.outputs):
        return graph

    def policy(value: Value, role: Role) -> Type:
        if role is not Role.OUTPUT or not value.awaits_type:
            return value.declared
        return completed_output(value) if value.declared.shape is None else _corrected(value, sharpen=False)

    check_inlined_size(graph, functions)
    copy = Cloner().graph(graph)
    with inferring(copy, functions, policy) as inference:
        inference.run(copy)
    return copy
