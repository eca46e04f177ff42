"""`onnxgraft run`."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from onnxgraft.cli import console, options
from onnxgraft.errors import GraftError
from onnxgraft.ir import Array
from onnxgraft.kaldi.state import METADATA_KEY
from onnxgraft.running import tables
from onnxgraft.running.arrays import Ivectors, read_npy
from onnxgraft.running.results import Result, Write, writing
from onnxgraft.running.runner import Runner
from onnxgraft.running.streaming import StreamRunner
from onnxgraft.runtime.feeds import read_npz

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
        with options.about(model), console.working(f"Loading {model}", quiet=quiet):
            runner = (StreamRunner if METADATA_KEY in loaded.metadata else Runner)(loaded, sample_rate)
            runner.require_inputs(by_name=not table and _suffix(source) == ".npz", has_ivectors=bool(ivectors))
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
                written = write(key, _run_file(runner, source, vectors.of(key), allow_pipes))
    if not quiet:
        say = console.note if output.strip().endswith(":-") else console.result
        say(console.plain(f"Wrote {output}: {written}."))
    raise typer.Exit(1 if failed else 0)


def _suffix(source: str) -> str:
    return Path(source).suffix.lower()


def _run_file(runner: Runner, source: str, ivector: Array | None, allow_pipes: bool) -> Result:
    if _suffix(source) == ".npz":
        arrays = read_npz(Path(source))
        with options.about(source):
            return runner.batch(arrays, ivector)
    if _suffix(source) == ".npy":
        array = read_npy(source)
        with options.about(source):
            return runner.array(array, ivector)
    with tables.content_of(source, allow_pipes) as content:
        return runner.utterance(content, ivector)


def _run_table(
    runner: Runner, entries: Iterator[tables.Entry], ivectors: Ivectors, write: Write, *, quiet: bool
) -> tuple[int, int]:
    """Returns how many entries were written, and how many were not."""
    done, failed, reported = 0, 0, time.monotonic()
    try:
        for entry in entries:
            try:
                with entry.open() as content:
                    result = runner.utterance(content, ivectors.of(entry.key))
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
