"""From graphs to protos."""

from collections.abc import Callable, Mapping
from typing import Any

from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    ValueInfoProto,
    helper,
)

from onnxgraft.errors import GraftError
from onnxgraft.io.reader import readable, without
from onnxgraft.io.wire import MAX_SUBGRAPH_DEPTH, RAW_DATA, TOO_DEEP, field_header
from onnxgraft.ir import DType, Function, Graph, Node, Ref, Tensor, Value
from onnxgraft.ir.imports import needed_opsets
from onnxgraft.ir.names import needed_names

_DATA_FIELDS = "raw_data", "float_data", "double_data", "int32_data", "int64_data", "uint64_data"


def write_opsets(opsets: Mapping[str, int], proto: ModelProto | FunctionProto) -> None:
    if [(entry.domain, entry.version) for entry in proto.opset_import] != list(opsets.items()):
        del proto.opset_import[:]
        proto.opset_import.extend(helper.make_opsetid(*entry) for entry in opsets.items())


def write_header(tensor: Tensor, proto: TensorProto) -> None:
    """Writes all of a tensor but its data."""
    if tensor._source is None:
        proto.dims.extend(tensor.shape)
        proto.data_type = tensor.dtype
        return
    proto.CopyFrom(without(tensor._source, *_DATA_FIELDS, "external_data", "data_location"))


def write_tensor(tensor: Tensor, proto: TensorProto) -> None:
    """Writes a tensor with its data, in the field that it came in."""
    if tensor._source is not None and tensor._span is None:
        proto.CopyFrom(tensor._source)
        return
    write_header(tensor, proto)
    if tensor.dtype == DType.STRING:
        proto.string_data.extend(map(_encode, tensor.numpy().flat))
    elif tensor._span and tensor._span.field not in (0, RAW_DATA):
        proto.MergeFromString(b"".join([field_header(tensor._span.field, tensor.nbytes), *tensor.chunks()]))
    else:
        proto.raw_data = b"".join(tensor.chunks())


def _write_declaration(value: Value, name: str, proto: ValueInfoProto) -> None:
    if value._source is not None:
        proto.CopyFrom(value._source)
    proto.name = name
    value.declared.write_into(proto.type)


def _encode(text: str | bytes) -> bytes:
    return text if isinstance(text, bytes) else text.encode(errors="surrogateescape")


def write_alone(node: Node) -> NodeProto:
    """A node without subgraphs, with its inputs named `i0`, `i1`, ... and its outputs `o0`, ..."""
    inputs, outputs = (
        ["" if value.omitted else f"{letter}{index}" for index, value in enumerate(values)]
        for letter, values in (("i", node.inputs), ("o", node.outputs))
    )
    proto = NodeProto(op_type=node.op_type, domain=node.domain, input=inputs, output=outputs)
    signature = node.signature
    Writer()._attributes(node.attributes, proto.attribute, signature.attribute_types if signature else {})
    return proto


class Writer:
    """Fills protos from graphs, which it leaves as they are. `store` writes each tensor."""

    def __init__(self, ir_version: int = 8, store: Callable[[Tensor, TensorProto], None] = write_tensor) -> None:
        self._ir_version = ir_version
        self._store = store
        self._renamed: dict[Value, str] = {}
        self._open: list[Graph] = []

    def graph(self, graph: Graph, proto: GraphProto) -> None:
        self._enter(graph)
        if isinstance(graph.source, GraphProto):
            proto.CopyFrom(graph.source)
        if graph.name != proto.name:
            proto.name = graph.name
        inputs = list(graph.inputs)
        if self._ir_version < 4:
            place = {info.name: index for index, info in enumerate(proto.input)}
            inputs += [value for value in graph._initializers if value.const]
            inputs.sort(key=lambda value: place.get(value.name, len(place)))
        del proto.input[:]
        for value in graph._initializers:
            data = value.const or value.default
            if isinstance(data, Tensor):
                self._store(data, tensor := proto.initializer.add())
            elif data is not None:
                proto.sparse_initializer.append(data)
                tensor = proto.sparse_initializer[-1].values
            tensor.name = self._name(value)
        for values, infos in ((inputs, proto.input), (graph.outputs, proto.output)):
            for value in values:
                _write_declaration(value, self._name(value), infos.add())
        self._body(graph, proto, {*inputs, *graph.outputs})

    def function(self, function: Function, proto: FunctionProto) -> None:
        self._enter(function)
        if isinstance(function.source, FunctionProto):
            proto.CopyFrom(function.source)
        proto.name, proto.domain = function.name, function.domain
        if function.overload != proto.overload:
            proto.overload = function.overload
        write_opsets(needed_opsets(function), proto)
        proto.input.extend(map(self._name, function.inputs))
        proto.output.extend(map(self._name, function.outputs))
        proto.attribute.extend(name for name, default in function.attributes.items() if default is None)
        defaults = {name: value for name, value in function.attributes.items() if value is not None}
        self._attributes(defaults, proto.attribute_proto, {})
        for value in function._initializers:  # a function cannot have any, so they become Constants
            node = proto.node.add(op_type="Constant", output=[self._name(value)])
            data = value.const or value.default
            self._attributes({"value" if isinstance(data, Tensor) else "sparse_value": data}, node.attribute, {})
        self._body(function, proto, set())

    def _enter(self, graph: Graph) -> None:
        if not self._open or graph.owner is None:
            self._renamed |= needed_names(graph, shadowing=True)
        if len(self._open) > MAX_SUBGRAPH_DEPTH:
            raise GraftError(f"the model cannot be written: {TOO_DEEP}")
        self._open.append(graph)

    def _body(self, graph: Graph, proto: GraphProto | FunctionProto, interface: set[Value]) -> None:
        for node in graph.sorted_nodes():
            self._node(node, proto.node.add())
        for value in graph.values():
            described = value._source is not None or (value.declared.is_known and not (value.const or value.default))
            if described and value not in interface:
                _write_declaration(value, self._name(value), proto.value_info.add())
        self._open.pop()

    def _name(self, value: Value) -> str:
        return self._renamed.get(value, value.name)

    def _node(self, node: Node, proto: NodeProto) -> None:
        if node._source is not None:
            proto.CopyFrom(node._source)
            del proto.input[:], proto.output[:]
        proto.input.extend(map(self._name, node.inputs))
        proto.output.extend(map(self._name, node.outputs))
        proto.op_type = node.op_type
        for field in ("name", "domain", "overload"):
            if (text := getattr(node, field)) != getattr(proto, field):
                setattr(proto, field, text)
        if node.has_attributes or proto.attribute:
            signature = node.signature
            self._attributes(node.attributes, proto.attribute, signature.attribute_types if signature else {})

    def _attributes(self, values: Mapping[str, Any], protos: Any, types: Mapping[str, int]) -> None:
        """Replaces `protos`, from which doc strings and the types of empty lists are kept."""
        old = {proto.name: (proto.type, readable(proto.doc_string)) for proto in protos}
        del protos[:]
        for name, value in values.items():
            kind, doc_string = old.get(name, (0, ""))
            proto = protos.add()
            self._attribute(value, proto, types.get(name, kind))
            proto.name = name
            if doc_string:
                proto.doc_string = doc_string

    def _attribute(self, value: Any, proto: AttributeProto, kind: Any) -> None:
        match value:
            case Ref(name, type_):
                proto.MergeFrom(AttributeProto(ref_attr_name=name, type=type_))  # type: ignore[arg-type]
            case AttributeProto():
                proto.CopyFrom(value)
            case Tensor():
                proto.type = AttributeProto.TENSOR
                self._store(value, proto.t)
            case Graph():
                proto.type = AttributeProto.GRAPH
                self.graph(value, proto.g)
            case (Tensor(), *_):
                proto.type = AttributeProto.TENSORS
                for tensor in value:
                    self._store(tensor, proto.tensors.add())
            case (Graph(), *_):
                proto.type = AttributeProto.GRAPHS
                for graph in value:
                    self.graph(graph, proto.graphs.add())
            case ():
                proto.type = kind or AttributeProto.INTS
            case str():
                proto.type, proto.s = AttributeProto.STRING, _encode(value)
            case (str(), *_):
                proto.type = AttributeProto.STRINGS
                proto.strings.extend(map(_encode, value))
            case int():
                proto.type, proto.i = AttributeProto.INT, int(value)
            case (int(), *_) if kind == AttributeProto.INTS:
                proto.type = kind
                proto.ints.extend(value)
            case (_, *_) if kind == AttributeProto.FLOATS:
                proto.type = kind
                proto.floats.extend(value)
            case _:
                proto.CopyFrom(helper.make_attribute("", value))
