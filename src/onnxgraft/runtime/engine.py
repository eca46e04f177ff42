"""The calls into ONNX Runtime. Run as a program, it makes them for the process that started it.

It imports nothing of ours, so that it starts quickly.
"""

import importlib
import os
import pickle
import queue
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from typing import Any

_SILENT = 4


class Engine:
    """Holds one loaded model at a time. The runtime's exceptions, which share no base, pass through."""

    def __init__(self, *, rests: bool = False) -> None:
        """One that `rests` leaves the cores to others, where its idle threads would spin."""
        self._rests = rests
        self._runtime, self._session = importlib.import_module("onnxruntime"), None

    def load(self, path: str, providers: Sequence[str], threads: int, optimized: bool, profile: bool) -> None:
        options = self._runtime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = _SILENT, threads
        options.enable_profiling, options.profile_file_prefix = profile, path
        options.add_session_config_entry("session.intra_op.allow_spinning", str(int(not self._rests)))
        if not optimized:
            options.graph_optimization_level = self._runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
        self._session = self._runtime.InferenceSession(path, options, providers=providers)

    def unload(self) -> None:
        self._session = None

    def run(self, outputs: Sequence[str], feed: Mapping[str, Any], options: Any = None) -> list[Any]:
        assert self._session
        return list(self._session.run(outputs, feed, options))

    def seconds(self, outputs: Sequence[str], feed: Mapping[str, Any]) -> float:
        start = time.perf_counter()
        self.run(outputs, feed)
        return time.perf_counter() - start

    def end_profile(self) -> str:
        assert self._session
        return str(self._session.end_profiling())


def _listen(calls: queue.SimpleQueue[tuple[str, tuple[Any, ...]]]) -> None:
    """In a thread of its own, so that we end with our parent even in a model that never does."""
    try:
        while True:
            calls.put(pickle.load(sys.stdin.buffer))
    finally:
        os._exit(0)


def _serve() -> None:
    """Answers each call with what went wrong, or None, and with its result."""
    answers, calls = os.fdopen(os.dup(1), "wb"), queue.SimpleQueue[tuple[str, tuple[Any, ...]]]()
    os.dup2(2, 1)  # the runtime prints
    engine = Engine(rests=True)
    threading.Thread(target=_listen, args=(calls,), daemon=True).start()

    def answer(method: str, arguments: tuple[Any, ...]) -> tuple[str | None, Any]:
        try:
            return None, getattr(engine, method)(*arguments)
        except Exception as error:
            return "bad_alloc" if isinstance(error, MemoryError) else str(error), None

    while True:
        pickle.dump(answer(*calls.get()), answers, pickle.HIGHEST_PROTOCOL)
        answers.flush()


if __name__ == "__main__":
    _serve()
