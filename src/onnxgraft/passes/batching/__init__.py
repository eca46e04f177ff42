"""Letting a model that was traced with a fixed batch take any.

The batch is followed from the inputs through each node. Each item of the new model must get what it got alone, so
a node that would mix items is refused, and a constant that has the traced size is repeated for each item.
"""

from onnxgraft.passes.batching.opening import open_batch

__all__ = ["open_batch"]
