"""The graph representation that every job works on."""

from onnxgraft.ir.dim import Dim, Expr, Shape
from onnxgraft.ir.dtype import DType
from onnxgraft.ir.graph import Function, FunctionKey, Graph
from onnxgraft.ir.node import Node, Ref
from onnxgraft.ir.tensor import Array, Tensor
from onnxgraft.ir.value import Unknown, Value

__all__ = [
    "Array",
    "DType",
    "Dim",
    "Expr",
    "Function",
    "FunctionKey",
    "Graph",
    "Node",
    "Ref",
    "Shape",
    "Tensor",
    "Unknown",
    "Value",
]
