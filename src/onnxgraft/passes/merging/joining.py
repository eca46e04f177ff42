"""Putting the parts into one graph, and settling its interface."""

import dataclasses
import functools
import warnings
from collections.abc import Iterable, Sequence

from onnx import GraphProto

from onnxgraft.errors import GraftError, GraftWarning, did_you_mean
from onnxgraft.errors.arguments import listed
from onnxgraft.ir import Graph, Node, Value
from onnxgraft.ir.calls import check_inlined_size
from onnxgraft.model import Model
from onnxgraft.ops.declarations import inferring, needed
from onnxgraft.opsets import CONVERTIBLE_DOMAINS, convert
from onnxgraft.passes.annotations import attach, detach
from onnxgraft.passes.cutting import cut
from onnxgraft.passes.merging import names, wiring
from onnxgraft.passes.merging.wiring import Connect, Port, Wire, ports
from onnxgraft.targets import CPU
from onnxgraft.targets.legality import require_legal


def merge_models(
    parts: Sequence[Model],
    connect: Connect | None,
    inputs: Iterable[str] | None,
    outputs: Iterable[str] | None,
    share: Iterable[str] | None,
    prefixes: Sequence[str] | None,
    name: str | None,
    doc_string: str | None,
) -> Model:
    """Uses up the parts. The arguments are those of `onnxgraft.merge`."""
    graphs, shared = [part.graph for part in parts], listed(share or ())
    notes = [note for part in parts for note in detach(part)]
    connections = wiring.connections(parts, connect, shared)
    sharings = wiring.sharings(graphs, shared, connections)
    _align_opsets(parts)
    names.separate_dimensions(graphs, connections + sharings)
    names.add_prefixes(graphs, prefixes or (), spared={wire.source.value for wire in sharings})

    ends = [port for index, graph in enumerate(graphs) for port in ports(index, graph.outputs)]
    merged = _side_by_side(parts, name, doc_string)
    links = _link(merged.graph, connections + sharings)
    used_up = {wire.source.value for wire in connections}
    merged.graph.outputs = [port.value for port in ends if port.value not in used_up]
    _check_connections(merged, connections, kept=ends if outputs is not None else ())
    if inputs is not None or outputs is not None:
        _choose_interface(merged, inputs, outputs, [port.value for port in ends])
    _dissolve(merged.graph, links)
    _refuse_clashes(merged.graph)
    names.share_weights(merged)
    attach(merged.graph, notes)
    return merged


def _align_opsets(parts: Sequence[Model]) -> None:
    versions: dict[str, dict[int, int]] = {}
    for index, part in enumerate(parts):
        for root in part.roots():
            for domain, version in root.opsets.items():
                versions.setdefault(domain, {}).setdefault(version, index)
    for domain, users in versions.items():
        if len(users) > 1 and domain not in CONVERTIBLE_DOMAINS and len(set(users.values())) > 1:
            sides = " and ".join(f"version {version} in model {index + 1}" for version, index in users.items())
            raise GraftError(f"the domain {domain!r} has {sides}; one model can import only one of them")
    for domain in CONVERTIBLE_DOMAINS:
        for index, part in enumerate(parts if len(versions.get(domain, ())) > 1 else ()):
            raised = part.opsets.get(domain) != (highest := max(versions[domain]))
            before = part.copy() if raised else part
            try:
                convert(part, highest, domain)
            except GraftError as error:
                raise GraftError(f"model {index + 1}: {error}") from None
            if raised and not domain:
                require_legal(part, dataclasses.replace(CPU, opset=highest), functools.partial(list, [before]))


def _side_by_side(parts: Sequence[Model], name: str | None, doc_string: str | None) -> Model:
    """One model with all that the parts had, which it takes from them."""
    functions = names.unite_functions(parts)
    graph = Graph(name or "_".join(dict.fromkeys(part.graph.name for part in parts)), {})
    merged = Model(graph, ir_version=max(part.ir_version for part in parts))
    merged.functions = functions
    merged.doc_string = _paragraphs(part.doc_string for part in parts) if doc_string is None else doc_string
    merged.metadata = _union(part.metadata.items() for part in parts)
    sources = [source for part in parts if isinstance(source := part.graph.source, GraphProto)]
    graph.source = GraphProto(doc_string=_paragraphs(source.doc_string for source in sources) or None)
    for key, text in _union([(entry.key, entry.value) for entry in s.metadata_props] for s in sources).items():
        graph.source.metadata_props.add(key=key, value=text)
    for part in parts:
        graph.opsets.update(part.opsets)
        merged.source.MergeFrom(part.source)
        merged.weight_files |= part.weight_files
        graph.inputs += part.graph.inputs
        graph.absorb(part.graph)
    return merged


def _paragraphs(texts: Iterable[str]) -> str:
    return "\n\n".join(dict.fromkeys(filter(None, texts)))


def _union(tables: Iterable[Iterable[tuple[str, str]]]) -> dict[str, str]:
    union: dict[str, str] = {}
    for key, text in (entry for table in tables for entry in table):
        if union.get(key, text) != text:
            warnings.warn(f"the metadata key {key!r} has two values; the later one stands", GraftWarning, stacklevel=4)
        union[key] = text
    return union


def _link(graph: Graph, wires: Sequence[Wire]) -> list[Node]:
    """Joins each wire's ends with an Identity, so that both keep their names until the interface is settled."""
    fed = {wire.target.value for wire in wires}
    graph.inputs = [value for value in graph.inputs if value not in fed]
    for value in fed:
        graph.drop_default(value)
    return [graph.add(Node("Identity", [source.value], outputs=[target.value])) for source, target in wires]


def _dissolve(graph: Graph, links: Iterable[Node]) -> None:
    for link in (link for link in links if link.graph):
        source, target = link.inputs[0], link.output
        if source.name == target.name:  # then one value serves, even as both an input and an output
            graph.outputs = [source if value is target else value for value in graph.outputs]
        target.replace_with(source)
        graph.remove(link)


def _check_connections(merged: Model, wires: Sequence[Wire], kept: Iterable[Port]) -> None:
    """Infers the whole. Of the inner declarations, which may be untrue, only those that it cannot replace stay."""
    graph = merged.graph
    check_inlined_size(graph, merged.functions)
    outputs, graph.outputs = graph.outputs, (*graph.outputs, *(port.value for port in kept))
    with inferring(graph, merged.functions, needed) as inference:
        inference.run(graph)
        for wire in wires:
            wiring.require_fit(*wire)
    graph.outputs = outputs


def _choose_interface(
    merged: Model, inputs: Iterable[str] | None, outputs: Iterable[str] | None, ends: list[Value]
) -> None:
    graph = merged.graph
    values = list(graph.values())
    starts = None if inputs is None else [_find(name, graph.inputs, ends, values) for name in listed(inputs)]
    chosen = graph.outputs if outputs is None else [_find(n, graph.outputs, ends, values) for n in listed(outputs)]
    cut(merged, starts, chosen)


def _find(name: str, *groups: Sequence[Value]) -> Value:
    """The value of that name in the first group that has one."""
    for group in groups:
        if len(found := {value for value in group if value.name == name}) > 1:
            raise _clash(name)
        if found:
            return found.pop()
    hint = did_you_mean(str(name), dict.fromkeys(value.name for value in groups[-1]))
    raise GraftError(f"the merged model has no value {name!r}{hint}")


def _refuse_clashes(graph: Graph) -> None:
    named: dict[str, Value] = {}
    for value in (*graph.inputs, *graph.outputs):
        if named.setdefault(value.name, value) is not value:
            raise _clash(value.name)


def _clash(name: str) -> GraftError:
    return GraftError(
        f"two inputs or outputs of the merged model would be called {name!r}: tell them apart with "
        "--prefixes (in Python, prefixes=), or take one input for both with --share (share=)"
    )
