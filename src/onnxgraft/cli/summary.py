"""Figures of a model that several commands print. None of them counts a Constant, which is a weight, as a node."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from onnxgraft.cli import console
from onnxgraft.ir import Graph, Node
from onnxgraft.ir.calls import callee
from onnxgraft.jobs.folders.export import Export
from onnxgraft.model import Model


def stored_count(nodes: Iterable[Node]) -> int:
    return sum(node.op != "Constant" for node in nodes)


def running_counts(model: Model) -> Counter[str]:
    """The nodes that compute: a call counts as its function's body."""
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


def print_interface(model: Model) -> None:
    sides = (("input", model.graph.inputs), ("output", model.graph.outputs))
    console.table([(side, value.name, value.known) for side, values in sides for value in values], "<<<")


def print_written(model: Model, path: Path, size: int) -> None:
    """The interface of a new model, and where it is."""
    print_interface(model)
    nodes = running_counts(model).total()
    console.result(f"Wrote {console.plain(path)}: {nodes:,} node{'s' * (nodes != 1)}, {console.in_bytes(size)}.")


def report_structure(before: Model, after: Model, output: Path, *, as_json: bool, quiet: bool) -> None:
    """Prints how a job that only moves nodes has changed where they are stored."""
    old, new = (
        {
            "main_graph_nodes": stored_count(m.graph.nodes),
            "stored_nodes": stored_count(m.walk()),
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


def print_folder_written(export: Export, output: Path) -> None:
    if export.left:
        console.result(console.plain(f"Copied as they are: {', '.join(map(str, export.left))}."))
    count = len(export.others)
    console.result(f"Wrote {console.plain(output)}, with {count:,} other file{'s' * (count != 1)} copied.")
