"""What operators mean: per operator, its shape rule beside its numpy kernel."""

from onnxgraft.ops import classical, einsum, elementwise, generators, indexing, layout, network, reductions  # noqa: F401
from onnxgraft.ops.builder import Builder
from onnxgraft.ops.inference import Inference

__all__ = ["Builder", "Inference"]
