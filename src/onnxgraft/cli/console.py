"""Printing. Results go to stdout, all else to stderr, and text from a model stays text."""

import contextlib
import json
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TextIO

_PATIENCE_SECONDS = 1.0


def plain(text: object) -> str:
    """One line, with whatever a terminal would obey spelled out."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(text))


def _write(text: str, stream: TextIO) -> None:
    lines = "\n".join(map(plain, text.split("\n")))
    encoding = stream.encoding or "utf-8"
    print(lines.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)


def result(text: str = "") -> None:
    """Line breaks in `text` are kept, so pass names through `plain` first."""
    _write(text, sys.stdout)


def note(text: str) -> None:
    """One line, so that no name in a message can pass for a message of its own."""
    _write(plain(text), sys.stderr)


def result_json(data: Any) -> None:
    print(json.dumps(data, indent=2))


def table(rows: Iterable[Sequence[object]], align: str, indent: str = "") -> None:
    """`align` has `<` or `>` for each column."""
    cells = [[f"{cell:,}" if type(cell) is int else plain(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = (f"{cell:{side}{width}}" for cell, side, width in zip(row, align, widths, strict=True))
        result((indent + "  ".join(padded)).rstrip())


def in_bytes(count: float) -> str:
    for unit in ("B", "kB", "MB"):
        if count < 1000:
            return f"{count:.{0 if unit == 'B' else 1}f} {unit}"
        count /= 1000
    return f"{count:.2f} GB"


@contextlib.contextmanager
def working(activity: str, *, quiet: bool = False) -> Iterator[None]:
    """Says what is going on, once it has taken a while: with a spinner on a terminal, else in one line."""
    shown = contextlib.ExitStack()

    def show() -> None:
        if not sys.stderr.isatty():
            note(f"{plain(activity)} ...")
            return
        from rich.console import Console
        from rich.text import Text

        shown.enter_context(Console(stderr=True).status(Text(plain(activity))))

    timer = threading.Timer(_PATIENCE_SECONDS, show)
    if not quiet:
        timer.start()
    try:
        yield
    finally:
        timer.cancel()
        if not quiet:
            timer.join()
        shown.close()
