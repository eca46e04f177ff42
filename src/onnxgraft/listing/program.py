"""From graphs to the statements that both the text and the drawing show."""

from __future__ import annotations

import dataclasses
import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from onnxgraft.ir import DType, Function, Graph, Node, Value
from onnxgraft.ir.calls import callee
from onnxgraft.ir.graph import graphs_in
from onnxgraft.ir.names import Namer
from onnxgraft.listing import notation
from onnxgraft.listing.notation import Term, literal_of, quoted
from onnxgraft.listing.outline import Outline, outline
from onnxgraft.listing.runs import INDEX, Run, numbered, runs
from onnxgraft.listing.types import Types
from onnxgraft.model import Model, paused_gc

_WIDTH = 80
_MOST_WEIGHTS = 3
_ELEMENT_TYPES = {int(dtype): str(dtype) for dtype in DType}


class Variable(NamedTuple):
    value: Value
    name: str
    type: str


@dataclasses.dataclass
class Statement:
    targets: list[Variable]
    term: Term
    # The subgraphs of its operator.
    sections: list[Section]
    # For a loop, how many turns it has, and the results of all of them.
    turns: int = 1
    results: Sequence[Value] = ()

    @property
    def text(self) -> str:
        loop = f"for {INDEX} in range({self.turns}): " if self.turns > 1 else ""
        return f"{loop}{', '.join(target.name for target in self.targets) or '_'} = {self.term.text}"

    @property
    def types(self) -> str:
        types = [target.type or "?" for target in self.targets if not target.value.omitted]
        if set(types) <= {"?"}:
            return ""
        return f"each {types[0]}" if len(types) > 1 == len(set(types)) else ", ".join(types)


@dataclasses.dataclass
class Section:
    """The main graph, a function or a subgraph."""

    name: str
    parameters: list[Variable]
    # The parameters that are no variables: weights and attributes.
    settings: list[str] = dataclasses.field(default_factory=list)
    statements: list[Statement] = dataclasses.field(default_factory=list)
    results: list[Term] = dataclasses.field(default_factory=list)
    remark: str = ""


class Program(NamedTuple):
    sections: list[Section]
    # What each short name of a size stands for.
    sizes: dict[str, str]


@paused_gc()
def describe(model: Model, *, full_names: bool = False) -> Program:
    """With `full_names`, results bear the names that they have in the model, and calls list all their weights."""
    found = outline(model)
    types = Types(found.model.graph, abbreviate=not full_names)
    namer = Namer({"main"})
    titles = {function: quoted(namer.fresh(function.name)) for function in found.calls}
    sections = [_Lister(found, titles, types, full_names).section("main", found.model.graph)]
    for function, calls in found.calls.items():
        sections.append(_Lister(found, titles, types, full_names).section(titles[function], function))
        sections[-1].settings += map(quoted, function.attributes)
        sections[-1].remark = f"{len(calls):,} call{'' if len(calls) == 1 else 's'}"
    return Program(sections, types.legend)


class _Lister:
    """Lists one main graph or function."""

    def __init__(self, found: Outline, titles: dict[Function, str], types: Types, full_names: bool) -> None:
        self._found, self._titles, self._types, self._full_names = found, titles, types, full_names
        self._namer = Namer({INDEX, *titles.values()})
        self._names: dict[Value, str] = {}
        # Results that wait to be written inside their one reader.
        self._pending: dict[Value, Term] = {}

    def section(self, title: str, graph: Graph) -> Section:
        interface = (*graph.inputs, *graph.outputs) if graph is self._found.model.graph else ()
        for value in interface:
            self._names[value] = quoted(value.name)
            self._namer.taken.add(value.name)
        weights = [value for value in graph.inputs if value in self._found.weights]
        variables = [value for value in graph.inputs if value not in self._found.weights and not value.const]
        section = Section(title, list(map(self._variable, variables)))
        listed = self._full_names or len(weights) <= _MOST_WEIGHTS
        section.settings = [self._name(v, v.name) for v in weights] if listed else [f"{{{len(weights)} weights}}"]
        nodes = [node for node in graph.sorted_nodes() if not (node.outputs and node.output.const)]
        for run in runs(nodes, lambda node: self._is_call(node) and not self._full_names):
            section.statements += self._loop(run) if len(run.calls) > 1 else self._statements(run.calls[0])
        section.results = list(map(self._operand, graph.outputs))
        return section

    def _name(self, value: Value, stem: str) -> str:
        if value not in self._names:
            self._names[value] = "_" if value.omitted else quoted(self._namer.fresh(stem or "x"))
        return self._names[value]

    def _variable(self, value: Value) -> Variable:
        """Exporters' names are long or say nothing, so a result is called after its operator."""
        stem = value.name
        if not (self._full_names and stem) and not re.fullmatch(r"[a-z][a-zA-Z_.]{0,15}\d?", stem):
            made_by = "x" if not value.producer else "y" if self._is_call(value.producer) else value.producer.op_type
            stem = made_by.lower().replace("normalization", "norm").rstrip("_0123456789")
            self._namer.taken.add(stem if value.producer else "")
        return Variable(value, self._name(value, stem), self._types.of(value))

    def _statements(self, node: Node) -> Iterator[Statement]:
        """The node's line, if it has one, after those of the operands that do not fit in it."""
        term = self._term(node)
        waiting = sorted((v for v in node.inputs if v in self._pending), key=lambda v: len(self._pending[v].text))
        excess = len(term.text) - _WIDTH
        while waiting and (excess > 0 or self._is_call(node)) and len(self._pending[waiting[-1]].text) > _WIDTH // 4:
            operand = self._pending.pop(value := waiting.pop())
            yield Statement([self._variable(value)], operand, [])
            excess -= len(operand.text) - len(self._names[value])
        term = self._term(node)
        for value in waiting:
            del self._pending[value]
        if self._fits_in_reader(node):
            self._pending[node.output] = term
            return
        sections = [
            self.section(quoted(name), graph)
            for name, attribute in sorted(node.attributes.items(), key=lambda item: item[0] == "else_branch")
            for graph in graphs_in(attribute)
        ]
        yield Statement(list(map(self._variable, node.outputs)), term, sections)

    def _loop(self, run: Run) -> Iterator[Statement]:
        """What one turn hands to the next has one name, and is first set to what the first turn takes."""
        first, last = run.calls[0], run.calls[-1]
        for index, value in enumerate(first.inputs):
            if value in self._pending and index not in run.carried:
                yield Statement([self._variable(value)], self._pending.pop(value), [])
        targets, starts = [], {result: first.inputs[index] for index, result in run.carried.items()}
        for index, result in enumerate(last.outputs):
            values = [call.outputs[index] for call in run.calls]
            targets.append(self._variable(result) if index in starts else self._series(values))
            if index in starts:
                yield Statement([targets[-1]._replace(value=values[0])], self._operand(starts[index]), [])
                self._pending.pop(starts[index], None)
                self._names |= dict.fromkeys(values, targets[-1].name)
        function = self._found.model.functions[first.domain, first.op_type, first.overload]
        rows = [self._arguments(call, function) for call in run.calls]
        handed_on = {value for call in run.calls for value in call.outputs}
        arguments = [
            column[1] if handed_on.intersection(column[1].reads) else _varying(column)
            for column in zip(*rows, strict=True)
        ]
        settings = [
            f"{quoted(name)}={_varying([Term(notation.constant(call.attributes[name])) for call in run.calls]).text}"
            for name in first.attributes
        ]
        text = f"{self._titles[function]}({', '.join([argument.text for argument in arguments] + settings)})"
        reads = tuple(value for argument in arguments for value in argument.reads)
        yield Statement(targets, Term(text, reads=reads), [], len(run.calls), list(handed_on))

    def _series(self, values: list[Value]) -> Variable:
        """A result of each turn: numbered as the model's outputs are, or else the items of a list."""
        if unnamed := [value for value in values if not value.omitted and value not in self._names]:
            stem = self._variable(unnamed[0]).name
            self._names |= {value: f"{stem}[{values.index(value)}]" for value in unnamed}
        name = _varying([Term(self._name(value, "")) for value in values]).text
        return Variable(values[-1], name, self._types.of(values[-1]))

    def _is_call(self, node: Node) -> bool:
        return callee(node, self._found.model.functions) is not None

    def _fits_in_reader(self, node: Node) -> bool:
        if len(node.outputs) != 1 or not node.output.has_one_reader or node.subgraphs or self._is_call(node):
            return False
        [reader] = node.output.readers
        return reader.graph is node.graph and len(reader.inputs) <= _WIDTH and reader.inputs.count(node.output) == 1

    def _operand(self, value: Value) -> Term:
        if value in self._pending:
            return self._pending[value]
        if literal := literal_of(value):
            text = notation.constant(literal)
            return Term(text, notation.UNARY if text.startswith("-") else notation.ATOM)
        if self._found.is_weight(value):
            return Term(self._types.weight(self._name(value, value.name), value))
        return Term(self._name(value, value.name), reads=(value,))

    def _term(self, node: Node) -> Term:
        function = callee(node, self._found.model.functions)
        operands = self._arguments(node, function) if function else list(map(self._operand, node.inputs))
        reads = tuple(value for operand in operands for value in operand.reads)
        settings = notation.attributes(node)
        match [] if node.is_opaque else operands, settings:
            case [left, right], [] if node.op in notation.INFIX:
                sign, binding, on_left, on_right = notation.INFIX[node.op]
                return Term(f"{left.within(on_left)} {sign} {right.within(on_right)}", binding, reads)
            case [operand], [] if node.op in notation.PREFIX:
                return Term(notation.PREFIX[node.op] + operand.within(notation.ATOM), notation.UNARY, reads)
            case [operand, *_], _ if node.op == "Slice" and (index := notation.subscript(node, operands)):
                return Term(f"{operand.within(notation.ATOM)}[{index}]", reads=reads)
            case [operand], [_] if node.op == "Cast" and node["to"] in _ELEMENT_TYPES:
                return Term(f"{_ELEMENT_TYPES[node['to']]}({operand.text})", reads=reads)
        head = self._titles[function] if function else quoted(f"{node.domain}.{node.op_type}".lstrip("."))
        return Term(f"{head}({', '.join([operand.text for operand in operands] + settings)})", reads=reads)

    def _arguments(self, call: Node, function: Function) -> list[Term]:
        """In the order of the function's heading. A constant that every call passes stands in its body."""
        pairs = list(zip(function.inputs, call.inputs, strict=False))
        weights = [actual for formal, actual in pairs if formal in self._found.weights]
        others = [actual for formal, actual in pairs if formal not in self._found.weights and not formal.const]
        if self._full_names or len(weights) <= _MOST_WEIGHTS:
            return list(map(self._operand, others + weights))
        return [*map(self._operand, others), Term(f"{{{len(weights)} weights: {_family(weights)}}}")]


def _varying(turns: Sequence[Term]) -> Term:
    """What stands for an operand in all turns of a loop."""
    texts, reads = [term.text for term in turns], tuple(value for term in turns for value in term.reads)
    # Only names can be numbered.
    if len(set(texts)) == 1 or (re.match(r"[^-\d[]", texts[0]) and numbered(texts)):
        return Term(re.sub(r"\[\{([^{}]*)\}\]$", r"[\1]", numbered(texts) or ""), reads=reads)
    if texts[0].startswith("{"):
        return turns[0] if texts[0].endswith("...}") else Term(texts[0].removesuffix("}") + ", ...}")
    return Term(f"[{', '.join(texts)}][{INDEX}]", reads=reads)


def _family(weights: Sequence[Value]) -> str:
    """What the names of some weights start with; or the first of them."""
    names = [value.name for value in weights]
    dotted = [name for name in names if "." in name and not name.startswith("/")]
    start = os.path.commonprefix(dotted)  # noqa: RUF071
    if len(dotted) > 1 and "." in start:
        return quoted(start[: start.rfind(".") + 1]) + "*"
    return f"{quoted((dotted or names)[0])}, ..."
