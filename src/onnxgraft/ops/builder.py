"""Making nodes without regard to opsets."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import numpy.typing as npt

from onnxgraft.errors import GraftError, did_you_mean
from onnxgraft.ir import DType, Graph, Node, Tensor, Value
from onnxgraft.ir.signature import Signature, find_signature
from onnxgraft.ops.inference import Inference


class Builder:
    """Adds nodes to a graph: `op.Relu(x)`, `op.Unsqueeze(x, axes=[0])`, `op.Mul(x, 0.5)`.

    A keyword becomes an attribute or an input, whichever the graph's opset wants. Arrays become
    constants; plain numbers take the element type that the operator needs. Types and shapes of
    the results are inferred at once.
    """

    def __init__(self, graph: Graph, inference: Inference | None = None) -> None:
        self.graph = graph
        # New nodes and constants are named after this.
        self.scope = ""
        self.inference = inference or Inference()
        self.added_nodes: list[Node] = []
        self.added_constants: list[Value] = []

    @property
    def opset(self) -> int:
        return self.graph.opsets.get("", 0)

    def __getattr__(self, op_type: str) -> Callable[..., Value]:
        if not op_type[0].isupper():
            raise AttributeError(op_type)
        return functools.partial(self._first_output, op_type)

    def _first_output(self, op_type: str, /, *inputs: Any, **operands: Any) -> Value:
        return self.node(op_type, *inputs, **operands).output

    def constant(self, data: Tensor | npt.ArrayLike, dtype: DType | None = None) -> Value:
        if dtype is not None and not isinstance(data, Tensor):
            data = np.asarray(data).astype(dtype.numpy, copy=False)
        value = self.graph.add_constant(data, self.scope and f"{self.scope}/const")
        self.inference.initializer(value)
        self.added_constants.append(value)
        return value

    def node(self, op_type: str, /, *inputs: Any, outputs: int = 1, **operands: Any) -> Node:
        """Like `op.OpType(...)`, for an operator with several results."""
        signature = find_signature("", op_type, self.opset)
        if signature is None:
            raise GraftError(f"opset {self.opset} has no operator {op_type}")
        given, attributes = list(inputs), {}
        for name, operand in operands.items():
            if operand is None:
                continue
            if name in signature.inputs:
                given += [None] * (signature.inputs[name] + 1 - len(given))
                given[signature.inputs[name]] = operand
            elif signature.attribute_for(name) in signature.defaults:
                attributes[signature.attribute_for(name)] = operand
            else:
                hint = did_you_mean(name, [*signature.inputs, *signature.defaults])
                raise GraftError(f"{op_type} has no operand {name!r} in opset {self.opset}{hint}")
        while given and given[-1] is None:
            given.pop()
        values = [self._as_value(given, index, signature) for index in range(len(given))]
        name = self.scope and f"{self.scope}/{op_type}"
        return self.add(Node(op_type, values, attributes, outputs=outputs, name=name))

    def add(self, node: Node) -> Node:
        """Adds a node made by hand, such as one of another domain."""
        self.added_nodes.append(self.graph.add(node))
        self.inference.node(node, learn=False)
        return node

    def like(self, node: Node, *inputs: Value | None, **changed: Any) -> Node:
        """A node like this one, with other inputs and perhaps other attributes."""
        attributes = {name: value for name, value in (node.attributes | changed).items() if value is not None}
        outputs = [Value.left_out() if value.omitted else Value() for value in node.outputs]
        return self.add(node.variant(inputs, attributes, outputs))

    def _as_value(self, given: list[Any], index: int, signature: Signature) -> Value | None:
        operand = given[index]
        if operand is None or isinstance(operand, Value):
            return operand
        if isinstance(operand, Tensor | np.ndarray | np.generic):
            return self.constant(operand)
        types = [signature.input_types[min(i, len(signature.input_types) - 1)] for i in range(len(given))]
        for sibling, name in zip(given, types, strict=True):
            if name == types[index] and isinstance(sibling, Value) and sibling.dtype:
                return self.constant(operand, sibling.dtype)
        allowed = signature.allowed.get(types[index], [types[index]])
        array = np.asarray(operand)
        is_real = (array.dtype.kind == "f" and array.size) or "tensor(int64)" not in allowed
        if array.dtype.kind in "if":
            return self.constant(array, DType.FLOAT if is_real and "tensor(float)" in allowed else DType.INT64)
        return self.constant(array)
