"""The graph representation that every job works on."""

from onnxgraft.ir.attributes import Ref
from onnxgraft.ir.dim import Dim, Expr, Shape
from onnxgraft.ir.dtype import DType
from onnxgraft.ir.graph import Function, FunctionKey, Graph
from onnxgraft.ir.node import Node
from onnxgraft.ir.tensor import Array, Tensor
from onnxgraft.ir.types import Type
from onnxgraft.ir.undecided import Impossible, Malformed, Unknown, well_formed
from onnxgraft.ir.value import Value

__all__ = [
    "Array",
    "DType",
    "Dim",
    "Expr",
    "Function",
    "FunctionKey",
    "Graph",
    "Impossible",
    "Malformed",
    "Node",
    "Ref",
    "Shape",
    "Tensor",
    "Type",
    "Unknown",
    "Value",
    "well_formed",
]
