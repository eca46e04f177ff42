"""`onnxgraft expand`."""

from onnxgraft.cli import console, options, summary
from onnxgraft.jobs.expand import expand


def command(
    model: options.ModelPath,
    output: options.Output,
    external_data: options.ExternalData = None,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Inline local functions and Expression nodes. This undoes compress.

    Example: onnxgraft expand short.onnx -o flat.onnx
    """
    source = options.open_model(model, quiet=quiet)
    with options.about(model), console.working(f"Expanding {model}", quiet=quiet):
        result = expand(source)
    options.write_model(result, output, external_data=external_data, quiet=quiet)
    summary.report_structure(source, result, output, as_json=as_json, quiet=quiet)
