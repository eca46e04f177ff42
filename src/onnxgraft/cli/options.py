"""Options and steps that several commands share."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from onnxgraft.cli import console
from onnxgraft.errors import GraftError
from onnxgraft.errors import about as about
from onnxgraft.io.atomic import output_path
from onnxgraft.model import Model, load

if TYPE_CHECKING:
    from onnxgraft.runtime.feeds import Feeds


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
    list[Path] | None,
    typer.Option(
        "--feed",
        metavar="PATH",
        help="Inputs: an .npz file of arrays by name, sound, or a folder of them. May be repeated.",
    ),
]
Atol = Annotated[
    float | None, typer.Option(min=0, metavar="X", help="Absolute tolerance; 1e-4 for float32 by default.")
]
Rtol = Annotated[
    float | None, typer.Option(min=0, metavar="X", help="Relative tolerance; 1e-3 for float32 by default.")
]
Ivectors = Annotated[
    str | None, typer.Option(metavar="TABLE", help="An i-vector for each key, as ark: or scp:, or one as .npy.")
]
AllowPipes = Annotated[
    bool, typer.Option("--allow-pipes", help="Run the commands that a table names, as in `flac -dc a.flac |`.")
]
Channel = Annotated[
    int | None,
    typer.Option(
        min=0, metavar="N", help="The channel of sound to use. By default 0 for Kaldi's models, else all, mixed."
    ),
]
Threads = Annotated[int | None, typer.Option(min=1, metavar="N", help="For ONNX Runtime. By default, all cores.")]
Providers = Annotated[
    list[str] | None, typer.Option(metavar="NAME,...", help="ONNX Runtime's execution providers, such as cuda,cpu.")
]


def words(given: Iterable[str] | None) -> list[str]:
    """The items of an option that may be repeated, or list several with commas."""
    return [word.strip() for text in given or () for word in text.split(",") if word.strip()]


def spare_inputs(output: Path, inputs: Iterable[Path | None]) -> None:
    """Refuses to write over any of `inputs`. Leave out those that the output may replace: a model by a model."""
    for source in inputs if output.exists() else ():
        if source and source.exists() and output.samefile(source):
            raise GraftError(f"writing {output} would overwrite the input {source}; name another output")


def sizes(given: Iterable[str] | None) -> dict[str, int]:
    """Of `--dim`."""
    found = {}
    for text in words(given):
        if not (match := re.fullmatch(r"(.+?)\s*=\s*(\d+)", text)):
            raise typer.BadParameter(f"{text!r} is not like batch=1", param_hint="--dim")
        found[match[1]] = int(match[2])
    return found


def feeds_for(model: Model, paths: list[Path] | None, *, output: Path | None = None) -> "Feeds | None":
    """Of `--feed`. None of their files may be the `output`."""
    if not paths:
        return None
    from onnxgraft.running.feeds import open_feeds  # most runs have none, and are quicker without

    feeds = open_feeds(paths, model)
    if output:
        spare_inputs(output, (Path(feed.label) for feed in feeds.items))
    return feeds


def open_model(path: Path, *, quiet: bool = False) -> Model:
    with console.working(f"Reading {path}", quiet=quiet):
        return load(path)


def write_model(model: Model, path: Path, *, external_data: bool | None = None, quiet: bool = False) -> int:
    """Returns the bytes written, with external weights."""
    with console.working(f"Writing {path}", quiet=quiet):
        return sum(file.stat().st_size for file in model.write_files(path, external_data))
