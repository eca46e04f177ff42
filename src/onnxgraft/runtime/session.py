"""Running models in ONNX Runtime, which is optional."""

import importlib
import json
import re
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import ModuleType
from typing import Any

from onnxgraft.errors import GraftError
from onnxgraft.errors.arguments import listed
from onnxgraft.ir.calls import check_inlined_size
from onnxgraft.model import Model

_SILENT = 4


class OutOfMemoryError(GraftError):
    """A run needs more than there is."""


def optional_module(name: str) -> ModuleType:
    """Imports a package of the `run` extra."""
    try:
        return importlib.import_module(name)
    except ImportError:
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
    """A model loaded in ONNX Runtime, and by default run on all cores of the CPU. `label` names it in messages."""

    def __init__(
        self,
        model: Model,
        label: str = "the model",
        *,
        optimized: bool = False,
        threads: int | None = None,
        providers: Sequence[str] | None = None,
        profile: bool = False,
    ) -> None:
        runtime = optional_module("onnxruntime")
        chosen = _providers(providers or ["CPUExecutionProvider"], runtime.get_available_providers())
        if threads is not None and (type(threads) is not int or threads < 1):
            raise GraftError(f"`threads` is a number from 1 up, not {threads!r}")
        check_inlined_size(model.graph, model.functions)
        options = runtime.SessionOptions()
        options.log_severity_level = _SILENT
        options.intra_op_num_threads = threads or 0
        if not optimized:
            options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
        self._label = label
        self.outputs = [value.name for value in model.graph.outputs]
        # The runtime may map the weights, so the folder lives as long as the session.
        self._folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        path = Path(self._folder.name, "model.onnx")
        options.enable_profiling, options.profile_file_prefix = profile, str(path)
        model.save(path, external_data=False)
        try:
            self._session = runtime.InferenceSession(path, options, providers=chosen)
        except Exception as error:  # its exceptions share no base
            self._folder.cleanup()
            raise GraftError(f"ONNX Runtime cannot load {label}: {_reason(error).replace(str(path), 'it')}") from None
        weakref.finalize(self, self._folder.cleanup)

    def run_interruptibly(self, feed: Mapping[str, Any]) -> dict[str, Any]:
        """In a thread, as Ctrl-C would otherwise wait for the runtime, and a model may never end."""
        options = optional_module("onnxruntime").RunOptions()
        with ThreadPoolExecutor(1) as pool:
            try:
                return pool.submit(self.run, feed, options).result()
            finally:
                options.terminate = True

    def run(self, feed: Mapping[str, Any], options: Any = None) -> dict[str, Any]:
        try:
            return dict(zip(self.outputs, self._session.run(self.outputs, dict(feed), options), strict=True))
        except Exception as error:
            if isinstance(error, MemoryError) or re.search("bad_alloc|Failed to allocate memory", str(error)):
                raise OutOfMemoryError(f"there is not enough memory to run {self._label} on this input") from None
            raise GraftError(f"ONNX Runtime cannot run {self._label}: {_reason(error)}") from None

    def end_profile(self) -> list[dict[str, Any]]:
        """The events that the runtime's profiler has recorded."""
        return list(json.loads(Path(self._session.end_profiling()).read_text("utf-8", "replace"), strict=False))
