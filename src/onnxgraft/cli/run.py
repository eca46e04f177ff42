"""`onnxgraft run`."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from onnxgraft.cli import console, options
from onnxgraft.cli.progress import Tally
from onnxgraft.feeds import tables
from onnxgraft.feeds.ivectors import Ivectors
from onnxgraft.feeds.readers import SOUND, sample_of
from onnxgraft.jobs.running.batches import Batches, Item
from onnxgraft.jobs.running.results import Result, files_of, writing
from onnxgraft.jobs.running.runner import Runner, Settings
from onnxgraft.jobs.running.streaming import runner_for

_Results = Iterator[tuple[str, Result]]


def command(
    model: options.ModelPath,
    source: Annotated[
        str,
        typer.Argument(
            metavar="INPUT",
            help="Sound, a picture, text, an .npy or .npz file, a folder of such, or Kaldi's ark:FILE or scp:FILE.",
            show_default=False,
        ),
    ],
    output: Annotated[
        str,
        typer.Option(
            "--output", "-o", metavar="OUT", help="An .npy or .npz file, or ark:FILE; ark:- is the standard output."
        ),
    ],
    ivectors: options.Ivectors = None,
    sample_rate: Annotated[
        int | None,
        typer.Option(min=1000, max=1_000_000, metavar="HZ", help="The model's rate, if its metadata has none."),
    ] = None,
    batch: Annotated[
        int, typer.Option(min=1, metavar="N", help="Run N entries of a table at once, in a model made with --lengths.")
    ] = 1,
    channel: options.Channel = None,
    threads: options.Threads = None,
    providers: options.Providers = None,
    allow_pipes: options.AllowPipes = False,
    quiet: options.Quiet = False,
) -> None:
    """Run a model in ONNX Runtime on sound, pictures, text, arrays or Kaldi's tables.

    Example: onnxgraft run asr.onnx hello.wav -o scores.npy
    """
    table = tables.Specifier.parse(source)
    with writing(output, many=bool(table)) as write:
        loaded = options.open_model(model, quiet=quiet)
        _spare_inputs(
            output, source, [model, *loaded.weight_files, *(tables.files_behind(ivectors) if ivectors else ())]
        )
        with options.about(model), console.working(f"Loading {model}", quiet=quiet):
            runner = runner_for(loaded, Settings(sample_rate, channel, threads, options.words(providers)))
            if table:
                runner.intake.require_inputs(by_name=bool(SOUND.by_name(runner.intake)), has_ivectors=bool(ivectors))
            batches = Batches(runner) if batch > 1 and table else None
        vectors, tally = Ivectors(ivectors, allow_pipes), Tally(quiet=quiet)
        if table:
            entries = tally.through(tables.entries(table, allow_pipes))
            results = (
                _batched(batches, batch, entries, vectors, tally) if batches else _each(runner, entries, vectors, tally)
            )
            for key, result in results:
                with tally.trying(key):
                    write(key, result)
                    tally.done += 1
            written = tally.summary(source)
        else:
            key = tables.key_of(source)
            with console.working(f"Running {model}", quiet=quiet):
                written = write(key, runner.file(source, vectors.of(key), allow_pipes=allow_pipes))
    if not quiet:
        say = console.note if output.strip().endswith(":-") else console.result
        say(console.plain(f"Wrote {output}: {written}."))
    raise typer.Exit(1 if tally.failed else 0)


def _spare_inputs(output: str, source: str, others: list[Path]) -> None:
    """Results may replace the arrays or the archive that they are computed from, and no other input."""
    inputs = list(tables.files_behind(source))
    same_kind = _kind(source) == _kind(output) != "scp"
    for index, path in enumerate(files_of(output)):
        options.spare_samples(path, Path(source))
        options.spare_inputs(path, [*inputs[same_kind and index == 0 :], *others])


def _kind(place: str) -> str:
    table = tables.Specifier.parse(place)
    return Path(place).suffix.lower() if table is None else "ark" if "ark" in table.flags else "scp"


def _each(runner: Runner, entries: Iterator[tables.Entry], ivectors: Ivectors, tally: Tally) -> _Results:
    for entry in entries:
        with tally.trying(entry.key):
            with entry.open() as content:
                result = runner.result(sample_of(runner.intake, content), ivectors.of(entry.key))
            yield entry.key, result


def _batched(
    batches: Batches, size: int, entries: Iterator[tables.Entry], ivectors: Ivectors, tally: Tally
) -> _Results:
    def read() -> Iterator[Item]:
        for entry in entries:
            with tally.trying(entry.key), entry.open() as content:
                yield batches.item(entry.key, content, ivectors.of(entry.key))

    waiting = read()
    while items := list(itertools.islice(waiting, size)):
        with tally.trying(*(keys := [item.key for item in items])):
            yield from zip(keys, batches.results(items), strict=True)
