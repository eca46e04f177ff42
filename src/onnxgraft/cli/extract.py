"""`onnxgraft extract`."""

from typing import Annotated

import typer

from onnxgraft.cli import console, names, options, summary
from onnxgraft.jobs.extract import extract


def command(
    model: options.ModelPath,
    output: options.Output,
    inputs: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME,...", help="Where the part starts. By default, the model's inputs that it needs."),
    ] = None,
    outputs: Annotated[
        list[str] | None, typer.Option(metavar="NAME,...", help="Where the part ends. By default, the model's outputs.")
    ] = None,
    external_data: options.ExternalData = None,
    quiet: options.Quiet = False,
) -> None:
    """Cut out the part of a model that lies between some of its values.

    Example: onnxgraft extract model.onnx -o encoder.onnx --outputs hidden
    """
    source = options.open_original(model, output, quiet=quiet)
    known = names.with_commas(source)
    with options.about(model), console.working(f"Cutting {model}", quiet=quiet):
        part = extract(source, *(None if ends is None else options.words(ends, known) for ends in (inputs, outputs)))
    size = options.write_model(part, output, external_data=external_data, quiet=quiet)
    if not quiet:
        summary.print_written(part, output, size)
