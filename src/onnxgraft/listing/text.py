"""A program as text."""

import re
from collections.abc import Iterator

from onnxgraft.listing.program import Program, Section, Variable

_INDENT = "    "
_WIDTH = 120
_REMARK_COLUMN = 88
# What lies between the commas of a line. Those in quoted names and texts do not count.
_ITEM = re.compile(r"""((?:`[^`]*`|"[^"]*"|(?!, ).)+)(?:, |$)""")


def as_text(program: Program) -> str:
    paragraphs = [_aligned(list(_lines(section, "def ", ""))) for section in program.sections]
    if program.sizes:
        sizes = [f"{name} = {meaning}" for name, meaning in program.sizes.items()]
        paragraphs[0] = "\n".join([*_filled("sizes ", sizes, ""), "", paragraphs[0]])
    return "\n\n".join(paragraphs)


def _declared(variable: Variable) -> str:
    return f"{variable.name}: {variable.type}" if variable.type else variable.name


def _lines(section: Section, keyword: str, indent: str) -> Iterator[tuple[str, str]]:
    """Each line, and the remark beside it."""
    parameters = [*map(_declared, section.parameters), *section.settings]
    heading = _filled(f"{indent}{keyword}{section.name}(", parameters, "):")
    yield from ((line, "") for line in heading[:-1])
    yield heading[-1] if keyword or parameters else f"{indent}{section.name}:", section.remark
    indent += _INDENT
    for statement in section.statements:
        yield from _wrapped(statement.text + ":" * bool(statement.sections), statement.types, indent)
        for inner in statement.sections:
            yield from _lines(inner, "", indent + _INDENT)
    ending = _filled(f"{indent}{'return' if keyword else 'yield'} ", [term.text for term in section.results], "")
    yield from ((line, "") for line in ending)


def _wrapped(code: str, remark: str, indent: str) -> Iterator[tuple[str, str]]:
    """Lines break after commas. A remark that does not fit beside the last of them goes below."""
    *lines, last = _filled(indent, _ITEM.findall(code), "", hanging=indent + 2 * _INDENT)
    yield from ((line, "") for line in lines)
    if len(f"{last}  # {remark}") <= _WIDTH or not remark:
        yield last, remark
    else:
        below = _filled(start := f"{indent}{2 * _INDENT}# ", remark.split(", "), "", hanging=start)
        yield from ((line, "") for line in (last, *below))


def _filled(opening: str, items: list[str], closing: str, hanging: str = "") -> list[str]:
    lines = [opening]
    for index, item in enumerate(items):
        if index and len(lines[-1]) + len(item) + max(len(closing), 1) > _WIDTH:
            lines[-1:] = lines[-1].rstrip(), hanging or " " * len(opening)
        lines[-1] += f"{item}, "
    lines[-1] = lines[-1].removesuffix(", ") + closing
    return lines


def _aligned(lines: list[tuple[str, str]]) -> str:
    column = max((len(code) for code, remark in lines if remark and len(code) <= _REMARK_COLUMN), default=0)
    return "\n".join(
        f"{code.ljust(min(column, _WIDTH - len(remark) - 4))}  # {remark}" if remark else code for code, remark in lines
    )
