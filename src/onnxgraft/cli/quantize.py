"""`onnxgraft quantize`."""

import re
import shlex
from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any

import typer

from onnxgraft.cli import console, names, options, summary
from onnxgraft.jobs.folders.export import Export
from onnxgraft.jobs.folders.quantizing import FolderQuantizer
from onnxgraft.precision.forms.half import HALF
from onnxgraft.precision.quantizing import BUDGETS, Outcome, Request, quantize_model

_MOST_ROWS = 5


def _bytes(text: str) -> int:
    if not (match := re.fullmatch(r"(\d+\.?\d*|\.\d+) *(?:([kmg])(i?))?b?", text.strip().lower())):
        raise typer.BadParameter(f"{text!r} is not like 90MB, 1.5GB or 500KiB")
    return int(Fraction(match[1]) * (1024 if match[3] else 1000) ** " kmg".index(match[2] or " "))


def command(
    model: options.ModelOrFolder,
    target: Annotated[str, options.FILE_OR_FOLDER],
    to: Annotated[str, typer.Option(metavar="TYPE", help="int8, int4 or float16.")] = "int8",
    feed: options.Feed = None,
    max_error: Annotated[
        float | None,
        options.max_error_option("The largest error of any output, as 0.02 or 2%. By default 0.05, 0.2 or 0.01."),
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
    output = options.output_for(model, target)
    request = Request(
        to.lower(),
        options.feeds(feed, output=output),
        max_error,
        options.measures(measure),
        (),
        reduce_range,
        max_size,
        external_data,
    )
    if model.is_dir():
        export = Export(model, output, request.feed)
        kept = options.words(keep, [name for one in export.models.values() for name in names.with_commas(one)])
        _whole_folder(export, output, request._replace(keep=kept), external_data, as_json=as_json, quiet=quiet)
        return
    source = options.open_original(model, output, quiet=quiet)
    before = summary.bytes_on_disk(model, source)
    request = request._replace(keep=options.words(keep, names.with_commas(source)))
    with options.about(model), console.working(f"Quantising {model}", quiet=quiet) as say:
        outcome = quantize_model(source, request, say)
        times = outcome.latencies() if outcome.latencies and (as_json or not quiet) else None
    sizes = before, options.write_model(outcome.model, output, external_data=external_data, quiet=quiet)
    opsets = source.opsets.get("", 0), outcome.model.opsets.get("", 0)
    if as_json:
        console.result_json({"output": str(output), "to": request.to} | _figures(outcome, sizes, times, opsets))
    elif not quiet:
        _print(outcome, sizes, times, opsets)
        console.result()
        _advise(outcome, model, output, BUDGETS[request.to])
        console.result(f"Wrote {console.plain(output)}.")


def _whole_folder(
    export: Export, output: Path, request: Request, external_data: bool | None, *, as_json: bool, quiet: bool
) -> None:
    figures, samples = dict[str, dict[str, Any]](), None
    rows: list[tuple[object, ...]] = [("Model", "Before", "After", "Speed", "Error", "")]
    with console.working(f"Quantising {export.folder}", quiet=quiet) as say:
        quantizer = FolderQuantizer(export, request, say)
        with export.writing(external_data) as write:
            for file, outcome in quantizer.outcomes():
                source, times = (
                    export.models[file],
                    outcome.latencies() if outcome.latencies and (as_json or not quiet) else None,
                )
                sizes = summary.bytes_on_disk(export.folder / file, source), write(file, outcome.model)
                opsets = source.opsets.get("", 0), outcome.model.opsets.get("", 0)
                figures[file.as_posix()] = _figures(outcome, sizes, times, opsets)
                samples = outcome.samples or samples
                speed = f"{times[0] / times[1]:.1f}" if times else "-"
                rows.append((file, *map(console.in_bytes, sizes), speed, *(_error(outcome) or ("-", ""))))
    if as_json:
        console.result_json(
            {"output": str(output), "to": request.to, "end_to_end": quantizer.is_end_to_end, "models": figures}
        )
    elif not quiet:
        console.table(rows, "<>>>><")
        console.result()
        if samples is None:
            console.result("The error is unmeasured. Add --feed to bound it.")
        elif quantizer.is_end_to_end:
            console.result(
                f"A decoder's error is end to end, on what the original generates from {_samples(*samples)}."
            )
        else:
            console.result(f"Each model is measured alone, {'the last ' * (len(rows) > 2)}on {_samples(*samples)}.")
        summary.print_folder_written(export, output)


def _error(outcome: Outcome) -> tuple[str, str] | None:
    return next(
        ((f"{error:.2%}", f"in {place}: the {place.measure.description}") for place, error in outcome.readings), None
    )


def _samples(used: int, total: int) -> str:
    return f"{used:,}{f' of the {total:,}' * (used < total)} sample{'s' * (total != 1)}"


def _figures(
    outcome: Outcome, sizes: tuple[int, int], times: tuple[float, float] | None, opsets: tuple[int, int]
) -> dict[str, Any]:
    columns = zip(("before", "after"), sizes, times or (None, None), opsets, strict=True)
    worst = outcome.readings[0] if outcome.readings else None
    return {side: {"bytes": size, "latency": latency, "opset": opset} for side, size, latency, opset in columns} | {
        "error": worst and worst.error,
        "worst_output": worst and worst.place.output,
        "measure": worst and worst.place.measure.name,
        "same_best": outcome.same_best,
        "samples": outcome.samples and dict(zip(("used", "given"), outcome.samples, strict=True)),
        "forms": outcome.forms,
        "costliest": [{"name": name, "form": form, "error": alone} for name, form, alone in outcome.costliest],
        "left": [weights._asdict() for weights in outcome.left],
    }


def _print(
    outcome: Outcome, sizes: tuple[int, int], times: tuple[float, float] | None, opsets: tuple[int, int]
) -> None:
    rows: list[tuple[object, ...]] = [("Size", *map(console.in_bytes, sizes), f"{sizes[1] / sizes[0]:.2f} of it")]
    if times:
        speed = f"{times[0] / times[1]:.1f} times as fast, on one thread"
        rows.append(("Latency", *map(console.in_seconds, times), speed))
    if error := _error(outcome):
        rows.append(("Error", "0", *error))
    if outcome.same_best is not None:
        rows.append(("Same best class", "100%", f"{outcome.same_best:.1%}", ""))
    if opsets[0] != opsets[1]:
        rows.append(("Opset", *opsets, "raised for the narrower operators"))
    console.table([("", "before", "after", ""), *rows], "<>><")
    costliest = [(console.shortened(name), form, f"{error:.2%}") for name, form, error in outcome.costliest]
    left = [
        (console.shortened(name), console.in_bytes(size), "; ".join(filter(None, (reason, way_out))))
        for name, size, reason, way_out in outcome.left[:_MOST_ROWS]
    ]
    if rest := outcome.left[_MOST_ROWS:]:
        left.append((f"{len(rest):,} more", console.in_bytes(sum(weights.size for weights in rest)), "see --json"))
    _section(("Form", "Layers"), outcome.forms.most_common(), "<>")
    _section(("Costs most", "Form", "Error alone"), costliest, "<<>")
    _section(("Stays as it was", "Size", "Why"), left, "<><")


def _section(head: tuple[str, ...], rows: Sequence[Sequence[object]], align: str) -> None:
    if rows:
        console.result()
        console.table([head, *rows], align)


def _advise(outcome: Outcome, model: Path, output: Path, budget: float) -> None:
    if outcome.samples:
        console.result(f"Used {_samples(*outcome.samples)}.")
    else:
        words = shlex.join(
            ["onnxgraft", "compare", str(model), str(output), "--feed", "SAMPLES", "--max-error", str(budget)]
        )
        console.result(console.plain(f"The error is unmeasured. Add --feed to bound it, or measure it with: {words}"))
    if outcome.forms[HALF]:
        console.result("float16 is for GPUs. A CPU computes it in float, and no faster.")
