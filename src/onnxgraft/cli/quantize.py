"""`onnxgraft quantize`."""

import re
import shlex
from fractions import Fraction
from pathlib import Path
from typing import Annotated

import typer

from onnxgraft.cli import console, names, options, summary
from onnxgraft.cli.quantized import Report, print_all
from onnxgraft.errors import GraftError
from onnxgraft.io.text import TEXT_SUFFIX
from onnxgraft.jobs.folders.export import Export
from onnxgraft.jobs.folders.quantizing import FolderQuantizer
from onnxgraft.precision.quantizing import quantize_model
from onnxgraft.precision.request import BUDGET_OF_LANGUAGE, BUDGETS, Request


def _bytes(text: str) -> int:
    if not (match := re.fullmatch(r"(\d+\.?\d*|\.\d+) *(?:([kmg])(i?))?b?", text.strip().lower())):
        raise typer.BadParameter(f"{text!r} is not like 90MB, 1.5GB or 500KiB")
    if (size := int(Fraction(match[1]) * (1024 if match[3] else 1000) ** " kmg".index(match[2] or " "))) < 1:
        raise typer.BadParameter(f"{text!r} is less than a byte; give a unit, as in 0.4GB")
    return size


def command(
    model: options.ModelOrFolder,
    destination: Annotated[str, options.FILE_OR_FOLDER],
    to: Annotated[str, typer.Option(metavar="TYPE", help="int8, int4 or float16.")] = "int8",
    target: Annotated[str, typer.Option(metavar="KIND", help="Where it will run: cpu or npu.")] = "cpu",
    feed: options.Feed = None,
    max_error: Annotated[
        float | None,
        options.max_error_option(
            "The largest error of any output, as 0.02 or 2%. By default "
            f"{', '.join(f'{budget:.0%} for {to}' for to, budget in BUDGETS.items())}, "
            f"and {BUDGET_OF_LANGUAGE:.0%} for a language model with int4."
        ),
    ] = None,
    max_size: Annotated[
        int | None, typer.Option(metavar="SIZE", parser=_bytes, help="The least error within this size, as 90MB.")
    ] = None,
    measure: options.Measures = None,
    keep: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME,...", help="Nodes, patterns of names or operators to leave as they are."),
    ] = None,
    reduce_range: options.ReduceRange = True,
    external_data: options.ExternalData = None,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Make a model smaller and faster with narrower numbers, within an error that is measured on your samples.

    Example: onnxgraft quantize model.onnx -o small.onnx --feed samples/
    """
    output, is_wanted = options.output_for(model, destination), as_json or not quiet
    if max_size and output.suffix.lower() == TEXT_SUFFIX:
        raise GraftError("--max-size counts the bytes of an .onnx file, and text takes more; write that")
    export = Export(model, output, feed) if model.is_dir() else None
    sources = export.models if export else {model: options.open_original(model, output, quiet=quiet)}
    kept = options.words(keep, [name for source in sources.values() for name in names.with_commas(source)])
    feeds, measures = options.feeds(feed, output=output), options.measures(measure)
    request = Request(
        to.lower(), feeds, max_error, measures, kept, reduce_range, max_size, external_data, target.lower()
    )
    head = {"output": str(output), "to": request.to, "target": request.target}
    if export:
        reports, is_end_to_end = _whole_folder(export, request, is_timed=is_wanted, quiet=quiet)
        if as_json:
            models = {file.as_posix(): report.figures() for file, report in reports.items()}
            console.result_json(head | {"end_to_end": is_end_to_end, "models": models})
        elif not quiet:
            print_all(reports, is_end_to_end=is_end_to_end)
            summary.print_folder_written(export, output)
        return
    before = summary.bytes_on_disk(model, source := sources[model])
    with options.about(model), console.working(f"Quantising {model}", quiet=quiet) as say:
        report = Report.of(source, quantize_model(source, request, say), is_timed=is_wanted)
    after = options.write_model(report.outcome.model, output, external_data=external_data, quiet=quiet)
    report = report._replace(sizes=(before, after))
    if as_json:
        console.result_json(head | report.figures())
    elif not quiet:
        words = ["onnxgraft", "compare", model, output, "--feed", "SAMPLES", "--max-error", BUDGETS[request.to]]
        report.show(f", or measure it with: {shlex.join(map(str, words))}")
        console.result(f"Wrote {console.plain(output)}.")


def _whole_folder(export: Export, request: Request, *, is_timed: bool, quiet: bool) -> tuple[dict[Path, Report], bool]:
    """Also whether the errors are end to end."""
    reports = {}
    with console.working(f"Quantising {export.folder}", quiet=quiet) as say:
        quantizer = FolderQuantizer(export, request, say)
        with export.writing(request.external_data) as write:
            for file, outcome in quantizer.outcomes():
                source = export.models[file]
                sizes = summary.bytes_on_disk(export.folder / file, source), write(file, outcome.model)
                reports[file] = Report.of(source, outcome, is_timed=is_timed)._replace(sizes=sizes)
    return reports, quantizer.is_end_to_end
