"""The operations of a graph."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from onnx import AttributeProto, NodeProto

from onnxgraft.ir.attributes import Ref, as_kind, is_graph
from onnxgraft.ir.rewiring import Rewiring
from onnxgraft.ir.signature import Signature, find_signature
from onnxgraft.ir.tensor import Tensor
from onnxgraft.ir.undecided import Unknown
from onnxgraft.ir.value import Value
from onnxgraft.ir.watched import Watched

if TYPE_CHECKING:
    from onnxgraft.ir.graph import Graph

_FEW_INPUTS = 32
_CONSTANT_FORMS: dict[str, tuple[int, Any]] = {
    "value": (AttributeProto.TENSOR, None),
    "value_float": (AttributeProto.FLOAT, np.float32),
    "value_floats": (AttributeProto.FLOATS, np.float32),
    "value_int": (AttributeProto.INT, np.int64),
    "value_ints": (AttributeProto.INTS, np.int64),
    "value_string": (AttributeProto.STRING, object),
    "value_strings": (AttributeProto.STRINGS, object),
}


class Node:
    """One use of an operator. As a pattern, `Node("Relu", [x])` matches `op` and `inputs`.

    Attributes are numbers, strings, `Tensor`s, `Graph`s or tuples of these. `node[name]` gives
    the operator's default where the node has none.
    """

    __slots__ = (
        "_attributes",
        "_checked",
        "_domain",
        "_held",
        "_inputs",
        "_op_type",
        "_rewiring",
        "_source",
        "graph",
        "has_references",
        "is_hidden",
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
        # Whether an attribute takes its value from the call of the function around.
        self.has_references = False
        # Set during an inference, where the node does not mean what its operator says. Patterns do not match it.
        self.is_hidden = False
        self._source: NodeProto | None = None
        # The signature and the defect, from the last check against the schema.
        self._checked: tuple[Signature | None, str] | None = None
        self._held: Signature | None = None
        self._inputs = tuple([value or Value.left_out() for value in inputs])
        for value in self._inputs:
            value._uses[self] = None
        # Holds the inputs while single ones of many are being replaced. `_inputs` is then out of date.
        self._rewiring: Rewiring | None = None
        self.outputs = tuple([Value() for _ in range(outputs)] if isinstance(outputs, int) else outputs)
        for value in self.outputs:
            value.producer = self
        # Made on first use, as most nodes have none.
        self._attributes: Watched[Any] | None = None
        if attributes:
            self.attributes = attributes

    def variant(self, inputs: Iterable[Value | None], attributes: Mapping[str, Any], outputs: Iterable[Value]) -> Node:
        """A new node with the operator, the name and the notes of this one."""
        copy = Node(
            self._op_type,
            inputs,
            attributes,
            outputs=outputs,
            name=self.name,
            domain=self._domain,
            overload=self.overload,
        )
        copy._source = self._source
        return copy

    @property
    def op_type(self) -> str:
        return self._op_type

    @op_type.setter
    def op_type(self, op_type: str) -> None:
        if self.op == "Constant" and self.outputs:
            self.output._hold(None)
        self._op_type, self.op = op_type, f"{self._domain}.{op_type}" if self._domain else op_type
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
        self._inputs = tuple([value or Value.left_out() for value in values])
        for value in self._inputs:
            value._uses[self] = None
        self._checked = None

    def replace_input(self, old: Value, new: Value) -> None:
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
    def is_dead(self) -> bool:
        for value in self.outputs:  # noqa: SIM110 (three times as fast as `all`)
            if value._uses or value._exports:
                return False
        return True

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

    # Notes

    @property
    def notes(self) -> tuple[str, ...]:
        """The doc string and the metadata, as texts to compare. Empty if there are none."""
        source = self._source
        if source is None or not (source.doc_string or source.metadata_props):
            return ()
        return source.doc_string, *(text for entry in source.metadata_props for text in (entry.key, entry.value))

    def take_notes(self, other: Node | None) -> None:
        """Takes the doc string and the metadata of another node. None leaves it with none."""
        source = other._source if other else None
        if source is not None:
            text = source.doc_string if isinstance(source.doc_string, str) else ""  # bytes, if it is not UTF-8
            source = NodeProto(doc_string=text or None, metadata_props=source.metadata_props)
        self._source = source

    # Attributes

    @property
    def attributes(self) -> dict[str, Any]:
        if self._attributes is None:
            self._attributes = Watched({}, self._digest_attributes)
        return self._attributes

    @attributes.setter
    def attributes(self, attributes: Mapping[str, Any]) -> None:
        self._attributes = Watched(attributes, self._digest_attributes)
        self._digest_attributes()

    @property
    def has_attributes(self) -> bool:
        return bool(self._attributes)

    def __getitem__(self, name: str) -> Any:
        signature = self.signature
        if self._attributes and name in self._attributes:
            return self._attributes[name]
        return signature.defaults.get(name) if signature else None

    def __setitem__(self, name: str, value: Any) -> None:
        self.attributes[name] = value

    def __delitem__(self, name: str) -> None:
        del self.attributes[name]

    def _store(self, name: str, value: Any) -> None:
        """Changes only the form of an attribute, so nothing needs to hear of it."""
        dict.__setitem__(self.attributes, name, value)

    def _digest_attributes(self) -> None:
        """Brings up to date all that is derived from the attributes."""
        graphs: list[Graph] = []
        self._checked, self.has_references = None, False
        for name, value in self.attributes.items():
            if isinstance(value, (int, float, str, Tensor)):
                continue
            if isinstance(value, Ref):
                self.has_references = True
            elif isinstance(value, np.ndarray):
                self._store(name, Tensor(value))
            elif isinstance(value, (list, tuple, range)):
                self._store(name, tuple(value))
                graphs += self.attributes[name] if value and is_graph(value[0]) else ()
            elif is_graph(value):
                graphs.append(value)
        if graphs or self.subgraphs:
            self._own(graphs)
        if self.op == "Constant" and self.outputs:
            self.output._hold(self._constant())

    def _own(self, graphs: list[Graph]) -> None:
        for graph in self.subgraphs:
            if graph.owner is self and graph not in graphs:
                graph._leave_owner()
        self.subgraphs = tuple(graphs)
        for graph in graphs:
            if graph.owner is not self:
                graph._enter_owner(self)

    def _constant(self) -> Tensor | None:
        for name, value in self.attributes.items():
            kind, dtype = _CONSTANT_FORMS.get(name, (0, None))
            if kind and (data := as_kind(value, kind)) is not None:
                return data if isinstance(data, Tensor) else Tensor(np.array(data, dtype))
        return None

    # The schema

    @property
    def signature(self) -> Signature | None:
        """That of the operator in the graph's opset. None where the operator is unknown."""
        return self._held or (self._checked or self._check())[0]

    @property
    def is_unknown(self) -> bool:
        """Whether ONNX does not define the operator: it is private, a local function, or from a future opset."""
        return self.signature is None

    @property
    def defect(self) -> str:
        """Why the node is malformed: what in it does not fit its operator's schema. Empty if all does."""
        return (self._checked or self._check())[1]

    @property
    def is_opaque(self) -> bool:
        """Whether we cannot tell what the node computes: it is unknown, malformed, or differs from call to call."""
        signature, defect = self._checked or self._check()
        return signature is None or bool(defect) or self.has_references

    @contextlib.contextmanager
    def read_as(self, signature: Signature) -> Iterator[None]:
        """Lends the node another version's operands and defaults, while it is converted from that version."""
        self._held = signature
        try:
            yield
        finally:
            self._held = self._checked = None

    def _check(self) -> tuple[Signature | None, str]:
        """Runs once, until the node or the opsets change."""
        if self.graph is None:
            return None, ""
        signature, defect = find_signature(self._domain, self._op_type, self.graph.opsets.get(self._domain)), ""
        if signature:
            omitted = [value.omitted for value in self.inputs]
            defect = self._conform_attributes(signature) if self._attributes else ""
            defect = defect or signature.defect(omitted, len(self.outputs), self._attributes or ())
        self._checked = signature, defect
        return self._checked

    def _conform_attributes(self, signature: Signature) -> str:
        """Gives each attribute the kind that the schema asks for. Returns the defect, where that cannot be done."""
        defect = ""
        for name, value in self.attributes.items():
            if name not in signature.attribute_types:
                # ONNX leaves names with two underscores to tools.
                defect = defect if name.startswith("__") else f"it has no attribute {name!r}"
            elif not isinstance(value, Ref):
                if (conformed := as_kind(value, signature.attribute_types[name])) is None:
                    defect = f"its attribute {name!r} is of another type"
                elif conformed is not value:
                    self._store(name, conformed)
        return defect

    @property
    def version(self) -> int:
        """The opset in which the operator last changed."""
        if (signature := self.signature) is None:
            raise Unknown(f"{self.op} is not a known operator")
        return signature.since

    # Operands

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
