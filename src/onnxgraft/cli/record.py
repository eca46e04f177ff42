"""`onnxgraft record`."""

import shlex
import signal
from pathlib import Path
from typing import Annotated

import typer

from onnxgraft.cli import console, options
from onnxgraft.errors import GraftError
from onnxgraft.feeds.recorded import recordings_in, takes_in
from onnxgraft.jobs.record import run_recorded
from onnxgraft.runtime.recording.recorder import DESCRIPTION

SETTINGS = {"context_settings": {"allow_interspersed_args": False}}


def command(
    words: Annotated[
        list[str], typer.Argument(metavar="-- COMMAND...", help="A command that runs Python.", show_default=False)
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="The folder for the samples.", show_default=False)
    ],
    quiet: options.Quiet = False,
) -> None:
    """Run a Python program, and save a sample of the inputs that it gives to ONNX Runtime, for --feed.

    Example: onnxgraft record -o samples/ -- python app.py
    """
    before = _starts(output)
    status = run_recorded(words, output)
    try:
        if _starts(output) <= before or not recordings_in(output):
            console.note("warning: nothing was recorded; only ONNX Runtime for Python is, and not under -I, -E or -S")
        elif not quiet:
            _report(output)
    except (GraftError, OSError) as error:  # the status is the command's, whatever has become of the folder
        console.note(f"warning: {error}")
    if status < 0:
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    raise typer.Exit(status)


def _starts(folder: Path) -> set[tuple[int, int]]:
    """Each process that runs a model writes its description anew."""
    return {(found.st_ino, found.st_mtime_ns) for found in map(Path.stat, folder.glob(f"*/{DESCRIPTION}"))}


def _report(folder: Path) -> None:
    """On stderr, as stdout is the command's."""
    for recording in (recordings := recordings_in(folder)):
        takes, sizes = (
            len(takes_in(recording.folder)),
            [file.stat().st_size for file in recording.folder.glob("*/*.npz")],
        )
        steps = f" with {len(sizes):,} steps" * (len(sizes) > takes)
        count = f"{takes:,} sample{'s' * (takes != 1)}{steps}"
        console.note(f"Recorded {count} ({console.in_bytes(sum(sizes))}) of {recording.model_name}.")
    words = ["onnxgraft", "quantize", str(recordings[0].path or "MODEL"), "-o", "small.onnx", "--feed", str(folder)]
    console.note(f"To use them: {shlex.join(words)}")
