"""Following the batch from a model's inputs to its outputs."""

from onnxgraft.errors import GraftError
from onnxgraft.ir import DType, Graph, Impossible, Node, Type, Unknown, Value
from onnxgraft.ir.dim import symbol
from onnxgraft.ir.names import Namer
from onnxgraft.model import Model
from onnxgraft.ops import Builder
from onnxgraft.ops.declarations import Role, inferring
from onnxgraft.passes.batching.operators import CARRIERS
from onnxgraft.passes.batching.places import Batch, Place
from onnxgraft.rewrite.dead import prune_model


def open_batch(model: Model) -> dict[str, int]:
    """For a model with its functions inlined and its constants folded. Returns the axis by input and output."""
    graph = model.graph
    traced, inputs = _batched_inputs(graph)
    name = Namer({str(size) for value in (*graph.inputs, *graph.outputs) for size in value.shape or ()}).fresh("batch")
    axes: dict[Value, int] = dict(inputs)

    def policy(value: Value, role: Role) -> Type | None:
        if role is Role.INNER:
            return value.declared.without_sizes() if value.producer and value.producer.is_opaque else None
        if value not in axes or (shape := value.declared.shape or value.shape) is None:
            return value.declared
        size = symbol(name) if value.dims[axes[value]] == traced else symbol()
        return value.declared.with_shape(tuple(size if axis == axes[value] else old for axis, old in enumerate(shape)))

    with inferring(graph, model.functions, policy) as inference:
        inference.run(graph)
        nodes, op, (first, axis) = graph.sorted_nodes(), Builder(graph), next(iter(inputs.items()))
        batch = Batch(op, traced, op.Gather(op.Shape(first), [axis]))
        batch.places.update({value: Place(axis) for value, axis in inputs.items()})
        for node in nodes:
            if any(value in batch.places for value in node.reads):
                _carry(batch, node)
        axes.update(_batched_output(batch, value) for value in graph.outputs if value in batch.places)
    prune_model(model)
    return {value.name: axis for value, axis in axes.items()}


def _batched_inputs(graph: Graph) -> tuple[int, dict[Value, int]]:
    """The traced size, and the axis of each input that has it. A flag, or an input without it, is for all items."""
    tensors = [value for value in graph.inputs if value.default is None and value.shape]
    candidates = [value for value in tensors if value.rank > 1 or value.dtype != DType.BOOL]
    if not candidates:
        raise GraftError("no input has an axis that could be a batch")
    first = max(candidates, key=lambda value: value.rank > 1)
    if not isinstance(traced := first.dims[_usual_axis(first)], int) or traced < 1:
        raise GraftError(f"the batch of the input {first.name!r} is not fixed: it is {first.known}")
    axes = {
        value: [axis for axis in (_usual_axis(value), 1) if value.dims[axis : axis + 1] == (traced,)]
        for value in candidates
    }
    return traced, {value: found[0] for value, found in axes.items() if found}


def _usual_axis(value: Value) -> int:
    """Recurrent layers take their input and their state with the batch second."""
    return int(
        value.rank == 3 and any(node.op in ("LSTM", "GRU", "RNN") and not node["layout"] for node in value.readers)
    )


def _carry(batch: Batch, node: Node) -> None:
    try:
        if node.op not in CARRIERS or node.is_hidden:
            raise Unknown("it has subgraphs" if node.subgraphs else "we cannot tell that it keeps the items apart")
        batch.op.scope = node.name
        places = CARRIERS[node.op](batch, node)
    except (Unknown, Impossible) as error:
        raise GraftError(f"the batch cannot be made dynamic at {node}: {error}") from None
    if places:
        batch.places.update(
            zip(node.outputs, places if isinstance(places, list) else [places] * len(node.outputs), strict=False)
        )


def _batched_output(batch: Batch, value: Value) -> tuple[Value, int]:
    """The items of an output lie one after another."""
    place = next((option for option in batch.options(value) if option.outer == 1), None)
    if place is None:
        raise GraftError(
            f"the batch cannot be made dynamic: the items would be interleaved in the output {value.name!r}"
        )
    if (moved := batch.moved(value, place)) is not value:
        assert value.graph
        moved.proven, moved.name = value.proven, value.name
        moved.declare_like(value)
        value.name = ""
        value.graph.outputs = [moved if output is value else output for output in value.graph.outputs]
    return moved, place.axis
