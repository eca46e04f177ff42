"""`record`."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

from onnxgraft.errors import GraftError, GraftWarning
from onnxgraft.errors.arguments import check_arguments
from onnxgraft.runtime.recording import recorder
from onnxgraft.runtime.session import optional_module

_PASSED_ON = [number for number in signal.Signals if number.name[3:] in ("INT", "TERM", "HUP", "USR1", "USR2")]
_SECONDS_TO_DIE = 0.5


def record(folder: str | os.PathLike[str]) -> contextlib.AbstractContextManager[None]:
    """In a `with` block, saves a sample of the inputs that this process gives to ONNX Runtime, for `feed=`.

    Args:
        folder: Where they go. Each model gets a folder of its own in it.
    """
    check_arguments(record, locals())
    return _recording(Path(folder))


@contextlib.contextmanager
def _recording(folder: Path) -> Iterator[None]:
    stop = recorder.watch(optional_module("onnxruntime"), _ready(folder))
    try:
        yield
    finally:
        has_saved = stop()
    if not has_saved:
        message = "nothing was recorded: this process ran no model in the block; `onnxgraft record` sees others too"
        warnings.warn(message, GraftWarning, stacklevel=3)


def _ready(folder: Path) -> Path:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        reason = "it is no folder" if isinstance(error, FileExistsError) else error.strerror
        raise GraftError(f"cannot record into {folder}: {reason}") from None
    return folder.absolute()


def run_recorded(command: Sequence[str], folder: Path) -> int:
    """Returns the exit status, or the negative of the signal that ended the command."""
    path = [str(Path(recorder.__file__).with_name("startup")), *filter(None, [os.environ.get("PYTHONPATH")])]
    is_new = not folder.exists()
    settings = {"PYTHONPATH": os.pathsep.join(path), "ONNXGRAFT_RECORD": str(_ready(folder))}
    try:
        with subprocess.Popen(command, env=os.environ | settings, close_fds=False) as process, _passing_on(process):
            return process.wait()
    except OSError as error:
        raise GraftError(f"cannot run {command[0]}: {error.strerror}") from None
    finally:
        if is_new:
            with contextlib.suppress(OSError):  # it goes only if it is empty
                folder.rmdir()


@contextlib.contextmanager
def _passing_on(process: subprocess.Popen[bytes]) -> Iterator[None]:
    """Signals are the command's to answer. One that went to the whole group, as Ctrl-C does, it has already."""
    with contextlib.ExitStack() as stack:

        def new_witness() -> subprocess.Popen[bytes]:
            """It dies of such a signal, and otherwise ends with us."""
            command = [sys.executable, "-I", "-S", "-c", "input()"]
            return stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL))

        witness = new_witness()

        def pass_on(number: int, _: object) -> None:
            nonlocal witness
            try:
                witness.wait(_SECONDS_TO_DIE)
                witness = new_witness()
            except subprocess.TimeoutExpired:
                process.send_signal(number)

        for number in (number for number in _PASSED_ON if signal.getsignal(number) != signal.SIG_IGN):
            stack.callback(signal.signal, number, signal.signal(number, pass_on))
        yield
