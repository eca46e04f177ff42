"""Nodes that do nothing."""

from onnxgraft.ir import Node, Value
from onnxgraft.ops import Builder
from onnxgraft.rewrite import rule


@rule("Identity")
def drop_identity(op: Builder, node: Node) -> Value:
    """An Identity is its input."""
    return node.inputs[0]
