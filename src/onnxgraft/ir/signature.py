"""What ONNX's schemas say of an operator, in the form that we look up."""

import functools
from collections.abc import Collection, Sequence

from onnx import defs

from onnxgraft.ir.attributes import plain_attribute
from onnxgraft.ir.dtype import DType

# Operands that were renamed when they turned from attributes into inputs.
_OLD_NAMES = {"constant_value": "value", "K": "k"}
_Option = defs.OpSchema.FormalParameterOption


class Signature:
    """One version of one operator."""

    def __init__(self, schema: defs.OpSchema) -> None:
        self.schema = schema
        self.since: int = schema.since_version
        self.arity = range(schema.min_input, schema.max_input + 1)
        self.results = range(max(schema.min_output, 1), schema.max_output + 1)
        self.inputs = {formal.name: index for index, formal in enumerate(schema.inputs)}
        self.input_types = [formal.type_str for formal in schema.inputs]
        self.attribute_types = {name: int(a.type) for name, a in schema.attributes.items()}  # type: ignore[call-overload]
        self.defaults = {name: plain_attribute(a.default_value) for name, a in schema.attributes.items()}
        self.allowed = {c.type_param_str: c.allowed_type_strs for c in schema.type_constraints}
        self.output_parameters = [formal.type_str for formal in schema.outputs]
        self.output_types = list(map(self._type_source, self.output_parameters))
        # Whether ONNX defines it by a function of other operators.
        self.has_definition: bool = schema.has_function or schema.has_context_dependent_function  # type: ignore[attr-defined]
        self._required_attributes = {name for name, a in schema.attributes.items() if a.required}
        self._optional = [formal.option == _Option.Optional for formal in schema.inputs]
        # The inputs of a Loop or Scan are one parameter, but each has a type of its own.
        self._mixed = {f.type_str for f in schema.inputs if f.option == _Option.Variadic and not f.is_homogeneous}

    def _type_source(self, name: str) -> DType | int | None:
        """An output's only possible type, or the index of the input whose type it has."""
        allowed = self.allowed.get(name, [name])
        if len(allowed) == 1 and allowed[0].startswith("tensor("):
            return DType[allowed[0][7:-1].upper()]
        return self.input_types.index(name) if name in self.input_types else None

    def attribute_for(self, operand: str) -> str:
        """What this version calls an operand that it takes as an attribute."""
        return operand if operand in self.defaults else _OLD_NAMES.get(operand, operand)

    def defect(self, omitted: Sequence[bool], outputs: int, attributes: Collection[str]) -> str:
        """Why a node with these inputs left out, so many outputs and these attributes does not fit, if so."""
        if len(omitted) not in self.arity or outputs not in self.results:
            return f"it cannot have {len(omitted)} inputs and {outputs} outputs"
        for index, is_omitted in enumerate(omitted if True in omitted else ()):
            if is_omitted and not self._optional[min(index, len(self._optional) - 1)]:
                return f"its input {index} cannot be left out"
        if self._required_attributes and (missing := self._required_attributes.difference(attributes)):
            return f"it lacks the attribute {min(missing)!r}"
        return ""

    @functools.lru_cache(4096)  # noqa: B019 (signatures live for good)
    def takes(self, dtypes: tuple[DType | None, ...]) -> bool:
        """Whether the inputs may have these element types. None is one that is not known."""
        bound: dict[str, DType] = {}
        for index, dtype in enumerate(dtypes):
            name = self.input_types[min(index, len(self.input_types) - 1)]
            if dtype is None or name in self._mixed:
                continue
            if f"tensor({dtype})" not in self.allowed.get(name, [name]) or bound.setdefault(name, dtype) != dtype:
                return False
        return True


@functools.cache
def find_signature(domain: str, op_type: str, version: int | None) -> Signature | None:
    """None for an operator that we cannot know: a private one, or one from a future opset."""
    if version is None or not 0 < version <= defs.onnx_opset_version():
        return None
    return Signature(defs.get_schema(op_type, version, domain)) if defs.has(op_type, version, domain) else None
