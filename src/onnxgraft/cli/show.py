"""`onnxgraft show`."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from onnxgraft.cli import console, options
from onnxgraft.io.atomic import replacing
from onnxgraft.listing import as_dot, as_svg, as_text, describe
from onnxgraft.listing.program import Program

_FORMATS: dict[str, Callable[[Program], bytes]] = {
    ".svg": as_svg,
    ".dot": lambda program: as_dot(program).encode(),
    ".txt": lambda program: f"{as_text(program)}\n".encode(),
}


def command(
    model: options.ModelPath,
    output: Annotated[
        Path | None, options.output_option("Draw to an .svg or .dot file, or list to a .txt file.")
    ] = None,
    full_names: Annotated[
        bool, typer.Option("--full-names", help="Keep the model's names for results, and list every weight.")
    ] = False,
    quiet: options.Quiet = False,
) -> None:
    """Print a model as a short program, with each repeated block once; or draw it.

    Example: onnxgraft show model.onnx -o model.svg
    """
    if output and output.suffix.lower() not in _FORMATS:
        raise typer.BadParameter(f"{output.name!r} must end in one of {', '.join(_FORMATS)}", param_hint="--output")
    source = options.open_model(model, quiet=quiet)
    with options.about(model), console.working(f"Listing {model}", quiet=quiet):
        program = describe(source, full_names=full_names)
    if output is None:
        console.result(as_text(program))
        return
    options.spare_inputs(output, [model, *source.weight_files])
    with console.working(f"Writing {output}", quiet=quiet):
        content = _FORMATS[output.suffix.lower()](program)
    with replacing(output) as file:
        file.write(content)
    if not quiet:
        console.result(f"Wrote {console.plain(output)}.")
