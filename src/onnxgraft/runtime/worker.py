"""An engine in a process of its own, so that a crash of the runtime does not end ours."""

import atexit
import contextlib
import os
import pickle
import subprocess
import sys
from typing import Any

from onnxgraft.runtime import engine

_MOST_IDLE = 2


class CrashError(Exception):
    """The worker's process has ended."""


class Worker:
    """Starting one takes a fifth of a second, so those that are given back wait for the next model."""

    def __init__(self) -> None:
        self._owner = os.getpid()
        self._process = subprocess.Popen(
            [sys.executable, "-P", engine.__file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
        )

    @classmethod
    def take(cls) -> "Worker":
        with contextlib.suppress(IndexError):
            while not (worker := _idle.pop()).is_ours:
                worker.end()
            return worker
        return cls()

    @property
    def is_ours(self) -> bool:
        """It is running, and was not inherited in a fork."""
        return self._owner == os.getpid() and self._process.poll() is None

    def give_back(self) -> None:
        with contextlib.suppress(CrashError):
            if self.is_ours and len(_idle) < _MOST_IDLE:
                self.call("unload")
                _idle.append(self)
            else:
                self.end()

    def call(self, method: str, *arguments: Any) -> Any:
        """One of `Engine`'s. What the runtime raises comes as a RuntimeError."""
        calls, answers, request = self._process.stdin, self._process.stdout, pickle.dumps((method, arguments), -1)
        assert calls
        assert answers
        try:
            calls.write(request)
            calls.flush()
            error, result = pickle.load(answers)
        except BaseException as cause:  # after Ctrl-C too, it would answer the wrong call
            self.end()
            if isinstance(cause, EOFError | OSError | ValueError | pickle.UnpicklingError):
                raise CrashError(f"it crashed, with status {self._process.returncode}") from None
            raise
        if error is not None:
            raise RuntimeError(error)
        return result

    def end(self) -> None:
        if self._owner == os.getpid():
            with contextlib.suppress(OSError), self._process:
                self._process.kill()


_idle: list[Worker] = []


@atexit.register
def _end_idle() -> None:
    while _idle:
        _idle.pop().end()
