"""`onnxgraft record`."""

import shlex
import signal
from pathlib import Path
from typing import Annotated

import typer

from onnxgraft.cli import console, options
from onnxgraft.feeds.recorded import recordings_in
from onnxgraft.jobs.record import run_recorded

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
    before = _takes(output)
    status = run_recorded(words, output)
    if _takes(output) == before:
        console.note(
            "warning: nothing new was recorded: the command ran no model in ONNX Runtime for Python, "
            "or started Python with -I, -E or -S"
        )
    elif not quiet:
        _report(output)
    if status < 0:
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    raise typer.Exit(status)


def _takes(folder: Path) -> set[Path]:
    return {take for recording in recordings_in(folder) for take in recording.takes()}


def _report(folder: Path) -> None:
    """On stderr, as stdout is the command's."""
    for recording in (recordings := recordings_in(folder)):
        takes, sizes = len(recording.takes()), [file.stat().st_size for file in recording.folder.glob("*/*.npz")]
        steps = f" with {len(sizes):,} steps" * (len(sizes) > takes)
        count = f"{takes:,} sample{'s' * (takes != 1)}{steps}"
        console.note(f"Recorded {count} ({console.in_bytes(sum(sizes))}) of {recording.model_name}.")
    words = ["onnxgraft", "quantize", str(recordings[0].path or "MODEL"), "-o", "small.onnx", "--feed", str(folder)]
    console.note(f"To use them: {shlex.join(words)}")
