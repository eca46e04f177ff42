"""Options and steps that several commands share."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import typer

from onnxgraft.cli import console
from onnxgraft.errors import GraftError
from onnxgraft.errors import about as about
from onnxgraft.io.atomic import output_path
from onnxgraft.ir import Array
from onnxgraft.model import Model, load
from onnxgraft.runtime.feeds import read_npz


def output_file(name: str) -> Path:
    if name == "-":
        raise GraftError("cannot write this to the standard output; name a file")
    return output_path(name)


def output_option(text: str = "The file to write.") -> Any:
    return typer.Option("--output", "-o", metavar="OUT", help=text, parser=output_file, show_default=False)


ModelPath = Annotated[Path, typer.Argument(metavar="MODEL", help="An .onnx or .onnxtxt file.", show_default=False)]
Output = Annotated[Path, output_option()]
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


def spare_inputs(output: Path, inputs: Iterable[Path | None]) -> None:
    """Refuses to write over any of `inputs`. Leave out those that the output may replace: a model by a model."""
    for source in inputs if output.exists() else ():
        if source and source.exists() and output.samefile(source):
            raise GraftError(f"writing {output} would overwrite the input {source}; name another output")


def read_feed(path: Path | None) -> dict[str, Array] | None:
    return None if path is None else read_npz(path)


def open_model(path: Path, *, quiet: bool = False) -> Model:
    with console.working(f"Reading {path}", quiet=quiet):
        return load(path)


def write_model(model: Model, path: Path, *, external_data: bool | None = None, quiet: bool = False) -> int:
    """Returns the bytes written, with external weights."""
    with console.working(f"Writing {path}", quiet=quiet):
        return sum(file.stat().st_size for file in model.write_files(path, external_data))
