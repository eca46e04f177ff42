"""Joining models in a row."""

from onnxgraft.passes.merging.joining import merge_models
from onnxgraft.passes.merging.wiring import Connect

__all__ = ["Connect", "merge_models"]
