"""The edges of a graph."""

from __future__ import annotations

from collections.abc import Set
from typing import TYPE_CHECKING, cast

from onnx import SparseTensorProto, TypeProto, ValueInfoProto

from onnxgraft.ir.dim import Dim, Shape
from onnxgraft.ir.dtype import DType
from onnxgraft.ir.tensor import Array, Tensor
from onnxgraft.ir.types import UNTYPED, Type
from onnxgraft.ir.undecided import Unknown

if TYPE_CHECKING:
    from onnxgraft.ir.graph import Graph
    from onnxgraft.ir.node import Node


class Value:
    """A graph's input, an initializer or a node's result.

    `dtype` and `shape` are None where they are not known. `const` is the data, where it is the
    same on every run. As a pattern, `Value("Relu", [x])` matches a result by its producer.
    """

    __slots__ = (
        "_const",
        "_exports",
        "_is_guess",
        "_source",
        "_uses",
        "declared",
        "default",
        "graph",
        "name",
        "omitted",
        "producer",
        "proven",
    )
    __match_args__ = ("op", "operands")

    def __init__(self, name: str = "", dtype: DType | None = None, shape: Shape | None = None) -> None:
        self.name = name
        # What the file says, or a user has assigned. This is what is saved.
        self.declared = UNTYPED if dtype is None and shape is None else Type(dtype, shape)
        # What holds on every run. Only an inference sets it, and only until it is committed.
        self.proven: Type | None = None
        # Initial data that we may not rely on: a caller can override it, or it is sparse.
        self.default: Tensor | SparseTensorProto | None = None
        self.producer: Node | None = None
        self.graph: Graph | None = None
        # Stands for an optional input or output that is left out.
        self.omitted = False
        self._const: Tensor | None = None
        self._uses: dict[Node, None] = {}
        self._exports = 0
        # The file's declaration, for the fields that we do not model.
        self._source: ValueInfoProto | None = None
        # Whether the declared type is only that of the output whose place this has taken.
        self._is_guess = False

    @classmethod
    def left_out(cls) -> Value:
        value = cls()
        value.omitted = True
        return value

    # Types

    @property
    def known(self) -> Type:
        """The proven type during an inference, and else the declared one."""
        return self.proven or self.declared

    @property
    def dtype(self) -> DType | None:
        return (self.proven or self.declared).dtype

    @dtype.setter
    def dtype(self, dtype: DType | None) -> None:
        self.declare(Type(dtype, self.shape))

    @property
    def shape(self) -> Shape | None:
        return (self.proven or self.declared).shape

    @shape.setter
    def shape(self, shape: Shape | None) -> None:
        self.declare(self.known.with_shape(shape))

    @property
    def container(self) -> TypeProto | None:
        return (self.proven or self.declared).container

    @property
    def contents(self) -> Array | None:
        return (self.proven or self.declared).contents

    @property
    def type(self) -> TypeProto | None:
        """The whole type, which also describes sequences, maps and optionals."""
        return self.known.to_proto()

    @property
    def is_declared(self) -> bool:
        return self._source is not None or self.declared.is_known

    @property
    def has_notes(self) -> bool:
        """Whether its declaration has a doc string or metadata."""
        return self._source is not None and bool(self._source.doc_string or self._source.metadata_props)

    @property
    def has_negative_size(self) -> bool:
        """Whether the file writes an open size as -1, which onnx's checker takes for a false number."""
        return self._source is not None and any(dim.dim_value < 0 for dim in self._source.type.tensor_type.shape.dim)

    @property
    def awaits_type(self) -> bool:
        """For an output: whether it was made one by hand, and nobody has said what its type is."""
        declared = self.declared
        return self._is_guess or (self._source is None and declared.shape is None and declared.container is None)

    def declare(self, declared: Type) -> None:
        self.declared, self.proven, self._is_guess = declared, None, False

    def undeclare(self) -> None:
        """Leaves no `value_info` to save."""
        self._source = None
        if self.default is None:
            self.declare(Type.of(self._const) if self._const else UNTYPED)

    def declare_like(self, other: Value) -> None:
        """Takes over the declaration of another value, with its notes."""
        self.declared, self._source, self._is_guess = other.declared, other._source, other._is_guess

    def _become_output(self, old: Value) -> None:
        """Takes the name and the declaration of an output. Outside an inference, a type of its own wins."""
        own = self.known
        self.name = old.name
        self.declare_like(old)
        if old.proven:
            self.proven = own if own.is_known else old.proven
        elif own.is_known:
            self.declare(own.with_shape(own.shape))
        else:
            self.proven, self._is_guess = None, True

    # Data

    @property
    def const(self) -> Tensor | None:
        return self._const

    @const.setter
    def const(self, data: Tensor | None) -> None:
        self._hold(data)
        if data and self.producer and self.producer.op == "Constant":
            self.producer.attributes = {"value": data}

    def _hold(self, data: Tensor | None) -> None:
        old, self._const = self._const, data
        if data and (old is None or (old.dtype, old.shape) != (data.dtype, data.shape)):
            self.declare(Type.of(data))
        elif self.proven:
            self.proven = Type.of(data) if data else None

    # Uses

    @property
    def readers(self) -> list[Node]:
        """The nodes that take this as an input, in its own graph and in those nested in it."""
        return list(self._uses)

    @property
    def is_output(self) -> bool:
        return self._exports > 0

    @property
    def is_used(self) -> bool:
        return bool(self._uses or self._exports)

    @property
    def has_one_reader(self) -> bool:
        """Whether the value goes when its reader does."""
        return len(self._uses) == 1 and not self._exports

    @property
    def reader_count(self) -> int:
        return len(self._uses)

    def is_read_only_by(self, nodes: Set[Node]) -> bool:
        """Whether the value goes when these nodes do."""
        return not self._exports and self._uses.keys() <= nodes

    @property
    def op(self) -> str:
        """The producer's `op`. It is empty for inputs and initializers, and while the producer is hidden from rules."""
        node = self.producer
        return node.op if node and not node.is_hidden else ""

    @property
    def operands(self) -> tuple[Value, ...]:
        """The producer's inputs."""
        return self.producer.inputs if self.producer else ()

    # Facts that raise `Unknown` where they are missing, so that rules need not ask first.

    @property
    def node(self) -> Node:
        if self.producer is None:
            raise Unknown(f"{self.name!r} has no producer")
        return self.producer

    @property
    def dims(self) -> Shape:
        shape = (self.proven or self.declared).shape
        if shape is None:
            raise Unknown(f"the shape of {self.name!r} is not known")
        return shape

    @property
    def rank(self) -> int:
        return len(self.dims)

    def numpy(self) -> Array:
        """The constant data."""
        if self._const is None:
            raise Unknown(f"{self.name!r} is not a constant")
        return self._const.numpy()

    def elements(self) -> Shape:
        """The flat contents of an integer tensor, as numbers or symbolic sizes."""
        array = self.contents
        if array is None:
            array = self.numpy()
        return cast("tuple[Dim, ...]", tuple(array.reshape(-1).tolist()))

    def replace_with(self, other: Value) -> None:
        """Makes every reader read `other`, apart from `other`'s own producer.

        Where this is an output of its graph, the output keeps its name.
        """
        if other is self:
            return
        for reader in self.readers:
            if reader is not other.producer:
                reader.replace_input(self, other)
        if self._exports and self.graph:
            self.graph._replace_output(self, other)

    def __repr__(self) -> str:
        return f"Value({self.name!r}, {self.known})"
