"""Python runs this at its start, since `onnxgraft record` puts this folder on its path.

It waits for the program to import ONNX Runtime, and otherwise leaves no trace. It must run in older Pythons too.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_HERE = os.path.dirname(__file__)


class _Finder:
    def __init__(self, folder: str) -> None:
        self._folder = folder

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != "onnxruntime":
            return None
        others = [finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec")]
        spec: Any = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec and spec.loader:
            load = spec.loader.exec_module

            def load_and_watch(module: Any) -> None:
                load(module)
                if module.__name__ == name:
                    _recorder().watch(module, self._folder)

            spec.loader.exec_module = load_and_watch
        return spec


def _recorder() -> Any:
    """By its path: the program's Python need not have onnxgraft."""
    import importlib.util

    spec: Any = importlib.util.spec_from_file_location("onnxgraft_recorder", os.path.join(_HERE, "..", "recorder.py"))
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _start() -> None:
    sys.path[:] = [entry for entry in sys.path if entry != _HERE]
    if folder := os.environ.get("ONNXGRAFT_RECORD"):
        sys.meta_path.insert(0, _Finder(folder))
    # The one that this hides, if there is one.
    ours = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", ours)


_start()
