"""The edges of a graph."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

from onnx import SparseTensorProto, TypeProto, ValueInfoProto

from onnxgraft.ir.dim import Dim, Shape
from onnxgraft.ir.dtype import DType
from onnxgraft.ir.tensor import Array, Tensor

if TYPE_CHECKING:
    from onnxgraft.ir.graph import Graph
    from onnxgraft.ir.node import Node


class Unknown(LookupError):  # noqa: N818
    """A fact was asked for that we do not have. A rule that meets this does not apply."""


class Value:
    """A graph's input, an initializer or a node's result.

    `dtype` and `shape` are None where they are not known. `const` is the data, where it is the
    same on every run. As a pattern, `Value("Relu", [x])` matches a result by its producer.
    """

    __slots__ = (
        "_container",
        "_declared",
        "_exports",
        "_sizes",
        "_uses",
        "const",
        "default",
        "dtype",
        "graph",
        "name",
        "omitted",
        "producer",
        "shape",
    )
    __match_args__ = ("op", "operands")

    def __init__(self, name: str = "", dtype: DType | None = None, shape: Shape | None = None) -> None:
        self.name = name
        self.dtype = dtype
        self.shape = shape
        self.const: Tensor | None = None
        # Initial data that we may not rely on: a caller can override it, or it is sparse.
        self.default: Tensor | SparseTensorProto | None = None
        self.producer: Node | None = None
        self.graph: Graph | None = None
        # Stands for an optional input or output that is left out.
        self.omitted = False
        self._uses: dict[Node, None] = {}
        self._exports = 0
        self._declared: ValueInfoProto | None = None
        # The type of a sequence, map or optional.
        self._container: TypeProto | None = None
        # The elements of a small integer tensor, as an object array of `Dim`.
        self._sizes: Array | None = None

    @classmethod
    def _omitted(cls) -> Value:
        value = cls()
        value.omitted = True
        return value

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
    def op(self) -> str:
        """The producer's `op`; empty for inputs and initializers."""
        return self.producer.op if self.producer else ""

    @property
    def operands(self) -> tuple[Value, ...]:
        """The producer's inputs."""
        return self.producer.inputs if self.producer else ()

    @property
    def type(self) -> TypeProto | None:
        """The whole type, which also describes sequences, maps and optionals."""
        from onnxgraft.ir.declared import type_of

        return type_of(self)

    # Facts that raise `Unknown` where they are missing, so that rules need not ask first.

    @property
    def node(self) -> Node:
        if self.producer is None:
            raise Unknown(f"{self.name!r} has no producer")
        return self.producer

    @property
    def dims(self) -> Shape:
        if self.shape is None:
            raise Unknown(f"the shape of {self.name!r} is not known")
        return self.shape

    @property
    def rank(self) -> int:
        return len(self.dims)

    def numpy(self) -> Array:
        """The constant data."""
        if self.const is None:
            raise Unknown(f"{self.name!r} is not a constant")
        return self.const.numpy()

    def elements(self) -> Shape:
        """The flat contents of an integer tensor, as numbers or symbolic sizes."""
        array = self.numpy() if self._sizes is None else self._sizes
        return cast("tuple[Dim, ...]", tuple(array.reshape(-1).tolist()))

    def replace_with(self, other: Value) -> None:
        """Makes every reader read `other`, apart from `other`'s own producer.

        Where this is an output of its graph, the output keeps its name.
        """
        if other is self:
            return
        for reader in self.readers:
            if reader is not other.producer:
                reader._swap_input(self, other)
        if self._exports and self.graph:
            self.graph._replace_output(self, other)

    def __repr__(self) -> str:
        shape = "" if self.shape is None else list(self.shape)
        return f"Value({self.name!r}, {self.dtype or '?'}{shape})"
