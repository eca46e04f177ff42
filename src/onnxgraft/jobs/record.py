"""`record`."""

import contextlib
import os
import signal
import subprocess
import tempfile
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

from onnxgraft.errors import GraftError
from onnxgraft.errors.arguments import check_arguments
from onnxgraft.runtime.recording import recorder
from onnxgraft.runtime.session import optional_module

_PASSED_ON = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")]
_GRACE_SECONDS = 2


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
        stop()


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
        if is_new and not any(folder.iterdir()):
            folder.rmdir()


@contextlib.contextmanager
def _passing_on(process: subprocess.Popen[bytes]) -> Iterator[None]:
    """Signals are the command's to answer. A terminal sends Ctrl-C to it too, and it must not get that twice."""

    def pass_on(number: int, _: object) -> None:
        if number != signal.SIGINT:
            process.send_signal(number)
        elif not any(map(os.isatty, range(3))):
            timer = threading.Timer(_GRACE_SECONDS, process.send_signal, [number])
            timer.daemon = True
            timer.start()

    with contextlib.ExitStack() as stack:
        for number in (signal.SIGINT, *_PASSED_ON):
            stack.callback(signal.signal, number, signal.signal(number, pass_on))
        yield
