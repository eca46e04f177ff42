"""Between a value's type and its declaration in a file."""

from collections.abc import Callable
from typing import TypeAlias

from onnx import TensorShapeProto, TypeProto, ValueInfoProto

from onnxgraft.ir.dim import Dim, symbol, symbols
from onnxgraft.ir.dtype import DType
from onnxgraft.ir.value import Value

Written: TypeAlias = int | str | None


def _read_dim(proto: TensorShapeProto.Dimension) -> Written:
    if proto.HasField("dim_value"):
        return proto.dim_value if proto.dim_value >= 0 else None
    return None if proto.dim_param in ("", "?") else str(proto.dim_param)


def written(dim: Dim) -> Written:
    """How a size is declared: as a number, by name, or not at all."""
    if isinstance(dim, int):
        return dim if dim >= 0 else None
    return str(dim) if all(atom.name for atom in symbols(dim)) else None


def declared_dims(value: Value) -> list[Written] | None:
    """The shape that the file gives, which may be untrue."""
    if value._declared is None or not value._declared.type.tensor_type.HasField("shape"):
        return None
    return [_read_dim(dim) for dim in value._declared.type.tensor_type.shape.dim]


def set_type(value: Value, proto: TypeProto, named: Callable[[str], Dim] = symbol) -> None:
    """Gives a value a type; `named` makes the size for a dimension's name."""
    value.dtype = value.shape = value._container = None
    kind = proto.WhichOneof("value")
    if kind == "tensor_type":
        tensor = proto.tensor_type
        value.dtype = DType(tensor.elem_type) or None
        if tensor.HasField("shape"):
            dims = map(_read_dim, tensor.shape.dim)
            value.shape = tuple(d if isinstance(d, int) else named(d) if d else symbol() for d in dims)
    elif kind:
        value._container = proto


def restore_declared(value: Value) -> None:
    """Forgets what was inferred of a value."""
    value._sizes = None
    if value._declared is not None:
        set_type(value, value._declared.type)
    elif value.const is None:
        value.dtype = value.shape = value._container = None


def type_of(value: Value, write: Callable[[Dim], Written] = written) -> TypeProto | None:
    if value.dtype is None:
        return value._container
    proto = TypeProto()
    _write_tensor_type(value, proto.tensor_type, write)
    return proto


def _write_tensor_type(value: Value, proto: TypeProto.Tensor, write: Callable[[Dim], Written]) -> None:
    """Changes only what differs, so that denotations and the spelling of unknowns survive."""
    proto.elem_type = value.dtype or 0
    if value.shape is None:
        proto.ClearField("shape")
        return
    proto.shape.SetInParent()
    if len(proto.shape.dim) != len(value.shape):
        del proto.shape.dim[:]
        proto.shape.dim.extend(TensorShapeProto.Dimension() for _ in value.shape)
    for slot, dim in zip(proto.shape.dim, map(write, value.shape), strict=True):
        if dim == _read_dim(slot):
            continue
        slot.ClearField("value")
        if isinstance(dim, int):
            slot.dim_value = dim
        elif dim:
            slot.dim_param = dim


def write_declaration(value: Value, name: str, proto: ValueInfoProto) -> None:
    if value._declared is not None:
        proto.CopyFrom(value._declared)
    proto.name = name
    if value._container is not None:
        proto.type.CopyFrom(value._container)
    elif value.dtype is not None:
        _write_tensor_type(value, proto.type.tensor_type, written)


def declare(value: Value) -> None:
    """Makes a value's present type the one that it returns to after inference."""
    proto = ValueInfoProto()
    write_declaration(value, value.name, proto)
    value._declared = proto
