"""From protos to graphs."""

import warnings
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from google.protobuf.message import Message
from google.protobuf.unknown_fields import UnknownFieldSet
from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    NodeProto,
    OperatorSetIdProto,
    TensorProto,
    ValueInfoProto,
)

from onnxgraft.errors import GraftError, GraftWarning
from onnxgraft.ir import DType, Expr, Function, Graph, Node, Ref, Tensor, Type, Value
from onnxgraft.ir.attributes import plain_attribute
from onnxgraft.ir.dim import symbol
from onnxgraft.ir.tensor import Span

M = TypeVar("M", bound=Message)


def without(proto: M, *fields: str) -> M:
    """A copy that lacks the fields that we model, and so keeps all those that we do not."""
    kept = {field.name: content for field, content in proto.ListFields() if field.name not in fields}
    if not len(UnknownFieldSet(proto)) and not any(isinstance(content, bytes) for content in kept.values()):
        return type(proto)(**kept)
    # Unknown fields and text that is not UTF-8 come along only with a copy of everything, the weights too.
    copy = type(proto)()
    copy.CopyFrom(proto)
    for field in fields:
        copy.ClearField(field)
    return type(proto).FromString(copy.SerializeToString())  # clearing alone frees no memory


def readable(text: str | bytes) -> str:
    """Protobuf hands out bytes for a string that is not UTF-8."""
    return text if isinstance(text, str) else text.decode(errors="replace")


def _identifier(name: str | bytes) -> str:
    if not isinstance(name, str):
        raise GraftError(f"the name {name!r} is not UTF-8: the model is damaged")
    return name


def read_domain(domain: str) -> str:
    return "" if domain == "ai.onnx" else _identifier(domain)


def read_opsets(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    opsets: dict[str, int] = {}
    for entry in imports:
        domain = read_domain(entry.domain)
        opsets[domain] = max(entry.version, opsets.get(domain, 0))
    return opsets


def refuse_external(proto: TensorProto) -> Span | None:
    if proto.data_location == TensorProto.EXTERNAL:
        raise GraftError(
            f"the external weights of {proto.name!r} are not loaded: "
            "open the model with onnxgraft.load(path), which finds them"
        )
    return None


class Reader:
    """Builds graphs. `locate` says where a tensor's data lies, unless it is in the proto."""

    def __init__(self, ir_version: int = 8, locate: Callable[[TensorProto], Span | None] = refuse_external) -> None:
        self._ir_version = ir_version
        self._locate = locate
        self._scope: ChainMap[str, Value] = ChainMap()
        self._symbols: dict[str, Expr] = {}

    def graph(self, proto: GraphProto, opsets: dict[str, int]) -> Graph:
        graph = Graph(readable(proto.name), opsets)
        modelled = "node", "initializer", "sparse_initializer", "output", "value_info"
        graph.source = without(proto, *modelled)
        self._scope = self._scope.new_child()
        names = [info.name for info in proto.input]
        # mlprodict gives the expression of `Add(x, x)` the input `x` twice.
        inputs = {name: self._define(name) for name in (dict.fromkeys(names) if proto.name == "expression" else names)}
        for tensor in proto.initializer:
            data = self.tensor(tensor)
            if (earlier := self._scope.maps[0].get(tensor.name)) and earlier.const:
                _define_again(earlier, data)
                continue
            value = graph.adopt(inputs.get(tensor.name) or self._define(tensor.name))
            if tensor.name in inputs and self._ir_version >= 4:
                value.default, value.declared = data, Type.of(data)
            else:
                value.const = data
        for sparse in proto.sparse_initializer:
            value = graph.adopt(inputs.get(sparse.values.name) or self._define(sparse.values.name))
            value.default = self.carried(sparse)
            value.declared = Type(DType(sparse.values.data_type), tuple(sparse.dims))
        graph.inputs = [inputs[name] for name in names if inputs[name].const is None]
        self._body(graph, proto, [info.name for info in proto.output])
        self._declare(proto.value_info)
        for value, info in zip(graph.outputs, proto.output, strict=True):
            self._declare_one(value, info)
        self._declare(proto.input)
        annotated = (
            name
            for note in proto.quantization_annotation
            for name in (note.tensor_name, *(entry.value for entry in note.quant_parameter_tensor_names))
        )
        own, self._scope = self._scope.maps[0], self._scope.parents
        graph.pinned = [own[name] for name in annotated if name in own]
        return graph

    def function(self, proto: FunctionProto) -> Function:
        opsets = read_opsets(proto.opset_import)
        function = Function(_identifier(proto.name), opsets, read_domain(proto.domain), _identifier(proto.overload))
        function.source = without(proto, "node", "input", "output", "value_info", "attribute")
        function.attributes = dict.fromkeys(map(_identifier, proto.attribute))
        function.attributes |= {_identifier(a.name): self._attribute(a, opsets) for a in proto.attribute_proto}
        self._scope = self._scope.new_child()
        function.inputs = [self._define(name) for name in proto.input]
        self._body(function, proto, proto.output)
        self._declare(proto.value_info)
        self._scope = self._scope.parents
        return function

    def _body(self, graph: Graph, proto: GraphProto | FunctionProto, outputs: Iterable[str]) -> None:
        # All results are defined before any is read, as the nodes may be out of order.
        own = self._scope.maps[0]
        results = [(node, self._results(node)) for node in proto.node]
        for source, values in results:
            node = Node(
                _identifier(source.op_type),
                [own.get(name) or self._outer(name, source) for name in source.input],
                {_identifier(a.name): self._attribute(a, graph._opsets) for a in source.attribute},
                outputs=values,
                name=readable(source.name),
                domain=read_domain(source.domain),
                overload=_identifier(source.overload),
            )
            if node.op != "Constant" or not values or own.get(name := values[0].name, values[0]) is values[0]:
                graph.add(node)._source = source
            elif values[0].const and own[name].const:
                _define_again(own[name], values[0].const)
            else:
                raise GraftError(f"the value {name!r} is defined twice")
        graph.outputs = [own.get(name) or self._forward(name, graph) for name in outputs]
        graph.sort()

    def _results(self, node: NodeProto) -> list[Value]:
        """Some exporters repeat a Constant. Its result then gets no place in the scope."""
        names = node.output
        if node.op_type == "Constant" and len(names) == 1 and names[0] in self._scope.maps[0]:
            return [Value(names[0])]
        return [self._define(name) for name in names]

    def _define(self, name: str) -> Value:
        if not name:
            return Value.left_out()
        own = self._scope.maps[0]
        if name in own:
            raise GraftError(f"the value {name!r} is defined twice")
        value = own[name] = Value(_identifier(name))
        return value

    def _outer(self, name: str, reader: NodeProto) -> Value | None:
        if name and name not in self._scope:
            label = f"{reader.op_type} node {reader.name!r}" if reader.name else f"a {reader.op_type} node"
            raise GraftError(f"{label} reads {name!r}, which is never defined")
        return self._scope.get(name)

    def _forward(self, name: str, graph: Graph) -> Value:
        """An output that names an outer value. Each graph defines its own outputs here."""
        if name not in self._scope:
            raise GraftError(f"the output {name!r} of {graph.name!r} is never defined")
        return graph.add(Node("Identity", [self._scope[name]])).output

    def _declare(self, infos: Iterable[ValueInfoProto]) -> None:
        own = self._scope.maps[0]
        for info in infos:
            if value := own.get(info.name):
                self._declare_one(value, info)

    def _declare_one(self, value: Value, info: ValueInfoProto) -> None:
        value._source, value.declared = info, Type.from_proto(info.type, self._symbol)

    def _symbol(self, name: str) -> Expr:
        if name not in self._symbols:
            self._symbols[name] = symbol(name)
        return self._symbols[name]

    def tensor(self, proto: TensorProto) -> Tensor:
        span = self._locate(proto)
        tensor = Tensor._stored(proto, span)
        if not tensor.dtype or min(tensor.shape, default=0) < 0:
            raise GraftError(f"tensor {proto.name!r} has no element type or a negative size")
        held = span.length if span else len(proto.raw_data) if proto.HasField("raw_data") else None
        if held is None:
            # Typed fields take at least a byte for every four elements.
            if tensor.size > 4 * proto.ByteSize():
                raise GraftError(f"tensor {proto.name!r} of shape {list(tensor.shape)} lacks its data")
        elif tensor.dtype == DType.STRING or held != tensor.nbytes:
            raise GraftError(f"tensor {proto.name!r} is {tensor.dtype}{list(tensor.shape)}, but holds {held:,} bytes")
        return tensor

    def _attribute(self, proto: AttributeProto, opsets: dict[str, int]) -> Any:
        if proto.ref_attr_name:
            return Ref(_identifier(proto.ref_attr_name), proto.type)
        if (plain := plain_attribute(proto)) is not None:
            return plain
        match proto.type:
            case AttributeProto.TENSOR:
                return self.tensor(proto.t)
            case AttributeProto.TENSORS:
                return tuple(map(self.tensor, proto.tensors))
            case AttributeProto.GRAPH:
                return self.graph(proto.g, opsets)
            case AttributeProto.GRAPHS:
                return tuple(self.graph(graph, opsets) for graph in proto.graphs)
            case AttributeProto.UNDEFINED:
                raise GraftError(f"the attribute {proto.name!r} has no type")
        return self.carried(proto)  # a sparse tensor or a type

    def carried(self, proto: M) -> M:
        """A part of a model that we keep as a proto. Any data that it has on disk moves into it."""
        for tensor in _tensors_in(proto):
            if span := self._locate(tensor):
                tensor.raw_data = span.storage.read(span.offset, span.length)
                tensor.ClearField("external_data")
                tensor.ClearField("data_location")
        return proto


def _tensors_in(message: Message) -> Iterator[TensorProto]:
    if isinstance(message, TensorProto):
        yield message
        return
    for field, content in message.ListFields():
        if field.message_type:
            for part in [content] if isinstance(content, Message) else content:
                yield from _tensors_in(part)


def _define_again(constant: Value, data: Tensor) -> None:
    if constant.const != data:
        message = f"the constant {constant.name!r} is defined twice; as in ONNX Runtime, the later one counts"
        warnings.warn(message, GraftWarning, stacklevel=1)
        constant.const = data
