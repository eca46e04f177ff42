"""A graph's structure, whatever the names of its inner values and the order of its nodes."""

import hashlib
from collections import Counter

from onnx import AttributeProto, TensorProto


def _digest(*parts):
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def _data(tensor):
    nameless = TensorProto()
    nameless.CopyFrom(tensor)
    nameless.ClearField("name")
    return nameless.SerializeToString()


def structure(graph, outer=None, depth=0):
    """The outputs and the nodes, each as a digest of all that it is computed from."""
    known = dict(outer or {})
    known |= {tensor.name: _digest(_data(tensor)) for tensor in graph.initializer}
    known |= {value.name: _digest(depth, index) for index, value in enumerate(graph.input)}
    known[""], nodes = "", Counter()
    for node in graph.node:
        attributes = sorted((a.name, _attribute(a, known, depth)) for a in node.attribute)
        key = _digest(node.domain, node.op_type, [known[name] for name in node.input], attributes)
        known |= {name: _digest(key, index) for index, name in enumerate(node.output) if name}
        nodes[key] += 1
    return [known[value.name] for value in graph.output], sorted(nodes.items())


def _attribute(attribute, known, depth):
    if attribute.type == AttributeProto.GRAPH:
        return _digest(structure(attribute.g, known, depth + 1))
    return _digest(_data(attribute.t) if attribute.HasField("t") else attribute.SerializeToString())
