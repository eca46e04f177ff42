"""`onnxgraft compare`."""

import dataclasses
import math
from pathlib import Path
from typing import Annotated, Any

import typer

from onnxgraft.cli import console, options
from onnxgraft.jobs.compare import compare
from onnxgraft.runtime.comparison import Difference


def command(
    a: Annotated[Path, typer.Argument(metavar="A", help="The model to trust.", show_default=False)],
    b: Annotated[Path, typer.Argument(metavar="B", help="The model to judge.", show_default=False)],
    feed: options.Feed = None,
    atol: Annotated[
        float | None, typer.Option(min=0, metavar="X", help="Absolute tolerance; 1e-4 for float32 by default.")
    ] = None,
    rtol: Annotated[
        float | None, typer.Option(min=0, metavar="X", help="Relative tolerance; 1e-3 for float32 by default.")
    ] = None,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Run two models in ONNX Runtime and compare their outputs. Exits with 1 if they differ.

    Example: onnxgraft compare model.onnx small.onnx --feed inputs.npz
    """
    first, second = options.open_model(a, quiet=quiet), options.open_model(b, quiet=quiet)
    arrays = options.read_feed(feed)
    with options.about(f"{a} and {b}"), console.working("Running both models", quiet=quiet):
        comparison = compare(first, second, feed=arrays, atol=atol, rtol=rtol)
    if as_json:
        outputs = list(map(_as_json, comparison.outputs))
        console.result_json({"ok": comparison.ok, "runs": comparison.runs, "outputs": outputs})
    elif not quiet:
        rows = [
            (
                d.name,
                "-" if d.max_difference is None else f"{d.max_difference:.3g}",
                "ok" if d.ok else "DIFFERS",
                d.detail,
            )
            for d in comparison.outputs
        ]
        console.table([("Output", "Largest difference", "", ""), *rows], "<><<")
        inputs = console.plain(feed) if feed else f"{comparison.runs} set(s) of generated inputs"
        console.result(f"The models {'agree' if comparison else 'differ'} on {inputs}.")
    raise typer.Exit(0 if comparison else 1)


def _as_json(difference: Difference) -> dict[str, Any]:
    fields = dataclasses.asdict(difference)
    if difference.max_difference == math.inf:  # which JSON cannot write
        fields["max_difference"] = None
    return fields
