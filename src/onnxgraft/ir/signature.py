"""What ONNX's schemas say of an operator, in the form that we look up."""

import functools
from typing import Any

from onnx import AttributeProto, defs

from onnxgraft.ir.dtype import DType

_FIELDS = {
    AttributeProto.INT: "i",
    AttributeProto.FLOAT: "f",
    AttributeProto.STRING: "s",
    AttributeProto.INTS: "ints",
    AttributeProto.FLOATS: "floats",
    AttributeProto.STRINGS: "strings",
}
# Operands that were renamed when they turned from attributes into inputs.
_OLD_NAMES = {"constant_value": "value", "K": "k"}


def plain_attribute(proto: AttributeProto) -> Any:
    """An attribute's numbers or text; None for the other kinds."""
    match _FIELDS.get(proto.type):
        case None:
            return None
        case "s":
            return proto.s.decode(errors="surrogateescape")
        case "strings":
            return tuple(word.decode(errors="surrogateescape") for word in proto.strings)
        case "ints" | "floats" as field:
            return tuple(getattr(proto, field))
        case field:
            return getattr(proto, field)


class Signature:
    """One version of one operator."""

    def __init__(self, schema: defs.OpSchema) -> None:
        self.schema = schema
        self.since: int = schema.since_version
        self.arity = range(schema.min_input, schema.max_input + 1)
        self.results = range(1, schema.max_output + 1)
        self.inputs = {formal.name: index for index, formal in enumerate(schema.inputs)}
        self.input_types = [formal.type_str for formal in schema.inputs]
        self.attribute_types = {name: int(a.type) for name, a in schema.attributes.items()}  # type: ignore[call-overload]
        self.defaults = {name: plain_attribute(a.default_value) for name, a in schema.attributes.items()}
        self.allowed = {c.type_param_str: c.allowed_type_strs for c in schema.type_constraints}
        self.output_types = [self._type_source(formal.type_str) for formal in schema.outputs]

    def _type_source(self, name: str) -> DType | int | None:
        """An output's only possible type, or the index of the input whose type it has."""
        allowed = self.allowed.get(name, [name])
        if len(allowed) == 1 and allowed[0].startswith("tensor("):
            return DType[allowed[0][7:-1].upper()]
        return self.input_types.index(name) if name in self.input_types else None

    def attribute_for(self, operand: str) -> str:
        """What this version calls an operand that it takes as an attribute."""
        return operand if operand in self.defaults else _OLD_NAMES.get(operand, operand)

    def accepts(self, dtype: DType) -> bool:
        """Whether the first input may have this element type."""
        name = self.input_types[0]
        return f"tensor({dtype})" in self.allowed.get(name, [name])


@functools.cache
def find_signature(domain: str, op_type: str, version: int | None) -> Signature | None:
    """None for an operator that we cannot know: a private one, or one from a future opset."""
    if version is None or not 0 < version <= defs.onnx_opset_version():
        return None
    return Signature(defs.get_schema(op_type, version, domain)) if defs.has(op_type, version, domain) else None
