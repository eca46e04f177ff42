"""`onnxgraft quantize`."""

import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

from onnxgraft.cli import console, options, summary
from onnxgraft.precision.forms import ON_INTEGERS, Form
from onnxgraft.precision.quantizing import Request, quantize_model
from onnxgraft.precision.report import Outcome


def command(
    model: options.ModelPath,
    output: options.Output,
    to: Annotated[str, typer.Option(metavar="TYPE", help="int8, int4 or float16.")] = "int8",
    feed: options.Feed = None,
    max_error: Annotated[
        float | None,
        typer.Option(metavar="X", help="The largest relative error of any output. By default 0.05, 0.2 or 0.01."),
    ] = None,
    keep: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME,...", help="Nodes, patterns of names or operators to leave as they are."),
    ] = None,
    reduce_range: Annotated[bool, typer.Option("--reduce-range", help="7-bit weights, for x86 without VNNI.")] = False,
    external_data: options.ExternalData = None,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Make a model smaller and faster with narrower numbers, within an error that is measured on your samples.

    Example: onnxgraft quantize model.onnx -o small.onnx --feed samples/
    """
    source = options.open_model(model, quiet=quiet)
    feeds, before = options.feeds_for(source, feed, output=output), summary.bytes_on_disk(model, source)
    request = Request(to.lower(), feeds, max_error, options.words(keep), reduce_range)
    with options.about(model), console.working(f"Quantising {model}", quiet=quiet) as say:
        outcome = quantize_model(source, request, say)
    sizes = before, options.write_model(outcome.model, output, external_data=external_data, quiet=quiet)
    opsets = source.opsets.get("", 0), outcome.model.opsets.get("", 0)
    if as_json:
        console.result_json({"output": str(output), "to": request.to} | _figures(outcome, sizes, opsets))
    elif not quiet:
        _print(outcome, sizes, opsets)
        console.result()
        _advise(outcome, model, output, reduce_range=reduce_range)
        console.result(f"Wrote {console.plain(output)}.")


def _figures(outcome: Outcome, sizes: tuple[int, int], opsets: tuple[int, int]) -> dict[str, Any]:
    columns = zip(("before", "after"), sizes, outcome.latencies or (None, None), opsets, strict=True)
    error, worst, same_best, *_ = outcome.measure or (None,) * 3
    return {side: {"bytes": size, "latency": latency, "opset": opset} for side, size, latency, opset in columns} | {
        "error": error,
        "worst_output": worst,
        "same_best": same_best,
        "forms": {form.value: count for form, count in outcome.forms.items()},
        "costliest": [{"name": name, "form": form.value, "error": alone} for name, form, alone in outcome.costliest],
    }


def _print(outcome: Outcome, sizes: tuple[int, int], opsets: tuple[int, int]) -> None:
    rows: list[tuple[object, ...]] = [("Size", *map(console.in_bytes, sizes), f"{sizes[1] / sizes[0]:.2f} of it")]
    if times := outcome.latencies:
        rows.append(
            ("Latency", *map(console.in_seconds, times), f"{times[0] / times[1]:.1f} times as fast, on one thread")
        )
    if measure := outcome.measure:
        rows.append(("Error", "0", f"{measure.error:.2%}", f"in the worst output, {measure.output}"))
        if measure.same_best is not None:
            rows.append(("Same best class", "100%", f"{measure.same_best:.1%}", ""))
    if opsets[0] != opsets[1]:
        rows.append(("Opset", *opsets, "raised for the narrower operators"))
    console.table([("", "before", "after", ""), *rows], "<>><")
    if outcome.forms:
        console.result()
        console.table(
            [("Form", "Layers"), *((form.value, outcome.forms[form]) for form in Form if outcome.forms[form])], "<>"
        )
    if outcome.costliest:
        console.result()
        costliest = [(console.shortened(name), form.value, f"{error:.2%}") for name, form, error in outcome.costliest]
        console.table([("Costs most", "Form", "Error alone"), *costliest], "<<>")


def _advise(outcome: Outcome, model: Path, output: Path, *, reduce_range: bool) -> None:
    if outcome.measure is None:
        words = shlex.join(["onnxgraft", "compare", str(model), str(output), "--feed", "SAMPLES"])
        console.result(console.plain(f"The error is unmeasured. Add --feed to bound it, or measure it with: {words}"))
    if not reduce_range and any(outcome.forms[form] for form in ON_INTEGERS):
        console.result("On x86 processors without VNNI, 8-bit products can saturate: for those, add --reduce-range.")
    if outcome.forms[Form.HALF]:
        console.result("float16 is for GPUs. A CPU computes it in float, and no faster.")
