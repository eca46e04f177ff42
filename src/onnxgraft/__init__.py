"""Optimise, merge, cut and compress ONNX models; build audio front ends; convert Kaldi models."""

import importlib
from types import ModuleType

from onnxgraft.errors import GraftError, GraftWarning
from onnxgraft.ir import DType, Function, Graph, Node, Tensor, Value
from onnxgraft.jobs.compare import compare
from onnxgraft.jobs.compress import compress
from onnxgraft.jobs.expand import expand
from onnxgraft.jobs.extract import extract
from onnxgraft.jobs.fold_constants import fold_constants
from onnxgraft.jobs.infer_shapes import infer_shapes
from onnxgraft.jobs.merge import merge
from onnxgraft.jobs.optimize import optimize
from onnxgraft.jobs.prune import prune
from onnxgraft.model import Model, load
from onnxgraft.ops import Builder
from onnxgraft.rewrite import rule

__version__ = "0.1.0"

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
    "compare",
    "compress",
    "expand",
    "extract",
    "fold_constants",
    "infer_shapes",
    "load",
    "merge",
    "optimize",
    "prune",
    "rule",
]


def __getattr__(name: str) -> ModuleType:
    """`onnxgraft.audio` and `onnxgraft.kaldi` are imported on first use."""
    if name in ("audio", "kaldi"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
