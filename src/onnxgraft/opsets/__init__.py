"""Converting models between opsets."""

from onnxgraft.errors import GraftError
from onnxgraft.ir.signature import find_signature
from onnxgraft.model import Model

CONVERTIBLE_DOMAINS = ("", "ai.onnx.ml")


def convert(model: Model, target: int, domain: str = "") -> None:
    """Changes the opset of a model whose operators are the same in both."""
    for root in model._roots():
        for node in root.walk():
            found = find_signature(domain, node.op_type, target)
            if node.domain == domain and node.signature and (not found or found.since != node.version):
                raise GraftError(f"{node} cannot be converted to opset {target}")
        if domain in root.opsets:
            root.opsets[domain] = target
