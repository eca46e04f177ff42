"""The operations of a graph."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from onnx import NodeProto

from onnxgraft.ir.rewiring import Rewiring
from onnxgraft.ir.signature import Signature, find_signature
from onnxgraft.ir.tensor import Tensor
from onnxgraft.ir.value import Unknown, Value

if TYPE_CHECKING:
    from onnxgraft.ir.graph import Graph

_FEW_INPUTS = 32
_CONSTANT_TYPES = {"float": np.float32, "int": np.int64, "string": object}


class Ref(NamedTuple):
    """An attribute that takes its value from the attribute `name` of a function's call."""

    name: str
    type: int


class Node:
    """One use of an operator. As a pattern, `Node("Relu", [x])` matches `op` and `inputs`.

    Attributes are numbers, strings, `Tensor`s, `Graph`s or tuples of these. `node[name]` gives
    the operator's default where the node has none.
    """

    __slots__ = (
        "_domain",
        "_inputs",
        "_op_type",
        "_rewiring",
        "_signature",
        "_source",
        "attributes",
        "graph",
        "name",
        "op",
        "outputs",
        "overload",
        "subgraphs",
    )
    __match_args__ = ("op", "inputs")

    def __init__(
        self,
        op_type: str,
        inputs: Iterable[Value | None] = (),
        attributes: Mapping[str, Any] | None = None,
        *,
        outputs: int | Iterable[Value] = 1,
        name: str = "",
        domain: str = "",
        overload: str = "",
    ) -> None:
        self._op_type, self._domain, self.overload, self.name = op_type, domain, overload, name
        # What rules match: `op_type`, after the domain if that is not the standard one.
        self.op = f"{domain}.{op_type}" if domain else op_type
        self.graph: Graph | None = None
        self.subgraphs: tuple[Graph, ...] = ()
        self._source: NodeProto | None = None
        self._signature: Signature | None = None
        self._inputs: tuple[Value, ...] = ()
        # Where there is one, it has the present inputs, and `_inputs` gives only their number.
        self._rewiring: Rewiring | None = None
        self.inputs = inputs
        self.outputs = tuple([Value() for _ in range(outputs)] if isinstance(outputs, int) else outputs)
        for value in self.outputs:
            value.producer = self
        self.attributes: dict[str, Any] = {}
        if attributes:
            self.attributes.update(attributes)
            self._digest_attributes()

    @property
    def op_type(self) -> str:
        return self._op_type

    @op_type.setter
    def op_type(self, op_type: str) -> None:
        self._op_type, self._signature = op_type, None
        self._digest_attributes()

    @property
    def domain(self) -> str:
        return self._domain

    @property
    def inputs(self) -> tuple[Value, ...]:
        """Assign to rewire the node. None leaves an optional input out."""
        return self._rewiring.values if self._rewiring else self._inputs

    @inputs.setter
    def inputs(self, values: Iterable[Value | None]) -> None:
        if self._rewiring:
            self._inputs, self._rewiring = self._rewiring.values, None
        for value in self._inputs:
            value._uses.pop(self, None)
        self._inputs = tuple([value or Value._omitted() for value in values])
        for value in self._inputs:
            value._uses[self] = None

    def _swap_input(self, old: Value, new: Value) -> None:
        if len(self._inputs) > _FEW_INPUTS:
            self._rewiring = self._rewiring or Rewiring(self._inputs)
            self._rewiring.swap(old, new)
        else:
            self._inputs = tuple([new if value is old else value for value in self._inputs])
        del old._uses[self]
        new._uses[self] = None

    @property
    def output(self) -> Value:
        """The first result."""
        return self.outputs[0]

    @property
    def reads(self) -> tuple[Value, ...]:
        """The inputs, and the outer values that subgraphs capture."""
        if not self.subgraphs:
            return self._rewiring.values if self._rewiring else self._inputs
        return (*self.inputs, *(value for graph in self.subgraphs for value in graph.captures()))

    @property
    def parents(self) -> list[Node]:
        """The producers of all that this node reads."""
        return list(dict.fromkeys(value.producer for value in self.reads if value.producer))

    @property
    def children(self) -> list[Node]:
        """The nodes of this graph that read a result, themselves or in their subgraphs."""
        children: dict[Node, None] = {}
        for value in self.outputs:
            for reader in value.readers:
                while reader.graph is not self.graph and reader.graph and reader.graph.owner:
                    reader = reader.graph.owner  # noqa: PLW2901
                children[reader] = None
        return list(children)

    # Attributes and operands

    def __getitem__(self, name: str) -> Any:
        if name in self.attributes:
            return self.attributes[name]
        signature = self.signature
        return signature.defaults.get(name) if signature else None

    def __setitem__(self, name: str, value: Any) -> None:
        self.attributes[name] = value
        self._digest_attributes()

    def __delitem__(self, name: str) -> None:
        del self.attributes[name]
        self._digest_attributes()

    def _digest_attributes(self) -> None:
        from_graphs: list[Graph] = []
        self.op = f"{self._domain}.{self._op_type}" if self._domain else self._op_type
        for name, value in self.attributes.items():
            if isinstance(value, int | float | str):
                continue
            if isinstance(value, Ref):
                # Its meaning differs from call to call, so no rule may match it.
                self.op, self._signature = f"{self._op_type}<@>", None
            elif isinstance(value, np.ndarray):
                self.attributes[name] = Tensor(value)
            elif isinstance(value, list | tuple | range):
                self.attributes[name] = tuple(value)
                if value and hasattr(value[0], "owner"):
                    from_graphs += self.attributes[name]
            elif hasattr(value, "owner"):
                from_graphs.append(value)
        self.subgraphs = tuple(from_graphs)
        for graph in from_graphs:
            graph.owner = self
        if self.op == "Constant" and self.outputs and (tensor := self._constant()):
            self.output.const, self.output.dtype, self.output.shape = tensor, tensor.dtype, tensor.shape

    def _current_attributes(self) -> dict[str, Any]:
        """Assigning to the `const` of a Constant's result replaces its attribute."""
        if self.op == "Constant" and self.outputs and (data := self.output.const) and data != self._constant():
            return {"value": data}
        return self.attributes

    def _constant(self) -> Tensor | None:
        for name, value in self.attributes.items():
            if isinstance(value, Tensor):
                return value
            if dtype := _CONSTANT_TYPES.get(name.removeprefix("value_").removesuffix("s")):
                return Tensor(np.array(value, dtype))
        return None

    @property
    def signature(self) -> Signature | None:
        """None where the operator is not one that ONNX defines, or has too few or many inputs or outputs."""
        if self._signature is None and self.graph and not self.op.endswith("<@>"):
            found = find_signature(self._domain, self._op_type, self.graph.opsets.get(self._domain))
            if found and len(self._inputs) in found.arity and len(self.outputs) in found.results:
                self._signature = found
        return self._signature

    @property
    def version(self) -> int:
        """The opset in which the operator last changed."""
        if (signature := self.signature) is None:
            raise Unknown(f"{self.op} is not a known operator")
        return signature.since

    def input(self, key: int | str) -> Value | None:
        """An optional input, by position or by its name in the operator's specification."""
        if isinstance(key, str):
            signature = self.signature
            key = signature.inputs.get(key, len(self._inputs)) if signature else len(self._inputs)
        inputs = self.inputs
        return inputs[key] if key < len(inputs) and not inputs[key].omitted else None

    def operand(self, name: str) -> tuple[Any, ...] | None:
        """The numbers or sizes in an operand, whether this opset has it as attribute or as input."""
        if value := self.input(name):
            return value.elements()
        signature = self.signature
        found = self[signature.attribute_for(name) if signature else name]
        return found if found is None or isinstance(found, tuple) else (found,)

    def ints(self, name: str) -> tuple[int, ...] | None:
        """Like `operand`, for one that must be constant."""
        found = self.operand(name)
        if found is not None and not all(isinstance(item, int) for item in found):
            raise Unknown(f"{name} is not constant")
        return found

    def __repr__(self) -> str:
        label = self.name or next((value.name for value in self.outputs if value.name), "")
        return f"{self._op_type} node {label!r}" if label else f"{self._op_type} node"
