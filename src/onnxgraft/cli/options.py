"""Options and steps that several commands share."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from onnxgraft.cli import console
from onnxgraft.errors import about as about
from onnxgraft.ir import Array
from onnxgraft.model import Model, load
from onnxgraft.runtime.feeds import read_npz

ModelPath = Annotated[Path, typer.Argument(metavar="MODEL", help="An .onnx or .onnxtxt file.", show_default=False)]
Output = Annotated[Path, typer.Option("--output", "-o", metavar="OUT", help="The file to write.", show_default=False)]
Quiet = Annotated[bool, typer.Option("--quiet", "-q", help="Print only warnings and errors.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
ExternalData = Annotated[
    bool | None,
    typer.Option(
        "--external-data/--no-external-data",
        help="Put the weights in OUT.data, or not. By default they go where the input has them.",
        show_default=False,
    ),
]
Feed = Annotated[
    Path | None, typer.Option("--feed", metavar="FILE.npz", help="Arrays by input name, in place of generated ones.")
]


def words(given: Iterable[str] | None) -> list[str]:
    """The items of an option that may be repeated, or list several with commas."""
    return [word.strip() for text in given or () for word in text.split(",") if word.strip()]


def read_feed(path: Path | None) -> dict[str, Array] | None:
    return None if path is None else read_npz(path)


def open_model(path: Path, *, quiet: bool = False) -> Model:
    with console.working(f"Reading {path}", quiet=quiet):
        return load(path)


def write_model(model: Model, path: Path, *, external_data: bool | None = None, quiet: bool = False) -> int:
    """Returns the bytes written, with external weights."""
    with console.working(f"Writing {path}", quiet=quiet):
        return sum(file.stat().st_size for file in model.write_files(path, external_data))
