"""A model's layers: each large weight, with all the nodes that read it."""

import dataclasses
import enum
import math
from collections.abc import Container, Iterator
from typing import NamedTuple

import numpy as np

from onnxgraft.io import views
from onnxgraft.ir import Array, Node, Tensor, Value
from onnxgraft.model import Model
from onnxgraft.ops.patterns import HALF_MAX
from onnxgraft.rewrite.steps import Steps

# Below these numbers of elements, scales and nodes take what narrower numbers would save.
_LEAST_WEIGHTS, _LEAST_OTHER = 512, 4096
# A shorter vector is a bias or a scale, which is worth its digits.
_LEAST_VECTOR = 1 << 16
_TAKE_WEIGHTS = ("MatMul", "Gemm", "Conv", "ConvTranspose", "LSTM", "GRU", "RNN", "Gather")
_SLAB_ELEMENTS = 1 << 22


class Role(enum.Enum):
    # A MatMul or Gemm that takes the weights on the right.
    PRODUCT = enum.auto()
    CONV = enum.auto()
    # A Gather of whole rows.
    LOOKUP = enum.auto()
    OTHER = enum.auto()


class Use(NamedTuple):
    node: Node
    role: Role

    @property
    def x(self) -> Value:
        """What a product or a convolution multiplies by the weights."""
        return self.node.inputs[0]

    @property
    def is_product(self) -> bool:
        """A convolution over single pixels is one too."""
        if self.role is not Role.CONV:
            return self.role is Role.PRODUCT
        steps = (*self.node.inputs[1].dims[2:], *(self.node["strides"] or ()))
        return self.node["group"] == 1 and set(steps) == {1} and not any(self.node["pads"] or ())


@dataclasses.dataclass(eq=False)
class Layer:
    """Its weights are seen as a matrix with one row for each output."""

    weights: Value
    uses: list[Use]
    # Whether the file holds the transpose of that matrix, as MatMul takes it.
    is_turned: bool

    @property
    def tensor(self) -> Tensor:
        assert self.weights.const
        return self.weights.const

    @property
    def name(self) -> str:
        return self.uses[0].node.name or self.weights.name

    @property
    def shape(self) -> tuple[int, int]:
        stored = self.tensor.shape
        is_filter = len(stored) > 2 and any(use.node.op in ("Conv", "ConvTranspose") for use in self.uses)
        rows = stored[1] if self.is_turned else stored[0] if is_filter else math.prod(stored[:-1])
        return rows, self.tensor.size // rows

    @property
    def multiplying(self) -> list[Use]:
        return [use for use in self.uses if use.role in (Role.PRODUCT, Role.CONV)]

    def slabs(self) -> Iterator[Array]:
        """The matrix in float32, some rows at a time, so that memory does not grow with it."""
        tensor, columns = self.tensor, self.shape[1]
        if self.is_turned:
            tensor = views.transposed(tensor)
        dtype = tensor.dtype.numpy
        for data in tensor.chunks(max(_SLAB_ELEMENTS // columns, 1) * columns * dtype.itemsize):
            yield np.frombuffer(data, dtype).reshape(-1, columns).astype(np.float32, copy=False)


def find_layers(model: Model, kept: Container[Node]) -> list[Layer]:
    """In the order in which they run."""
    layers: dict[Value, Layer | None] = {}
    steps = Steps(model)
    for node in model.graph.walk():
        for value in node.inputs:
            if value.const and value not in layers:
                layers[value] = _layer(value, kept) if _is_weight(value) and value not in steps else None
    return [layer for layer in layers.values() if layer and _fits_half(layer.tensor)]


def _is_weight(value: Value) -> bool:
    assert value.const
    least = _LEAST_WEIGHTS if any(node.op in _TAKE_WEIGHTS for node, _ in _readers(value)) else _LEAST_OTHER
    is_vector = value.const.size in value.const.shape and (value.rank < 2 or least == _LEAST_OTHER)
    return value.const.dtype.is_float and value.const.size >= (_LEAST_VECTOR if is_vector else least)


def _fits_half(tensor: Tensor) -> bool:
    """What does not is a mask or the like, whose numbers mean more than their size."""
    pieces = (np.frombuffer(data, tensor.dtype.numpy) for data in tensor.chunks())
    return all(piece.min() >= -HALF_MAX and piece.max() <= HALF_MAX for piece in pieces)


def _readers(weights: Value) -> Iterator[tuple[Node, Value]]:
    """Each with what it reads: the weights, or their transpose."""
    for node in weights.readers:
        turns = node.op == "Transpose" and node["perm"] in (None, (1, 0)) and weights.rank == 2
        if turns and not node.output.is_output:
            yield from ((reader, node.output) for reader in node.output.readers)
        else:
            yield node, weights


def _layer(weights: Value, kept: Container[Node]) -> Layer | None:
    readers = list(_readers(weights))
    if weights.is_output or not readers or any(node in kept or _wants_it_exact(node) for node, _ in readers):
        return None
    roles = [_role(node, operand, weights) for node, operand in readers]
    is_turned = next((turned for role, turned in roles if role is Role.PRODUCT), False)
    uses = [
        Use(node, role if turned == is_turned else Role.OTHER)
        for (node, _), (role, turned) in zip(readers, roles, strict=True)
    ]
    return Layer(weights, uses, is_turned)


def _wants_it_exact(node: Node) -> bool:
    """The floats that these read are scales, or weights that are already stored narrow."""
    return node.is_opaque or node.op in ("Cast", "CastLike") or "uantize" in node.op or node.op.startswith("QLinear")


def _role(node: Node, operand: Value, weights: Value) -> tuple[Role, bool]:
    """Also whether the outputs lie along the columns of the stored weights."""
    is_transposed, places = operand is not weights, [i for i, value in enumerate(node.inputs) if value is operand]
    match node.op, places:
        case "MatMul", [1] if weights.rank == 2:
            return Role.PRODUCT, not is_transposed
        case "Gemm", [1] if weights.rank == 2 and (node["transA"], node["alpha"], node["beta"]) == (0, 1, 1):
            return Role.PRODUCT, is_transposed == bool(node["transB"])
        case "Conv", [1] if weights.rank > 2 and ((bias := node.input(2)) is None or bias.const):
            return Role.CONV, False
        case "Gather", [0] if weights.rank == 2 and node["axis"] in (0, -2):
            return Role.LOOKUP, is_transposed
    return Role.OTHER, False
