"""The command line: one module per command. Only this layer prints or exits."""

import gc
import importlib
import os
import signal
import sys
import warnings
from typing import Annotated

import typer

import onnxgraft
from onnxgraft.cli import console
from onnxgraft.cli.commands import COMMANDS
from onnxgraft.errors import GraftError, GraftWarning

_OBJECTS_BETWEEN_COLLECTIONS = 5_000_000
_SPINNING = "OPENBLAS_THREAD_TIMEOUT"
_STOPPING = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP", "SIGBREAK")]


def _print_version(asked: bool) -> None:
    if asked:
        console.result(f"onnxgraft {onnxgraft.__version__}")
        raise typer.Exit


def _root(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Optimise, quantise, adapt, merge, cut and compress ONNX models; build audio front ends; convert Kaldi models.

    Example: onnxgraft quantize model.onnx -o small.onnx --feed samples/
    """


def build_app(names: tuple[str, ...] = COMMANDS) -> typer.Typer:
    app = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    app.callback()(_root)
    for name in names:
        module = importlib.import_module(f"onnxgraft.cli.{name}")
        # Typer would cut it short in the list of commands.
        summary = (module.command.__doc__ or "").partition("\n")[0]
        app.command(name, short_help=summary, **getattr(module, "SETTINGS", {}))(module.command)
    return app


def main(arguments: list[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    # Only the command that is asked for is imported.
    app = build_app(tuple(name for name in COMMANDS if name in arguments[:1]) or COMMANDS)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", GraftWarning)
            warnings.showwarning = lambda message, *_, **__: console.note(f"warning: {message}")
            app(arguments, prog_name="onnxgraft")
    except GraftError as error:
        _fail(str(error))
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except MemoryError:
        _fail("there is not enough memory for this")


def run() -> None:
    """The whole process. Graphs are full of cycles, and searching them for garbage is time lost."""
    for number in _STOPPING:
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, _stop)
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    _load_numpy()
    try:
        main()
    finally:
        for number in _STOPPING:
            signal.signal(number, signal.SIG_IGN)
        gc.freeze()


def _load_numpy() -> None:
    """Its idle threads would spin, which doubles the time of rounding weights on a busy machine."""
    if _SPINNING not in os.environ:
        os.environ[_SPINNING] = "4"
        importlib.import_module("numpy")
        del os.environ[_SPINNING]  # a program that we record is not ours to tune


def _stop(number: int, _: object) -> None:
    """By an exception, so that temporary files are removed as on Ctrl-C. A second signal must not cut that short."""
    if not isinstance(sys.exception(), SystemExit):
        sys.exit(128 + number)


def _fail(message: str) -> None:
    console.note(f"error: {message}")
    raise SystemExit(1)
