"""Options and steps that several commands share."""

import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Annotated, Any

import typer

from onnxgraft.cli import console, names
from onnxgraft.errors import GraftError
from onnxgraft.errors import about as about
from onnxgraft.io.atomic import output_path, require_writable
from onnxgraft.io.saving import spare_weights
from onnxgraft.model import Model, load


def output_file(name: str) -> Path:
    """Every output is tried as it is parsed, and so before any work."""
    if name == "-":
        raise GraftError("cannot write this to the standard output; name a file")
    require_writable(path := output_path(name))
    spare_weights(path, path, {})
    return path


def output_option(text: str = "The file to write.") -> Any:
    return typer.Option("--output", "-o", metavar="OUT", help=text, parser=output_file, show_default=False)


def output_for(model: Path, name: str) -> Path:
    """For a command that also takes a folder of models, and then writes a folder."""
    if not model.exists() and (name.endswith("/") or Path(name).is_dir()):
        raise GraftError(f"{model}: there is no such folder")
    return Path(name) if model.is_dir() else output_file(name)


def _share(text: str) -> float:
    try:
        share = float(text.strip().removesuffix("%")) / (100 if "%" in text else 1)
    except ValueError:
        raise typer.BadParameter(f"{text!r} is not like 0.02 or 2%") from None
    if share >= 1:
        raise typer.BadParameter(f"{text} allows an error of {share:.0%}; give a share or a percentage, as 0.02 or 2%")
    return share


def max_error_option(text: str) -> Any:
    return typer.Option(metavar="X", help=text, parser=_share)


def _tolerance_option(text: str) -> Any:
    return typer.Option(min=0, metavar="X", help=text)


ModelPath = Annotated[Path, typer.Argument(metavar="MODEL", help="An .onnx or .onnxtxt file.", show_default=False)]
Output = Annotated[Path, output_option()]
ModelOrFolder = Annotated[
    Path, typer.Argument(metavar="MODEL", help="An .onnx or .onnxtxt file, or an exported folder.", show_default=False)
]
FILE_OR_FOLDER = typer.Option(
    "--output", "-o", metavar="OUT", help="The file, or the folder, to write.", show_default=False
)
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
        help="Text, a picture, sound, an .npz or .npy file, a folder of them, or a recording. May be repeated.",
    ),
]
Atol = Annotated[float | None, _tolerance_option("Absolute tolerance; 1e-4 for float32 by default.")]
Rtol = Annotated[float | None, _tolerance_option("Relative tolerance; 1e-3 for float32 by default.")]
Measures = Annotated[
    list[str] | None,
    typer.Option(
        "--measure", metavar="NAME=KIND", help="Measure an output as numbers, logits, probabilities, sound or choices."
    ),
]
ReduceRange = Annotated[
    bool,
    typer.Option("--reduce-range/--no-reduce-range", help="Keep 8-bit products exact on x86 without VNNI."),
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
        min=0, metavar="N", help="The channel to hear. By default all, mixed; but `run` gives a Kaldi model 0."
    ),
]
Threads = Annotated[int | None, typer.Option(min=1, metavar="N", help="For ONNX Runtime. By default, all cores.")]
Providers = Annotated[
    list[str] | None, typer.Option(metavar="NAME,...", help="ONNX Runtime's execution providers, such as cuda,cpu.")
]


def words(given: Iterable[str] | None, known: Collection[str] = ()) -> list[str]:
    """The items of an option that may be repeated, or list several with commas. `known` names hold commas."""
    return [word for text in given or () for word in names.split(text, known)]


def spare_inputs(output: Path, inputs: Iterable[Path | None]) -> None:
    """Refuses to write over any of `inputs`. Leave out those that the output may replace: a model by a model."""
    for source in inputs if output.exists() else ():
        if source and source.exists() and output.samefile(source):
            raise GraftError(f"writing {output} would overwrite the input {source}; name another output")


def sizes(given: Iterable[str] | None, model: Model) -> dict[str, int]:
    """Of `--dim`."""
    found = {}
    for text in words(given, names.with_commas(model) if given else ()):
        if not (match := re.fullmatch(r"(.+?)\s*=\s*(\d+)", text)):
            raise typer.BadParameter(f"{text!r} is not like batch=1", param_hint="--dim")
        found[match[1]] = int(match[2])
    return found


def measures(given: Iterable[str] | None) -> dict[str, str] | str | None:
    """Of `--measure`. A kind alone is for all outputs."""
    pairs = [[part.strip() for part in text.rpartition("=")] for text in given or ()]
    if len(pairs) == 1 and not pairs[0][1]:
        return pairs[0][2]
    for name, _, kind in (pair for pair in pairs if not pair[0]):
        raise typer.BadParameter(f"{name + kind!r} is not like logits=numbers", param_hint="--measure")
    return {name: kind for name, _, kind in pairs} or None


def feeds(paths: list[Path] | None, *, output: Path | None = None) -> list[Path] | None:
    """Of `--feed`. None of their samples may be the `output`."""
    for path in paths or ():
        if not path.exists():
            raise GraftError(f"{path}: there is no such file or folder")
        if output:
            spare_inputs(output, [path])
            spare_samples(output, path)
    return paths or None


def spare_samples(output: Path, folder: Path) -> None:
    from onnxgraft.feeds.readers import READERS  # most runs have no feed, and are quicker without

    if (
        any(output.suffix.lower() in reader.suffixes for reader in READERS)
        and folder.resolve() in output.resolve().parents
    ):
        spare_inputs(output, [output])


def open_model(path: Path, *, quiet: bool = False) -> Model:
    with console.working(f"Reading {path}", quiet=quiet):
        return load(path)


def open_original(path: Path, output: Path, *, quiet: bool = False) -> Model:
    """For a job that throws weights or digits away: its output may not replace the model."""
    model = open_model(path, quiet=quiet)
    spare_inputs(output, [path, *model.weight_files])
    return model


def write_model(model: Model, path: Path, *, external_data: bool | None = None, quiet: bool = False) -> int:
    """Returns the bytes written, with external weights."""
    with console.working(f"Writing {path}", quiet=quiet):
        return sum(file.stat().st_size for file in model.write_files(path, external_data))
