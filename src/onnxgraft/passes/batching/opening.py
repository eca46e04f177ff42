"""Following the batch from a model's inputs to its outputs."""

import contextlib
from collections.abc import Container, Iterator

from onnxgraft.errors import GraftError
from onnxgraft.ir import DType, Graph, Impossible, Node, Type, Unknown, Value
from onnxgraft.ir.dim import symbol
from onnxgraft.ir.names import Namer
from onnxgraft.model import Model
from onnxgraft.ops import Builder
from onnxgraft.ops.declarations import Role, inferring
from onnxgraft.ops.effects import is_random
from onnxgraft.ops.network import RECURRENT
from onnxgraft.passes.batching.operators import CARRIERS, drawing
from onnxgraft.passes.batching.places import Batch, Place
from onnxgraft.rewrite.dead import prune_model


def open_batch(model: Model, varying: Container[str]) -> dict[str, int]:
    """For a model with its functions inlined and its constants folded. Returns the axis by input and output.

    `varying` are the outputs that were computed from the inputs before that.
    """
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
            is_noisy = is_random(node) or any(is_random(inner) for body in node.subgraphs for inner in body.walk())
            if is_noisy or any(value in batch.places for value in node.reads):
                _carry(batch, node)
        for value in dict.fromkeys(graph.outputs):
            if value in batch.places or (value.name in varying and (value.shape or ())[:1] == (traced,)):
                axes.update([_batched_output(batch, value)])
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
        fixing = f"--input-shape {first.name}:{','.join(['1', *['-1'] * (first.rank - 1)])}"
        raise GraftError(
            f"the batch of the input {first.name!r} is not fixed: it is {first.known}. If the model works only for "
            f"the batch with which it was traced, fix that first with `optimize {fixing}`, or with --dim NAME=1"
        )
    axes = {
        value: [axis for axis in (_usual_axis(value), 1) if value.dims[axis : axis + 1] == (traced,)]
        for value in candidates
    }
    return traced, {value: found[0] for value, found in axes.items() if found}


def _usual_axis(value: Value) -> int:
    """Recurrent layers take their input and their state with the batch second."""
    return int(value.rank == 3 and any(node.op in RECURRENT and not node["layout"] for node in value.readers))


@contextlib.contextmanager
def _refusing(where: object) -> Iterator[None]:
    try:
        yield
    except (Unknown, Impossible) as error:
        raise GraftError(f"the batch cannot be made dynamic at {where}: {error}") from None


def _carry(batch: Batch, node: Node) -> None:
    with _refusing(node):
        if node.op not in CARRIERS or node.is_hidden:
            raise Unknown("it has subgraphs" if node.subgraphs else "we cannot tell that it keeps the items apart")
        batch.op.scope = node.name
        places = (drawing if is_random(node) else CARRIERS[node.op])(batch, node)
    if places:
        batch.places.update(
            zip(node.outputs, places if isinstance(places, list) else [places] * len(node.outputs), strict=False)
        )


def _batched_output(batch: Batch, value: Value) -> tuple[Value, int]:
    """The items of an output lie one after another."""
    options = batch.options(value) if value in batch.places else [Place(0)]
    place = next((option for option in options if option.outer == 1), None)
    if place is None:
        raise GraftError(
            f"the batch cannot be made dynamic: the items would be interleaved in the output {value.name!r}"
        )
    with _refusing(f"the output {value.name!r}"):
        moved = batch.moved(value, place) if value in batch.places else batch.spread(value, 0, 1, batch.traced)
    if moved is not value:
        assert value.graph
        moved.proven, moved.name = value.proven, value.name
        moved.declare_like(value)
        value.name = ""
        value.graph.outputs = [moved if output is value else output for output in value.graph.outputs]
    return moved, place.axis
