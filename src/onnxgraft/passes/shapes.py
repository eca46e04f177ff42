"""Writing inferred types into a model."""

from onnxgraft.ir import dim as dims
from onnxgraft.ir.calls import check_inlined_size
from onnxgraft.ir.names import Namer
from onnxgraft.model import Model
from onnxgraft.ops.declarations import Policy, inferring


def annotate(model: Model, policy: Policy, *, trust_dim_names: bool | frozenset[str] = False) -> None:
    """Infers, gives every symbol a name of its own, and commits what `policy` chooses."""
    check_inlined_size(model.graph, model.functions)
    interface = [value for graph in model.graphs() for value in (*graph.inputs, *graph.outputs)]
    namer = Namer({str(size) for value in interface for size in value.shape or ()})
    named: set[dims.Atom] = set()
    taken: set[str] = set()
    for root in model.roots():
        with inferring(root, model.functions, policy, trust_dim_names=trust_dim_names) as inference:
            inference.run(root)
            sizes = (size for graph in root.graphs() for value in graph.values() for size in value.shape or ())
            for atom in (atom for size in sizes for atom in dims.symbols(size) if atom not in named):
                atom.name = atom.name if atom.name and atom.name not in taken else namer.fresh(atom.name or "size")
                named.add(atom)
                taken.add(atom.name)
