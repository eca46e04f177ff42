"""Optimise, quantise, adapt, merge, cut and compress ONNX models; build audio front ends; convert Kaldi models."""

import importlib
import threading
from typing import TYPE_CHECKING, Any

from onnxgraft.errors import GraftError, GraftWarning

if TYPE_CHECKING:
    from onnxgraft.ir import DType, Function, Graph, Node, Tensor, Value
    from onnxgraft.jobs.adapt import adapt
    from onnxgraft.jobs.compare import compare
    from onnxgraft.jobs.compress import compress
    from onnxgraft.jobs.expand import expand
    from onnxgraft.jobs.extract import extract
    from onnxgraft.jobs.fold_constants import fold_constants
    from onnxgraft.jobs.infer_shapes import infer_shapes
    from onnxgraft.jobs.merge import merge
    from onnxgraft.jobs.optimize import optimize
    from onnxgraft.jobs.profile import profile
    from onnxgraft.jobs.prune import prune
    from onnxgraft.jobs.quantize import quantize
    from onnxgraft.jobs.quantize_folder import quantize_folder
    from onnxgraft.jobs.record import record
    from onnxgraft.jobs.run import run
    from onnxgraft.model import Model, load
    from onnxgraft.ops import Builder
    from onnxgraft.rewrite import rule

__version__ = "0.2.0"
__all__ = [
    "Builder",
    "DType",
    "Function",
    "GraftError",
    "GraftWarning",
    "Graph",
    "Model",
    "Node",
    "Tensor",
    "Value",
    "adapt",
    "compare",
    "compress",
    "expand",
    "extract",
    "fold_constants",
    "infer_shapes",
    "load",
    "merge",
    "optimize",
    "profile",
    "prune",
    "quantize",
    "quantize_folder",
    "record",
    "rule",
    "run",
]
# The modules of the names that are no jobs.
_HOMES = {"Builder": "ops", "Model": "model", "load": "model", "rule": "rewrite"}
_HOMES |= dict.fromkeys(("DType", "Function", "Graph", "Node", "Tensor", "Value"), "ir")
# Two threads that enter one package at different modules would each get the other's half made.
_IMPORTING = threading.RLock()


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__, "audio", "kaldi"})


if not TYPE_CHECKING:  # a type checker would take any name for granted

    def __getattr__(name: str) -> Any:
        """All is imported on first use, so that a command can set NumPy up first, and loads only what it needs."""
        with _IMPORTING:
            if name in ("audio", "kaldi"):
                return importlib.import_module(f"{__name__}.{name}")
            if name in __all__:
                module = importlib.import_module(f"{__name__}.{_HOMES.get(name, f'jobs.{name}')}")
                return globals().setdefault(name, getattr(module, name))
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
