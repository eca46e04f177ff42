"""The model that a listing shows: its blocks as functions, and its values with all that is known of them."""

import dataclasses
import graphlib
from collections.abc import Iterator

from onnxgraft.ir import Function, Node, Value
from onnxgraft.ir.calls import callee, callees
from onnxgraft.listing.notation import literal_of
from onnxgraft.listing.types import either
from onnxgraft.model import Model
from onnxgraft.ops.declarations import as_proven, inferring
from onnxgraft.outlining import Outliner, outline_blocks
from onnxgraft.outlining.outliner import agree_on_type, is_stored
from onnxgraft.passes.shapes import annotate
from onnxgraft.rewrite.inline import undo_compression

# A block that saves fewer nodes costs a reader more to look up than to read in place.
_LEAST_SAVING = 6


@dataclasses.dataclass
class Outline:
    model: Model
    # The calls of each function, callers first.
    calls: dict[Function, list[Node]] = dataclasses.field(default_factory=dict)
    # The parameters to which every call passes a weight.
    weights: set[Value] = dataclasses.field(default_factory=set)

    def is_weight(self, value: Value) -> bool:
        return value in self.weights or (is_stored(value) and literal_of(value) is None)


def outline(source: Model) -> Outline:
    model = source.copy()
    undo_compression(model)
    annotate(model, as_proven, trust_dim_names=True)
    for function, calls in _calls_by_function(model):
        _learn_from_calls(function, calls)
        with inferring(function, model.functions, as_proven) as inference:
            inference.graph(function)
    outliner = Outliner(model, either, will_run=False)
    outline_blocks(outliner, least_saving=_LEAST_SAVING)
    outliner.finish()
    result = Outline(model)
    for function, calls in _calls_by_function(model):
        _learn_from_calls(function, calls)
        result.calls[function] = calls
        for formal, passed in _arguments(function, calls):
            if any(map(result.is_weight, passed)) and all(is_stored(v) or v in result.weights for v in passed):
                result.weights.add(formal)
    return result


def _calls_by_function(model: Model) -> Iterator[tuple[Function, list[Node]]]:
    calls: dict[Function, list[Node]] = {function: [] for function in model.functions.values()}
    for node in model.walk():
        if function := callee(node, model.functions):
            calls[function].append(node)
    order = graphlib.TopologicalSorter({function: callees(function, model.functions) for function in calls})
    return ((function, calls[function]) for function in reversed(list(order.static_order())))


def _arguments(function: Function, calls: list[Node]) -> Iterator[tuple[Value, tuple[Value, ...]]]:
    return zip(function.inputs, zip(*(call.inputs for call in calls), strict=False), strict=False)


def _learn_from_calls(function: Function, calls: list[Node]) -> None:
    for formal, passed in _arguments(function, calls):
        agree_on_type(formal, passed, either)
        if len(set(map(literal_of, passed))) == 1:
            formal.const = literal_of(passed[0])
    for result, got in zip(function.outputs, zip(*(call.outputs for call in calls), strict=False), strict=False):
        agree_on_type(result, got, either)
