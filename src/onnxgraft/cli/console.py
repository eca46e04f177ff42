"""Printing. Results go to stdout, all else to stderr, and text from a model stays text."""

import contextlib
import json
import math
import sys
import threading
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TextIO

_PATIENCE_SECONDS = 1.0
_BAR_WIDTH, _NAME_WIDTH = 20, 56
# Part of the spelling in Persian, the scripts of India and South-East Asia, Mongolian and emoji.
_JOINERS = "\u200b\u200c\u200d\u2060\u180e"


def plain(text: object) -> str:
    """One line, with whatever a terminal would obey spelled out."""
    shown = [" "]
    for c in str(text):
        # After ASCII, a joiner would only make two names look the same.
        is_text = c.isprintable() or unicodedata.category(c) == "Zs" or (c in _JOINERS and not shown[-1].isascii())
        shown.append(c if is_text else c.encode("unicode_escape").decode())
    return "".join(shown[1:])


def _write(text: str, stream: TextIO) -> None:
    lines = "\n".join(map(plain, text.split("\n")))
    encoding = stream.encoding or "utf-8"
    try:
        print(lines.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)
    except OSError as error:
        error.filename = "the standard output"
        raise


def result(text: str = "") -> None:
    """Line breaks in `text` are kept, so pass names through `plain` first."""
    _write(text, sys.stdout)


def note(text: str) -> None:
    """One line, so that no name in a message can pass for a message of its own."""
    _write(plain(text), sys.stderr)


def result_json(data: Any) -> None:
    result(json.dumps(_finite(data), indent=2))


def _finite(data: Any) -> Any:
    """JSON has no infinity, so that becomes null."""
    match data:
        case dict():
            return {key: _finite(item) for key, item in data.items()}
        case list() | tuple():
            return list(map(_finite, data))
    return None if isinstance(data, float) and not math.isfinite(data) else data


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


def in_seconds(seconds: float | None) -> str:
    return (
        "-"
        if seconds is None
        else f"{seconds:.2f} s"
        if seconds >= 1
        else f"{seconds * 1000:.{1 + (seconds < 0.01)}f} ms"
    )


def bar(share: float) -> str:
    return "#" * round(max(share, 0) * _BAR_WIDTH)


def shortened(name: str) -> str:
    """For a table. The end of a name says most."""
    return name if len(name) <= _NAME_WIDTH else f"...{name[3 - _NAME_WIDTH :]}"


@contextlib.contextmanager
def working(activity: str, *, quiet: bool = False) -> Iterator[Callable[[str], None]]:
    """Says what is going on, once it has taken a while: with a spinner on a terminal, else in lines.

    It gives a function by which to say what comes next.
    """
    shown, latest = contextlib.ExitStack(), [activity]
    listeners: list[Callable[[str], None]] = []

    def show() -> None:
        if sys.stderr.isatty():
            from rich.console import Console
            from rich.text import Text

            status = shown.enter_context(Console(stderr=True).status(""))
            listeners.append(lambda text: status.update(Text(plain(text))))
        else:
            listeners.append(lambda text: note(f"{text} ..."))
        say(latest[0])

    def say(text: str) -> None:
        latest[0] = text
        for listener in listeners:
            listener(text)

    timer = threading.Timer(_PATIENCE_SECONDS, show)
    if not quiet:
        timer.start()
    try:
        yield say
    finally:
        timer.cancel()
        if not quiet:
            timer.join()
        shown.close()
