"""Figures of a model that several commands print."""

from collections import Counter
from pathlib import Path

from onnxgraft.cli import console
from onnxgraft.ir import Graph
from onnxgraft.ir.calls import callee
from onnxgraft.model import Model


def operator_counts(model: Model) -> Counter[str]:
    """The stored nodes, in subgraphs and functions too."""
    return Counter(node.op for node in model.walk())


def running_counts(model: Model) -> Counter[str]:
    """The nodes that compute: a call counts as its function's body, and a Constant as nothing."""
    known: dict[Graph, Counter[str]] = {}

    def count(body: Graph) -> Counter[str]:
        if body not in known:
            counts = known[body] = Counter[str]()
            nodes = [node for graph in body.graphs() for node in graph.nodes]
            calls = {node: callee(node, model.functions) for node in nodes} if model.functions else {}
            counts.update(node.op for node in nodes if not calls.get(node))
            for function in filter(None, calls.values()):
                counts.update(count(function))
            del counts["Constant"]
        return known[body]

    return count(model.graph)


def bytes_on_disk(path: Path, model: Model) -> int:
    """With the external weights of `model`, which was loaded from `path`."""
    return sum(file.stat().st_size for file in {file.resolve() for file in (path, *model.weight_files)})


def print_written(model: Model, path: Path, size: int) -> None:
    """The interface of a new model, and where it is."""
    sides = (("input", model.graph.inputs), ("output", model.graph.outputs))
    console.table([(side, value.name, value.known) for side, values in sides for value in values], "<<<")
    nodes = running_counts(model).total()
    console.result(f"Wrote {console.plain(path)}: {nodes:,} node{'s' * (nodes != 1)}, {console.in_bytes(size)}.")


def report_structure(before: Model, after: Model, output: Path, *, as_json: bool, quiet: bool) -> None:
    """Prints how a job that only moves nodes has changed where they are stored."""
    old, new = (
        {
            "main_graph_nodes": m.graph.node_count,
            "stored_nodes": sum(1 for _ in m.walk()),
            "functions": len(m.functions),
        }
        for m in (before, after)
    )
    if as_json:
        console.result_json({"output": str(output), "before": old, "after": new})
    elif not quiet:
        rows = [(key.replace("_", " ").capitalize(), old[key], new[key]) for key in old]
        console.table([("", "before", "after"), *rows], "<>>")
        console.result(f"Wrote {console.plain(output)}.")
