"""The type of a value: as a file declares it, or as an inference proves it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

from onnx import TensorShapeProto, TypeProto

from onnxgraft.ir.dim import Dim, Shape, symbol, symbols
from onnxgraft.ir.dtype import DType
from onnxgraft.ir.tensor import Array, Tensor

# A size as a file has it: a number, a name, or nothing.
Written: TypeAlias = int | str | None


def written(dim: Dim | str | None) -> Written:
    """Users may assign names, and None, as sizes."""
    if isinstance(dim, int):
        return dim if dim >= 0 else None
    if dim is None or isinstance(dim, str):
        return dim
    return str(dim) if all(atom.name for atom in symbols(dim)) else None


class Type(NamedTuple):
    """A field is None where it is not known."""

    dtype: DType | None = None
    shape: Shape | None = None
    # The type of a sequence, map or optional.
    container: TypeProto | None = None
    # The elements of a small integer tensor, as an object array of `Dim`. Only inference knows them.
    contents: Array | None = None

    @classmethod
    def of(cls, tensor: Tensor) -> Type:
        return cls(tensor.dtype, tensor.shape)

    @classmethod
    def from_proto(cls, proto: TypeProto, named: Callable[[str], Dim] = symbol) -> Type:
        """`named` makes the size for a dimension's name."""
        kind = proto.WhichOneof("value")
        if kind != "tensor_type":
            return cls(container=proto if kind else None)
        tensor, shape = proto.tensor_type, None
        if tensor.HasField("shape"):
            dims = map(_read_dim, tensor.shape.dim)
            shape = tuple([d if isinstance(d, int) else named(d) if d else symbol() for d in dims])
        return cls(DType(tensor.elem_type) or None, shape)

    @property
    def is_known(self) -> bool:
        return self.dtype is not None or self.container is not None

    @property
    def written_shape(self) -> list[Written] | None:
        return None if self.shape is None else list(map(written, self.shape))

    def with_shape(self, shape: Shape | None) -> Type:
        return Type(self.dtype, shape, self.container)

    def without_sizes(self) -> Type:
        """With no shape, nor any in a container."""
        if self.container is None:
            return Type(self.dtype)
        copy = TypeProto()
        copy.CopyFrom(self.container)
        *_, inner = nested_types(copy)
        if inner.HasField("tensor_type"):
            inner.tensor_type.ClearField("shape")
        return Type(container=copy)

    def to_proto(self, write: Callable[[Dim], Written] = written) -> TypeProto | None:
        if self.dtype is None:
            return self.container
        proto = TypeProto()
        self.write_into(proto, write)
        return proto

    def write_into(self, proto: TypeProto, write: Callable[[Dim], Written] = written) -> None:
        """Changes only what differs, so that denotations and the spelling of unknown sizes survive."""
        if self.container is not None:
            proto.CopyFrom(self.container)
        elif self.dtype is not None:
            proto.tensor_type.elem_type = self.dtype
            if self.shape is None:
                proto.tensor_type.ClearField("shape")
            else:
                _write_shape(list(map(write, self.shape)), proto.tensor_type.shape)

    def text(self, size: Callable[[Dim], str] = str, comma: str = ", ") -> str:
        """Such as `float[batch, 3]`, or `sequence of float`."""
        if self.container is not None:
            return " of ".join(filter(None, map(_kind_text, nested_types(self.container))))
        if self.dtype is None:
            return "?"
        return f"{self.dtype}[{'...' if self.shape is None else comma.join(map(size, self.shape))}]"

    def __str__(self) -> str:
        return self.text()


UNTYPED = Type()


def nested_types(proto: TypeProto) -> Iterator[TypeProto]:
    """A type, then that of its items, and so on."""
    yield proto
    while (kind := proto.WhichOneof("value")) in ("sequence_type", "optional_type", "map_type"):
        proto = proto.map_type.value_type if kind == "map_type" else getattr(proto, kind).elem_type
        yield proto


def _kind_text(proto: TypeProto) -> str:
    kind = proto.WhichOneof("value") or ""
    return str(DType(proto.tensor_type.elem_type)) if kind == "tensor_type" else kind.removesuffix("_type")


def _read_dim(proto: TensorShapeProto.Dimension) -> Written:
    if proto.HasField("dim_value"):
        return proto.dim_value if proto.dim_value >= 0 else None
    return None if proto.dim_param in ("", "?") else str(proto.dim_param)


def _write_shape(shape: list[Written], proto: TensorShapeProto) -> None:
    proto.SetInParent()
    if len(proto.dim) != len(shape):
        del proto.dim[:]
        proto.dim.extend(TensorShapeProto.Dimension() for _ in shape)
    for slot, dim in zip(proto.dim, shape, strict=True):
        if dim == _read_dim(slot):
            continue
        slot.ClearField("value")
        if isinstance(dim, int):
            slot.dim_value = dim
        elif dim:
            slot.dim_param = dim
