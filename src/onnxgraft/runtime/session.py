"""Running models in ONNX Runtime, which is optional."""

import importlib
import tempfile
import weakref
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import ModuleType
from typing import Any

from onnxgraft.errors import GraftError
from onnxgraft.ir.calls import check_inlined_size
from onnxgraft.model import Model

_SILENT = 4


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


class Session:
    """A model loaded in ONNX Runtime on the CPU. `label` names it in messages."""

    def __init__(self, model: Model, label: str = "the model", *, optimized: bool = False) -> None:
        runtime = optional_module("onnxruntime")
        check_inlined_size(model.graph, model.functions)
        options = runtime.SessionOptions()
        options.log_severity_level = _SILENT
        if not optimized:
            options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
        self._label = label
        self.outputs = [value.name for value in model.graph.outputs]
        # The runtime may map the weights, so the folder lives as long as the session.
        self._folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        path = Path(self._folder.name, "model.onnx")
        model.save(path, external_data=False)
        try:
            self._session = runtime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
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
            raise GraftError(f"ONNX Runtime cannot run {self._label}: {_reason(error)}") from None
