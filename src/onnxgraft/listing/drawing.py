"""A program as a Graphviz drawing: a box for each line of the text."""

import html
import itertools
import shutil
import subprocess
import textwrap
from collections.abc import Iterator

from onnxgraft.errors import GraftError
from onnxgraft.ir import Value
from onnxgraft.listing.program import Program, Section, Statement

_BOX_COLUMNS, _BOX_LINES, _MOST_ABREAST = 56, 12, 6
# A block and its calls share a colour.
_COLOURS = "#cfe3f7", "#d7efcf", "#fbe3c4", "#e6d9f2", "#f8d4d8", "#cdeeea", "#f3efbd"
_PREAMBLE = """digraph model {
graph [fontname="Helvetica", fontsize=14, labeljust=l, ranksep=0.3, nodesep=0.3, pad=0.2]
graph [pack=16, packmode="array_i1", size="11,10000"]
node [fontname="Courier", fontsize=11, shape=box, style=filled, fillcolor=white, color="#888888", margin="0.12,0.06"]
edge [color="#666666", arrowsize=0.7]"""


def as_dot(program: Program) -> str:
    return "\n".join(_Drawing(program).lines()) + "\n"


def as_svg(program: Program) -> bytes:
    if not (dot := shutil.which("dot")):
        raise GraftError(
            "drawing an .svg needs Graphviz's program `dot`: install it with `apt install graphviz`, "
            "`brew install graphviz` or `winget install graphviz`, or write a .dot file"
        )
    done = subprocess.run([dot, "-Tsvg"], input=as_dot(program).encode(), capture_output=True, check=False)
    if done.returncode:
        raise GraftError(f"Graphviz failed: {done.stderr.decode(errors='replace').strip()[:300]}")
    return done.stdout


def _markup(text: str) -> str:
    """Left-aligned lines. Graphviz reads backslashes even in this kind of label."""
    lines = textwrap.wrap(text, _BOX_COLUMNS, subsequent_indent="  ", max_lines=_BOX_LINES, break_on_hyphens=False)
    return "".join(html.escape(line).replace("\\", "\\\\") + '<br align="left"/>' for line in lines)


def _label(text: str, remark: str = "") -> str:
    grey = f'<font color="#555555" point-size="9">{_markup(remark)}</font>' if remark.strip() else ""
    return f"label=<{_markup(text)}{grey}>"


class _Drawing:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._colours = dict(zip((section.name for section in program.sections[1:]), itertools.cycle(_COLOURS)))
        self._numbers = itertools.count()
        self._box_of: dict[Value, str] = {}
        # They come last: an edge inside a cluster would pull both its ends into it.
        self._edges: dict[str, None] = {}

    def lines(self) -> Iterator[str]:
        yield _PREAMBLE
        for section in self._program.sections:
            colour = self._colours.get(section.name, "#f4f4f4")
            yield from self._cluster(section, f'style="rounded,filled"; color="{colour}"')
        if sizes := [_markup(f"{name} = {meaning}") for name, meaning in self._program.sizes.items()]:
            yield f"label=<{''.join(sizes)}>"
        yield from self._edges
        yield "}"

    def _new_box(self) -> str:
        return f"n{next(self._numbers)}"

    def _cluster(self, section: Section, style: str, owner: str | None = None) -> Iterator[str]:
        """A subgraph's results lead to the box of its `owner`."""
        heading = f"{section.name}({', '.join(section.settings)})" if section.settings else section.name
        yield f"subgraph cluster_{next(self._numbers)} {{ {style}; {_label(heading, section.remark)}"
        is_crowded = len(section.parameters) > _MOST_ABREAST
        for group in [section.parameters] if is_crowded else [[parameter] for parameter in section.parameters]:
            self._box_of |= dict.fromkeys((parameter.value for parameter in group), box := self._new_box())
            label = _label(", ".join(parameter.name for parameter in group), "" if is_crowded else group[0].type)
            yield f'{box} [style="rounded,filled", fillcolor="#fff8d6", {label}]'
        for statement in section.statements:
            yield from self._statement(statement)
        box, results = self._new_box(), ", ".join(term.text for term in section.results)
        text = f"{'yield' if owner else 'return'} {results}"
        yield f'{box} [style="rounded,filled", fillcolor="#fff8d6", {_label(text)}]'
        self._connect([value for term in section.results for value in term.reads], box)
        if owner:
            self._edges[f"{box} -> {owner} [style=dashed]"] = None
        yield "}"

    def _statement(self, statement: Statement) -> Iterator[str]:
        box, term = self._new_box(), statement.term
        self._connect(list(term.reads), box)
        for inner in statement.sections:
            yield from self._cluster(inner, 'style="rounded,dashed"; color="#888888"', box)
        self._box_of |= dict.fromkeys([*(target.value for target in statement.targets), *statement.results], box)
        colour = self._colours.get(term.text.partition("(")[0], "white")
        yield f'{box} [fillcolor="{colour}", {_label(statement.text, statement.types)}]'

    def _connect(self, values: list[Value], box: str) -> None:
        self._edges |= {f"{self._box_of[value]} -> {box}": None for value in values if value in self._box_of}
