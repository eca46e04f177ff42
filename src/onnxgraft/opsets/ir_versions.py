"""The oldest IR version that can hold a model. Old runtimes refuse a file for its version alone."""

from collections.abc import Iterator

from onnx import GraphProto, SparseTensorProto, helper

from onnxgraft.ir import DType
from onnxgraft.ir.types import nested_types
from onnxgraft.model import Model

# The first element type that each version added. Version 4 also lets weights be other than inputs.
_FIRST_TYPES = {
    4: DType.UNDEFINED,
    9: DType.FLOAT8E4M3FN,
    10: DType.UINT4,
    11: DType.FLOAT4E2M1,
    12: DType.FLOAT8E8M0,
    13: DType.UINT2,
    14: DType.FLOAT6E2M3,
}


def oldest_ir_version(model: Model) -> int:
    """Notes, such as the metadata of nodes, do not count: older readers skip them."""
    imports = [helper.make_opsetid(*entry) for root in model.roots() for entry in root.opsets.items()]
    return max(helper.find_min_ir_version_for(imports, ignore_unknown=True), *_needs(model))


def _needs(model: Model) -> Iterator[int]:
    newest_type = max((tensor.dtype for tensor in model.tensors()), default=0)
    for graph in model.graphs():
        if isinstance(graph.source, GraphProto) and graph.source.quantization_annotation:
            yield 5
        for value in graph.values():
            newest_type = max(newest_type, value.dtype or 0)
            if isinstance(value.default, SparseTensorProto):
                yield 6
            for inner in nested_types(value.container) if value.container else ():
                newest_type = max(newest_type, inner.tensor_type.elem_type)
                yield 8 if inner.WhichOneof("value") in ("optional_type", "sparse_tensor_type") else 6
    yield max(version for version, first in _FIRST_TYPES.items() if first <= newest_type)
    for function in model.functions.values():
        has_defaults = any(default is not None for default in function.attributes.values())
        yield 10 if function.overload else 9 if has_defaults else 8
    if model.source.training_info:
        yield 7
    if model.source.configuration:
        yield 11
