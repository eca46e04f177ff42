"""`onnxgraft run`."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from onnxgraft.cli import console, options
from onnxgraft.errors import GraftError
from onnxgraft.running import tables
from onnxgraft.running.arrays import Ivectors
from onnxgraft.running.results import Write, files_of, writing
from onnxgraft.running.runner import Runner, Settings
from onnxgraft.running.streaming import runner_for

_PROGRESS_SECONDS = 2


def command(
    model: options.ModelPath,
    source: Annotated[
        str,
        typer.Argument(
            metavar="INPUT",
            help="A sound file, an .npy file, an .npz file of arrays by input name, or Kaldi's ark:FILE or scp:FILE.",
            show_default=False,
        ),
    ],
    output: Annotated[
        str,
        typer.Option(
            "--output", "-o", metavar="OUT", help="An .npy or .npz file, or ark:FILE; ark:- is the standard output."
        ),
    ],
    ivectors: Annotated[
        str | None, typer.Option(metavar="TABLE", help="An i-vector for each key, as ark: or scp:, or one as .npy.")
    ] = None,
    sample_rate: Annotated[
        int | None,
        typer.Option(min=1000, max=1_000_000, metavar="HZ", help="The model's rate, if its metadata has none."),
    ] = None,
    channel: options.Channel = None,
    threads: options.Threads = None,
    providers: options.Providers = None,
    allow_pipes: Annotated[
        bool, typer.Option("--allow-pipes", help="Run the commands that a table names, as in `flac -dc a.flac |`.")
    ] = False,
    quiet: options.Quiet = False,
) -> None:
    """Run a model in ONNX Runtime on sound, arrays or Kaldi's tables.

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
            runner.require_inputs(by_name=_kind(source) == ".npz", has_ivectors=bool(ivectors))
        vectors, failed = Ivectors(ivectors, allow_pipes), 0
        if table:
            done, failed = _run_table(runner, tables.entries(table, allow_pipes), vectors, write, quiet=quiet)
            if not done:
                raise GraftError(f"{source}: {'no entry could be run' if failed else 'the table is empty'}")
            written = (
                f"{done:,} of {done + failed:,} entries" if failed else f"{done:,} entr{'ies' if done > 1 else 'y'}"
            )
        else:
            key = "_".join(Path(source).stem.split()) or "-"
            with console.working(f"Running {model}", quiet=quiet):
                written = write(key, runner.file(source, vectors.of(key), allow_pipes=allow_pipes))
    if not quiet:
        say = console.note if output.strip().endswith(":-") else console.result
        say(console.plain(f"Wrote {output}: {written}."))
    raise typer.Exit(1 if failed else 0)


def _spare_inputs(output: str, source: str, others: list[Path]) -> None:
    """Results may replace the arrays or the archive that they are computed from, and no other input."""
    inputs = list(tables.files_behind(source))
    same_kind = _kind(source) == _kind(output) != "scp"
    for index, path in enumerate(files_of(output)):
        options.spare_inputs(path, [*inputs[same_kind and index == 0 :], *others])


def _kind(place: str) -> str:
    table = tables.Specifier.parse(place)
    return Path(place).suffix.lower() if table is None else "ark" if "ark" in table.flags else "scp"


def _run_table(
    runner: Runner, entries: Iterator[tables.Entry], ivectors: Ivectors, write: Write, *, quiet: bool
) -> tuple[int, int]:
    """Returns how many entries were written, and how many were not."""
    done, failed, reported = 0, 0, time.monotonic()
    try:
        for entry in entries:
            try:
                with entry.open() as content:
                    result = runner.entry(content, ivectors.of(entry.key))
                write(entry.key, result)
                done += 1
            except GraftError as error:
                console.note(console.plain(f"error: {entry.key[:200]}: {error}"))
                failed += 1
            if not quiet and time.monotonic() > reported + _PROGRESS_SECONDS:
                console.note(console.plain(f"{done + failed:,} done, up to {entry.key[:200]} ..."))
                reported = time.monotonic()
    except GraftError as error:
        # The rest of a damaged archive cannot be found, but the results so far are worth keeping.
        if not done:
            raise
        console.note(console.plain(f"error: {error}"))
        failed += 1
    return done, failed
