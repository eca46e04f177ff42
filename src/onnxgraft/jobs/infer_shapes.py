"""`infer_shapes`."""

from onnxgraft.ir import Graph, Value
from onnxgraft.ir import dim as dims
from onnxgraft.ir.calls import check_inlined_size
from onnxgraft.ir.declared import declared_dims, restore_declared
from onnxgraft.ir.names import Namer
from onnxgraft.jobs.kinds import AnyGraph, refuse_opset, same_kind, working_copy
from onnxgraft.model import Model, paused_gc
from onnxgraft.ops import Inference


def infer_shapes(model: AnyGraph, *, trust_dim_names: bool = False, opset: int | None = None) -> AnyGraph:
    """Gives each value the type and shape that it has on every run.

    Each dynamic input axis is its own symbol, unless `trust_dim_names` takes equal names as equal
    sizes. `opset` is that of a bare graph (default 17).
    """
    refuse_opset(model, opset)
    with paused_gc():
        result = working_copy(model, opset)
        annotate(result, trust_dim_names=trust_dim_names)
        for graph in result.graphs():
            _keep_interface(graph)
        return same_kind(model, result)


def annotate(model: Model, *, trust_dim_names: bool = False) -> None:
    """Infers in place, inputs and outputs too, and gives every symbol a name of its own."""
    check_inlined_size(model.graph, model.functions)
    interface = [value for graph in model.graphs() for value in (*graph.inputs, *graph.outputs)]
    namer = Namer({str(size) for value in interface for size in value.shape or ()})
    for root in model._roots():
        Inference(model.functions, trust_dim_names=trust_dim_names).run(root)
    named: dict[dims.Atom, None] = {}
    taken: set[str] = set()
    for graph in model.graphs():
        for value in graph.values():
            for atom in (atom for size in value.shape or () for atom in dims.symbols(size)):
                if atom not in named:
                    named[atom] = None
                    atom.name = atom.name if atom.name and atom.name not in taken else namer.fresh(atom.name or "size")
                    taken.add(atom.name)
            if value.shape is None and value.producer and value.producer.signature is None and value._declared:
                restore_declared(value)


def _keep_interface(graph: Graph) -> None:
    for value in graph.inputs:
        if value._declared is not None:
            restore_declared(value)
    inputs = set(graph.inputs)
    for value in graph.outputs:
        if value._declared is not None and value not in inputs:
            complete_declaration(value)


def complete_declaration(output: Value) -> None:
    """An output keeps the names of its sizes, and gains what its declaration left open."""
    dtype, found, declared = output.dtype, output.shape, declared_dims(output)
    restore_declared(output)
    output.dtype = output.dtype or dtype
    if found is None:
        return
    if declared is None or output.shape is None or len(declared) != len(found):
        output.shape = found
        return
    columns = zip(declared, output.shape, found, strict=True)
    output.shape = tuple(
        old if isinstance(name, str) and not isinstance(new, int) else new for name, old, new in columns
    )
