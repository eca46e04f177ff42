"""What refers to a main graph's values by name, and so must be put aside while they are cut or renamed."""

import warnings
from typing import NamedTuple

from onnx import GraphProto

from onnxgraft.errors import GraftWarning
from onnxgraft.io.reader import without
from onnxgraft.ir import Graph, Value
from onnxgraft.ir.names import settle_names
from onnxgraft.model import Model


class Note(NamedTuple):
    """A quantisation annotation."""

    value: Value
    parameters: dict[str, Value]


def detach(model: Model) -> list[Note]:
    """Frees the values that annotations and training info hold in place."""
    graph = model.graph
    pinned = {value.name: value for value in graph.pinned}
    graph.pinned = ()
    if model.source.training_info:
        warnings.warn("the training info is dropped: it describes the original graph", GraftWarning, stacklevel=3)
        model.source = without(model.source, "training_info")
    if not isinstance(source := graph.source, GraphProto):
        return []
    graph.source = without(source, "quantization_annotation")
    return [
        Note(
            pinned[note.tensor_name],
            {entry.key: pinned[entry.value] for entry in note.quant_parameter_tensor_names if entry.value in pinned},
        )
        for note in source.quantization_annotation
        if note.tensor_name in pinned
    ]


def attach(graph: Graph, notes: list[Note]) -> None:
    """Puts back the annotations of the values that are left."""
    left = set(graph.values())
    notes = [note for note in notes if note.value in left]
    if not notes or not isinstance(graph.source, GraphProto):
        return
    pinned = tuple(value for note in notes for value in (note.value, *note.parameters.values()))
    for value in pinned:
        if value not in left:
            graph.adopt(value)
    graph.pinned = pinned
    settle_names(graph)
    for note in notes:
        written = graph.source.quantization_annotation.add(tensor_name=note.value.name)
        for key, value in note.parameters.items():
            written.quant_parameter_tensor_names.add(key=key, value=value.name)
