"""The operator domains that a graph or function must import."""

from onnx import defs

from onnxgraft.ir.graph import Graph
from onnxgraft.ir.signature import find_signature


def needed_opsets(root: Graph) -> dict[str, int]:
    """Its opsets, and one for each other domain that a node uses."""
    lacking: dict[str, set[str]] = {}
    opsets = root.opsets
    for graph in root.graphs():
        for node in graph._nodes:
            if node._domain and node._domain not in opsets:
                lacking.setdefault(node._domain, set()).add(node.op_type)
    return opsets | {domain: _version_for(domain, op_types) for domain, op_types in lacking.items()}


def _version_for(domain: str, op_types: set[str]) -> int:
    """The newest that has all the operators. Private domains are at version 1."""
    for version in range(defs.onnx_ml_opset_version(), 1, -1) if domain == defs.ONNX_ML_DOMAIN else ():
        signatures = [find_signature(domain, op_type, version) for op_type in op_types]
        if all(signature and not signature.schema.deprecated for signature in signatures):
            return version
    return 1
