"""A model as a short program, in text or as a drawing."""

from onnxgraft.listing.drawing import as_dot, as_svg
from onnxgraft.listing.program import describe
from onnxgraft.listing.text import as_text

__all__ = ["as_dot", "as_svg", "as_text", "describe"]
