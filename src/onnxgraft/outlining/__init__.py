"""The opposite of inlining: repeated blocks and chains of single-use results become one node each."""

from onnxgraft.outlining.blocks import outline_blocks
from onnxgraft.outlining.expressions import outline_expressions
from onnxgraft.outlining.outliner import Outliner

__all__ = ["Outliner", "outline_blocks", "outline_expressions"]
