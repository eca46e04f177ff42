"""`onnxgraft profile`."""

import dataclasses
import importlib.util
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated

import typer

from onnxgraft.cli import console, options
from onnxgraft.jobs.profile import profile
from onnxgraft.measuring.profiling import Profile, Share

_MOST_ROWS = 10


def command(
    model: options.ModelPath,
    other: Annotated[
        Path | None, typer.Argument(metavar="[OTHER]", help="A second model, to show beside it.", show_default=False)
    ] = None,
    feed: options.Feed = None,
    dim: Annotated[list[str] | None, typer.Option(metavar="NAME=SIZE", help="The size of a named dimension.")] = None,
    threads: options.Threads = None,
    providers: options.Providers = None,
    as_json: options.Json = False,
) -> None:
    """Show where a model spends its time, by operator, by layer and by node.

    Example: onnxgraft profile model.onnx small.onnx --feed samples/ --threads 1
    """
    paths, profiles = [path for path in (model, other) if path], []
    for path in paths:
        loaded = options.open_model(path)
        feeds, sizes = options.feeds(feed), options.sizes(dim, loaded)
        with options.about(path), console.working(f"Profiling {path}"):
            profiles.append(
                profile(loaded, feed=feeds, dims=sizes, threads=threads, providers=options.words(providers))
            )
    if as_json:
        fields = [{"model": str(path)} | dataclasses.asdict(found) for path, found in zip(paths, profiles, strict=True)]
        console.result_json(fields if other else fields[0])
        return
    _print_totals(paths, profiles)
    _print_shares("Operator", [found.operators for found in profiles])
    if any(len(found.layers) > 1 for found in profiles):
        _print_shares("Layer", [found.layers for found in profiles])
    for path, found in zip(paths, profiles, strict=True):
        _print_shares(f"Node of {path.name}" if other else "Node", [found.nodes])
    if not importlib.util.find_spec("onnxruntime"):
        console.note("For times, install onnxruntime, or onnxgraft's extra [run].")


def _print_totals(paths: Sequence[Path], profiles: Sequence[Profile]) -> None:
    figures: dict[str, Callable[[Profile], str]] = {
        "Latency": lambda found: console.in_seconds(found.latency),
        "Multiply-adds": lambda found: _in_millions(found.multiply_adds),
        "Weights": lambda found: console.in_bytes(found.weight_bytes),
        "Peak activations": lambda found: console.in_bytes(found.peak_bytes),
    }
    rows = [(title, *map(figure, profiles)) for title, figure in figures.items()]
    console.table([("", *paths), *rows], "<" + ">" * len(paths))
    shapes = ", ".join(f"{name} {list(shape)}" for name, shape in profiles[0].input_shapes.items())
    console.result(f"Inputs: {console.plain(shapes or 'none')}")


def _print_shares(title: str, columns: Sequence[Sequence[Share]]) -> None:
    """One model's shares, or two side by side."""
    tables = [{share.name: share for share in shares} for shares in columns]
    totals = [sum(map(_weight, shares)) or 1 for shares in columns]
    names = list(dict.fromkeys(share.name for shares in columns for share in shares[:_MOST_ROWS]))
    head = ("Count", "Time", "Share", "", *(("Multiply-adds", "Weights") if len(columns) == 1 else ()))
    rows = [
        (
            console.shortened(name),
            *(cell for side in zip(tables, totals, strict=True) for cell in _cells(name, *side)[: len(head)]),
        )
        for name in names
    ]
    console.result()
    console.table([(title, *head * len(columns)), *rows], "<" + ">>><>>"[: len(head)] * len(columns))


def _weight(share: Share) -> float:
    return share.multiply_adds if share.seconds is None else share.seconds


def _cells(name: str, shares: dict[str, Share], total: float) -> tuple[object, ...]:
    if (share := shares.get(name)) is None:
        return ("",) * 6
    part, counts = _weight(share) / total, (_in_millions(share.multiply_adds), console.in_bytes(share.weight_bytes))
    return share.count, console.in_seconds(share.seconds), f"{part:.0%}", console.bar(part), *counts


def _in_millions(count: int) -> str:
    return f"{count / 1e6:,.1f} M" if count >= 1e5 else f"{count:,}"
