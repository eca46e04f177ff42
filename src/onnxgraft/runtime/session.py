"""Running models in ONNX Runtime, which is optional."""

import importlib
import importlib.util
import json
import re
import weakref
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import ModuleType
from typing import Any

from onnxgraft.errors import GraftError
from onnxgraft.errors.arguments import listed
from onnxgraft.io import temporary
from onnxgraft.ir.calls import check_inlined_size
from onnxgraft.model import Model
from onnxgraft.runtime.engine import Engine
from onnxgraft.runtime.worker import Worker

_CPU = ["CPUExecutionProvider"]


class RefusalError(GraftError):
    """The runtime cannot load or run a model, or crashes on it."""


class OutOfMemoryError(RefusalError):
    """A run needs more than there is."""


def has_runtime() -> bool:
    return importlib.util.find_spec("onnxruntime") is not None


def optional_module(name: str, package: str = "") -> ModuleType:
    """Imports a module of the `run` extra, whose `package` may have another name."""
    try:
        return importlib.import_module(name)
    except ImportError:
        name = package or name
        raise GraftError(
            f"this needs {name}: install it with `pip install {name}`, or onnxgraft's extra [run]"
        ) from None


def _reason(error: Exception) -> str:
    return " ".join(str(error).split())[:400]


def _providers(asked: Sequence[str], available: list[str]) -> list[str]:
    """The runtime's own names. Users may write "cuda" for "CUDAExecutionProvider"."""
    names = {alias.lower(): name for name in available for alias in (name, name.removesuffix("ExecutionProvider"))}
    asked = listed(asked)
    for name in asked:
        if str(name).lower() not in names:
            raise GraftError(f"this ONNX Runtime has no provider {name!r}; it has {', '.join(available)}")
    return [names[name.lower()] for name in asked]


class Session:
    """A model loaded in ONNX Runtime, and by default run on all cores of the CPU. `label` names it in messages.

    An `isolated` one runs in another process, which is for models on which the runtime may crash. Its threads
    do not spin while they wait, and neither do those of one that `rests`.
    """

    def __init__(
        self,
        model: Model,
        label: str = "the model",
        *,
        optimized: bool = False,
        threads: int | None = None,
        providers: Sequence[str] | None = None,
        profile: bool = False,
        isolated: bool = False,
        rests: bool = False,
    ) -> None:
        runtime = optional_module("onnxruntime")
        chosen = _providers(providers or _CPU, runtime.get_available_providers())
        if threads is not None and (type(threads) is not int or threads < 1):
            raise GraftError(f"`threads` is a number from 1 up, not {threads!r}")
        check_inlined_size(model.graph, model.functions)
        self._label = label
        self.outputs = [value.name for value in model.graph.outputs]
        with temporary.keeping(f"a copy of {label}"):
            remove_folder = weakref.finalize(self, temporary.remove, folder := temporary.new_folder())
            try:
                model.save(path := folder / "model.onnx", external_data=False)
            except GraftError:
                remove_folder()
                raise
        self._engine = Worker.take() if isolated else Engine(rests=rests)
        if isinstance(self._engine, Worker):
            weakref.finalize(self, self._engine.give_back)
        try:
            self._call("load", str(path), chosen, threads or 0, optimized, profile)
        except Exception as error:  # its exceptions share no base
            remove_folder()
            raise RefusalError(f"ONNX Runtime cannot load {label}: {_reason(error).replace(str(path), 'it')}") from None
        # So that even a kill leaves no copy. The profiler writes there, and other providers may read it again.
        if chosen == _CPU and not profile:
            temporary.remove(folder)

    def _call(self, method: str, *arguments: Any) -> Any:
        engine = self._engine
        return engine.call(method, *arguments) if isinstance(engine, Worker) else getattr(engine, method)(*arguments)

    def _running(self, method: str, feed: Mapping[str, Any], *options: Any) -> Any:
        try:
            return self._call(method, self.outputs, dict(feed), *options)
        except Exception as error:
            if isinstance(error, MemoryError) or re.search("bad_alloc|Failed to allocate memory", str(error)):
                raise OutOfMemoryError(f"there is not enough memory to run {self._label} on this input") from None
            raise RefusalError(f"ONNX Runtime cannot run {self._label}: {_reason(error)}") from None

    def run(self, feed: Mapping[str, Any], options: Any = None) -> dict[str, Any]:
        return dict(zip(self.outputs, self._running("run", feed, options), strict=True))

    def run_interruptibly(self, feed: Mapping[str, Any]) -> dict[str, Any]:
        """In a thread, as Ctrl-C would otherwise wait for the runtime, and a model may never end."""
        if isinstance(self._engine, Worker):
            return self.run(feed)
        options = optional_module("onnxruntime").RunOptions()
        with ThreadPoolExecutor(1) as pool:
            try:
                return pool.submit(self.run, feed, options).result()
            finally:
                options.terminate = True

    def seconds(self, feed: Mapping[str, Any]) -> float:
        """Those of one run."""
        return float(self._running("seconds", feed))

    def end_profile(self) -> list[dict[str, Any]]:
        """The events that the runtime's profiler has recorded."""
        with temporary.keeping("the profile"):
            text = Path(self._call("end_profile")).read_text("utf-8", "replace")
        # The runtime does not say when a write fails.
        if not text.rstrip().endswith("\n]"):
            raise temporary.no_room("the profile", "it was cut short")
        return list(json.loads(text, strict=False))
