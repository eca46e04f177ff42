"""`onnxgraft compress`."""

import enum
from typing import Annotated

import typer

from onnxgraft.cli import console, options, summary
from onnxgraft.jobs.compress import compress


class Form(enum.Enum):
    function = "function"
    attribute = "attribute"


def command(
    model: options.ModelPath,
    output: options.Output,
    blocks: Annotated[bool, typer.Option(help="Make one function of each block that repeats.")] = True,
    expressions: Annotated[bool, typer.Option(help="Fuse each result that is read once with its reader.")] = True,
    form: Annotated[
        Form, typer.Option(help="Write expressions as functions, which runtimes run, or as mlprodict does.")
    ] = Form.function,
    external_data: options.ExternalData = None,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Fold repeated blocks and chains of nodes, so that a person can read the graph.

    Example: onnxgraft compress model.onnx -o short.onnx
    """
    source = options.open_model(model, quiet=quiet)
    with options.about(model), console.working(f"Compressing {model}", quiet=quiet):
        result = compress(source, blocks=blocks, expressions=expressions, form=form.value)
    options.write_model(result, output, external_data=external_data, quiet=quiet)
    summary.report_structure(source, result, output, as_json=as_json, quiet=quiet)
