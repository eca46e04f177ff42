"""Options and steps that several commands share."""

import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from onnxgraft.cli import console
from onnxgraft.errors import GraftError
from onnxgraft.errors import about as about
from onnxgraft.ir import Array
from onnxgraft.model import Model, load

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
    if path is None:
        return None
    try:
        with np.load(path) as arrays:
            # A member that is no array comes as bytes, which have no view.
            return {name: array.view() for name, array in arrays.items()}
    except MemoryError:
        raise GraftError(f"{path}: its arrays do not fit in memory, or it is damaged") from None
    except (ValueError, TypeError, AttributeError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error):
        raise GraftError(f"{path}: not an .npz file of arrays; write one with numpy.savez(path, name=array)") from None


def open_model(path: Path, *, quiet: bool = False) -> Model:
    with console.working(f"Reading {path}", quiet=quiet):
        return load(path)


def write_model(model: Model, path: Path, *, external_data: bool | None = None, quiet: bool = False) -> int:
    """Returns the bytes written, with external weights."""
    with console.working(f"Writing {path}", quiet=quiet):
        return sum(file.stat().st_size for file in model._save(path, external_data))
