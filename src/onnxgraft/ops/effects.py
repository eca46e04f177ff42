"""Nodes whose results do not follow from their inputs alone. They are neither folded nor shared."""

from onnxgraft.ir import Node
from onnxgraft.ops.private import PRIVATE

RANDOM = frozenset("Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike".split())


def is_random(node: Node) -> bool:
    if node.op != "Dropout":
        return node.op in RANDOM
    if training := node.input("training_mode"):
        return training.const is None or bool(training.numpy().any())
    return node.is_unknown or node.version < 7


def has_side_effects(node: Node) -> bool:
    """Whether it draws random numbers, or may do anything because we do not know its operator."""
    if (node.is_unknown and node.op not in PRIVATE) or is_random(node):
        return True
    return bool(node.subgraphs) and any(has_side_effects(inner) for graph in node.subgraphs for inner in graph.nodes)
