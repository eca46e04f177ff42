"""`onnxgraft compare`."""

import dataclasses
import itertools
import math
import shlex
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Annotated

import typer

from onnxgraft.cli import console, options
from onnxgraft.ir import Node, Value
from onnxgraft.jobs.compare import compare
from onnxgraft.measuring.comparison import Comparison
from onnxgraft.measuring.differences import Difference
from onnxgraft.model import Model

_MOST_BARS, _MOST_NODES = 20, 5
# Bars span the relative errors from this power of ten up to 1.
_FAINTEST = -8


def command(
    a: Annotated[Path, typer.Argument(metavar="A", help="The model to trust.", show_default=False)],
    b: Annotated[Path, typer.Argument(metavar="B", help="The model to judge.", show_default=False)],
    feed: options.Feed = None,
    values: Annotated[
        bool, typer.Option("--values", help="Compare inner values too, and name where the difference begins.")
    ] = False,
    atol: options.Atol = None,
    rtol: options.Rtol = None,
    max_error: Annotated[
        float | None,
        options.max_error_option("Pass outputs whose error, by their measure, is at most this: 0.02 or 2%."),
    ] = None,
    measure: options.Measures = None,
    threads: options.Threads = None,
    providers: options.Providers = None,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Run two models in ONNX Runtime and compare their outputs. Exits with 1 if they differ.

    Example: onnxgraft compare model.onnx small.onnx --feed samples/ --values
    """
    first, second = options.open_model(a, quiet=quiet), options.open_model(b, quiet=quiet)
    feeds, chosen = options.feeds(feed), options.words(providers)
    with options.about(f"{a} and {b}"), console.working("Running both models", quiet=quiet):
        found = compare(
            first,
            second,
            feed=feeds,
            atol=atol,
            rtol=rtol,
            max_error=max_error,
            measure=options.measures(measure),
            values=values,
            threads=threads,
            providers=chosen,
        )
    if as_json:
        fields = dataclasses.asdict(found)
        console.result_json(
            {"ok": found.ok} | (fields if values else {key: fields[key] for key in ("runs", "outputs")})
        )
    elif not quiet:
        _print_outputs(found.outputs)
        inputs = ", ".join(map(console.plain, feed)) if feed else f"{found.runs} set(s) of generated inputs"
        console.result(f"The models {'agree' if found else 'differ'} on {inputs}.")
        if values:
            _print_values(found, first, a)
        elif not found:
            console.note("To find where the difference begins, add --values.")
    raise typer.Exit(0 if found else 1)


def _figure(number: float | None, form: str) -> str:
    return "-" if number is None else format(number, form)


def _print_outputs(outputs: Sequence[Difference]) -> None:
    rows = [
        (
            output.name,
            _figure(output.max_difference, ".3g"),
            _figure(output.relative_error, ".2g"),
            _figure(output.cosine, ".6f"),
            _figure(output.same_best, ".1%"),
            _figure(output.error, ".2%"),
            output.measure or "-",
            "ok" if output.ok else "DIFFERS",
            output.detail,
        )
        for output in outputs
    ]
    head = "Output", "Largest difference", "Relative L2", "Cosine", "Same best", "Error", "as", "", ""
    console.table([head, *rows], "<>>>>><<<")


def _print_values(found: Comparison, model: Model, path: Path) -> None:
    differing = sum(not value.ok for value in found.values)
    console.result(f"\nOf {len(found.values):,} values with the same name, {differing:,} differ.")
    if found.first:
        _print_growth(found.values, found.first)
        _print_first(found.first, model.graph.value(found.first.name).node, {v.name for v in found.values}, path)
    elif differing and found:
        console.result("None of them changes an output: their names mean something else in the second model.")
    for note in found.notes:
        console.result(console.plain(note))


def _print_growth(values: Sequence[Difference], first: Difference) -> None:
    """The worst of each stretch of the model. The first to differ has a row of its own."""
    place, step = values.index(first), -(-len(values) // _MOST_BARS)
    starts = sorted({*range(0, len(values), step), place, place + 1, len(values)})
    stretches = (values[start:end] for start, end in itertools.pairwise(starts))
    rows = []
    for worst in (max(stretch, key=lambda value: value.relative_error or 0) for stretch in stretches):
        error = worst.relative_error
        bar = console.bar(1 - math.log10(min(error, 1)) / _FAINTEST if error else 0)
        rows.append((console.shortened(worst.name), _figure(error, ".1e"), bar, "<- first" if worst is first else ""))
    console.table([("Value", "Relative error", "", ""), *rows], "<><<")


def _print_first(first: Difference, node: Node, compared: Collection[str], path: Path) -> None:
    place = f"inside a subgraph of {node}" if node.subgraphs else f"at {node}"
    console.result(console.plain(f"The difference begins {place}, in {first.name!r}: {first.detail}.").join(["\n", ""]))
    rows = [
        (value.name, value.known if value.const else "", _standing(value, compared))
        for value in node.reads
        if value.name
    ]
    console.table([("reads", *row) for row in rows], "<<<<", indent="  ")
    nodes, inputs = _piece(node, compared)
    if len(nodes) > 1:
        others = ", ".join(map(str, nodes[1:_MOST_NODES])) + (", ..." if len(nodes) > _MOST_NODES else "")
        console.result(
            console.plain(f"The second model has no namesakes for the results of {others}; it may be there.")
        )
    names = [word for value in inputs for word in ("--inputs", value.name)]
    words = ["onnxgraft", "extract", str(path), *names, "--outputs", first.name, "-o", "part.onnx"]
    console.result(f"To cut it out:\n  {console.plain(shlex.join(words))}")


def _standing(value: Value, compared: Collection[str]) -> str:
    return "weights" if value.const else "agrees" if value.name in compared or not value.producer else "not compared"


def _piece(last: Node, compared: Collection[str]) -> tuple[list[Node], list[Value]]:
    """The nodes back to the values that were compared, and those values."""
    nodes, inputs = [last], dict[Value, None]()
    for node in nodes:
        for value in node.reads:
            if value.const or value.default is not None or value.omitted:
                continue
            if value.name in compared or value.producer is None:
                inputs[value] = None
            elif value.producer not in nodes:
                nodes.append(value.producer)
    return nodes, list(inputs)
