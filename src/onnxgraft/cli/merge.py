"""`onnxgraft merge`."""

import re
from pathlib import Path
from typing import Annotated

import typer

from onnxgraft.cli import console, names, options, summary
from onnxgraft.jobs.merge import merge


def command(
    models: Annotated[list[Path], typer.Argument(metavar="A B [C ...]", help="The models, in order.")],
    output: options.Output,
    connect: Annotated[
        list[str] | None,
        typer.Option(
            metavar="OUT=IN,...",
            help="Which output feeds which input; @0 is a position, and '' connects nothing. "
            "Give it once per joint. By default they are connected by position.",
        ),
    ] = None,
    inputs: Annotated[list[str] | None, typer.Option(metavar="NAME,...", help="The result's inputs.")] = None,
    outputs: Annotated[list[str] | None, typer.Option(metavar="NAME,...", help="The result's outputs.")] = None,
    share: Annotated[
        list[str] | None, typer.Option(metavar="NAME,...", help="Inputs of several models, to be taken once.")
    ] = None,
    prefixes: Annotated[
        str | None, typer.Option(metavar="A/,B/", help="What to put before each model's names; one may be empty.")
    ] = None,
    name: Annotated[str | None, typer.Option(metavar="TEXT", help="The graph's name.")] = None,
    doc_string: Annotated[str | None, typer.Option(metavar="TEXT", help="The model's description.")] = None,
    external_data: options.ExternalData = None,
    quiet: options.Quiet = False,
) -> None:
    """Join models in a row, so that the outputs of one feed the next.

    Example: onnxgraft merge features.onnx network.onnx -o whole.onnx --connect mel=input
    """
    if len(models) < 2:
        raise typer.BadParameter("name two models or more", param_hint="A B")
    texts = [",".join(connect)] if connect and len(models) == 2 else connect
    parts = [options.open_model(path, quiet=quiet) for path in models]
    starts = None if prefixes is None else [prefix.strip() for prefix in prefixes.split(",")]
    known = {start + own for own in names.with_commas(*parts) for start in ("", *(starts or ()))}
    joints = None if texts is None else [list(map(_parse_pair, options.words([text], known))) for text in texts]
    with options.about(" + ".join(map(str, models))), console.working("Merging", quiet=quiet):
        merged = merge(
            *parts,
            connect=[] if joints == [[]] else joints,
            inputs=None if inputs is None else options.words(inputs, known),
            outputs=None if outputs is None else options.words(outputs, known),
            share=options.words(share, known),
            prefixes=starts,
            name=name,
            doc_string=doc_string,
        )
    size = options.write_model(merged, output, external_data=external_data, quiet=quiet)
    if not quiet:
        summary.print_written(merged, output, size)


def _parse_pair(text: str) -> list[str | int]:
    ends = [end.strip() for end in text.split("=")]
    if len(ends) != 2 or not all(ends):
        raise typer.BadParameter(f"{text!r} is not like logits=scores or @0=@1", param_hint="--connect")
    return [int(end[1:]) if re.fullmatch(r"@-?\d+", end) else end for end in ends]
