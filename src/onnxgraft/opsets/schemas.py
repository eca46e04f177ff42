"""The part of a conversion that the operators' schemas decide."""

import functools

from onnx import FunctionProto, TypeProto, defs

from onnxgraft.errors import GraftError
from onnxgraft.io.reader import Reader
from onnxgraft.io.writer import write_alone
from onnxgraft.ir import DType, Function, Node, Unknown, Value
from onnxgraft.ir.signature import Signature
from onnxgraft.model import Model
from onnxgraft.ops.declarations import as_declared, inferring
from onnxgraft.opsets.adapters import require
from onnxgraft.rewrite.inline import inline_functions

_Option = defs.OpSchema.FormalParameterOption


def conform(node: Node, old: Signature, new: Signature) -> None:
    """Drops what the new version lacks and the node does not use, and spells out defaults that differ."""
    for name, default in old.defaults.items():
        if name not in new.defaults:
            given = node.attributes.pop(name, default)
            require(given == default, f"it has {name}={given!r}, which that version lacks")
        elif default is not None and default != new.defaults[name]:
            node.attributes.setdefault(name, default)
    while node.inputs and node.inputs[-1].omitted and len(node.inputs) > new.arity.start:
        node.inputs = node.inputs[:-1]
    require(len(node.inputs) in new.arity, f"that version cannot take {len(node.inputs)} inputs")
    for value, formal in zip(node.inputs, new.schema.inputs, strict=False):
        require(not value.omitted or formal.option != _Option.Single, f"that version needs the input {formal.name}")
    most = new.schema.max_output
    require(not any(value.is_used for value in node.outputs[most:]), "it uses an output that that version lacks")
    node.outputs = node.outputs[:most]


def definition(node: Node, signature: Signature) -> Function:
    """The function by which ONNX defines an operator, for this node and the outputs that it has."""
    schema = signature.schema
    if known := schema.context_dependent_function_opset_versions:  # type: ignore[attr-defined]
        types = [(value.type or TypeProto()).SerializeToString() for value in node.inputs]
        require(all(v.type or v.omitted for v in node.inputs), "the types of its inputs are not known")
        try:
            data = schema.get_context_dependent_function_with_opset_version(  # type: ignore[attr-defined]
                min(known), write_alone(node).SerializeToString(), types
            )
        except Exception as error:  # its C++ raises many kinds
            raise Unknown(str(error)) from None
    else:
        known = schema.function_opset_versions  # type: ignore[attr-defined]
        data = schema.get_function_with_opset_version(min(known)) if known else b""  # type: ignore[attr-defined]
    require(data and not node.subgraphs, "that opset has no such operator")
    proto = FunctionProto.FromString(data)
    proto.output[:] = [name for name, value in zip(proto.output, node.outputs, strict=False) if not value.omitted]
    function = Reader().function(proto)
    require(all(part.op not in ("Loop", "Scan") for part in function.walk()), "that opset has no such operator")
    function.attributes |= signature.defaults
    function.opsets.setdefault("", min(known))
    return function


# Types


@functools.cache
def narrows(old: Signature, new: Signature) -> bool:
    """Whether the new version may refuse types that the old one takes."""
    tied = len(new.allowed) < len(old.allowed)
    return tied or any(not set(types) <= set(new.allowed.get(name, ())) for name, types in old.allowed.items())


def check_types(model: Model, op_types: set[str], target: int) -> None:
    """Refuses nodes of these operators whose types their version does not take. Those in functions vary by call."""
    flat = model.copy()
    inline_functions(flat)
    with inferring(flat.graph, flat.functions, as_declared) as inference:
        inference.run(flat.graph)
        for node in flat.graph.walk():
            signature = None if node.defect else node.signature
            if node.op_type in op_types and signature and (problem := _misfit(node, signature)):
                raise refusal(node, target, problem)


def _misfit(node: Node, signature: Signature) -> str | None:
    bound: dict[str, str] = {}
    for values, formals in ((node.inputs, signature.schema.inputs), (node.outputs, signature.schema.outputs)):
        for index, value in enumerate(values):
            formal, actual = formals[min(index, len(formals) - 1)], _type_name(value)
            if actual is None:
                continue
            if actual not in signature.allowed.get(formal.type_str, [formal.type_str]):
                return f"there, its {formal.name} cannot be {actual}"
            varied = formal.option == _Option.Variadic and not formal.is_homogeneous
            if not varied and bound.setdefault(formal.type_str, actual) != actual:
                return f"there, it cannot mix {bound[formal.type_str]} and {actual}"
    return None


def _type_name(value: Value) -> str | None:
    """As schemas spell it."""

    def spell(proto: TypeProto) -> str | None:
        match proto.WhichOneof("value"):
            case "tensor_type" if proto.tensor_type.elem_type:
                return f"tensor({DType(proto.tensor_type.elem_type)})"
            case "sequence_type" if inner := spell(proto.sequence_type.elem_type):
                return f"seq({inner})"
            case "optional_type" if inner := spell(proto.optional_type.elem_type):
                return f"optional({inner})"
        return None

    return f"tensor({value.dtype})" if value.dtype else spell(value.container or TypeProto())


def refusal(node: Node, target: int, reason: object) -> GraftError:
    return GraftError(
        f"{node} cannot be converted to {f'{node.domain} ' if node.domain else ''}opset {target}: {reason}"
    )
