"""onnx's own shape inference and reference kernels, for the operators that have none here."""

from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import TensorProto, TypeProto, helper, shape_inference

from onnxgraft.io.writer import write_alone, write_tensor
from onnxgraft.ir import Array, Dim, DType, Node, Type, Unknown
from onnxgraft.ir.types import Written
from onnxgraft.ops.agreed import is_agreed
from onnxgraft.ops.registry import Sizes

_SMALL = 1024
_STAND_IN = 720
# The reference kernels loop in Python.
_REFERENCE_ELEMENTS = 1 << 16


def infer(node: Node, types: list[Type]) -> list[Sizes | None]:
    """Returns the shapes of a node's outputs, and puts their element types into `types`."""
    names: dict[Dim, str] = {}
    found = _ask(node, lambda dim: dim if isinstance(dim, int) else names.setdefault(dim, f"d{len(names)}"))
    sizes = {name: dim for dim, name in names.items()}
    for index, proto in enumerate(found):
        if proto.WhichOneof("value"):
            types[index] = Type.from_proto(proto).without_sizes()
    shapes = [_shape_in(proto, sizes) for proto in found]
    if not names or not any(isinstance(size, int) for shape in shapes for size in shape or ()):
        return shapes
    # Some of onnx's rules read a symbol as 0. So we ask again with numbers, and believe only the sizes that stay.
    try:
        tried = _ask(node, lambda dim: dim if isinstance(dim, int) else _STAND_IN)
    except Unknown:
        return [shape and tuple(size or None for size in shape) for shape in shapes]
    return [shape and _confirmed(shape, proto) for shape, proto in zip(shapes, tried, strict=True)]


def _confirmed(shape: Sizes, proto: TypeProto) -> Sizes | None:
    if len(shape) != len(proto.tensor_type.shape.dim):
        return None
    pairs = zip(shape, proto.tensor_type.shape.dim, strict=True)
    return tuple(None if isinstance(size, int) and size != other.dim_value else size for size, other in pairs)


def _ask(node: Node, write: Callable[[Dim], Written]) -> list[TypeProto]:
    proto, types = write_alone(node), {}
    data: dict[str, TensorProto] = {}
    for name, value in zip(proto.input, node.inputs, strict=True):
        if value.omitted:
            continue
        if (known := value.known.to_proto(write)) is None:
            raise Unknown(f"the type of {value.name!r} is not known")
        types[name] = known
        if value.const and value.const.size <= _SMALL:
            write_tensor(value.const, data.setdefault(name, TensorProto()))
    assert node.signature
    assert node.graph
    imports = [helper.make_opsetid(*entry) for entry in node.graph.opsets.items()]
    try:
        found = shape_inference.infer_node_outputs(node.signature.schema, proto, types, data, opset_imports=imports)
    except Exception as error:  # its C++ raises many kinds
        raise Unknown(str(error)) from None
    return [found.get(name, TypeProto()) for name in proto.output]


def _shape_in(proto: TypeProto, sizes: dict[str, Dim]) -> Sizes | None:
    if not proto.tensor_type.HasField("shape"):
        return None
    dims = proto.tensor_type.shape.dim
    return tuple(dim.dim_value if dim.HasField("dim_value") else sizes.get(dim.dim_param) for dim in dims)


def evaluate(node: Node, inputs: list[Array | None]) -> list[Any]:
    arrays = [x for x in inputs if x is not None]
    if sum(x.size for x in arrays) > _REFERENCE_ELEMENTS or not is_agreed(node, arrays):
        raise Unknown(f"{node} is left to the runtime")
    from onnx.reference import ReferenceEvaluator  # which takes long to import

    assert node.graph
    proto = write_alone(node)
    feeds = {name: np.array(x) for name, x in zip(proto.input, inputs, strict=True) if x is not None}
    wanted = [name for name in proto.output if name]
    graph = helper.make_graph(
        [proto],
        "fold",
        [helper.make_tensor_value_info(name, DType.of(x.dtype), x.shape) for name, x in feeds.items()],
        [helper.make_empty_tensor_value_info(name) for name in wanted],
    )
    try:
        found = ReferenceEvaluator(graph, opsets=dict(node.graph.opsets)).run(None, feeds)
    except Exception as error:  # it raises any kind for what it lacks
        raise Unknown(str(error)) from None
    results = dict(zip(wanted, found, strict=True))
    return [results.get(name) for name in proto.output]
