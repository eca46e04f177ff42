"""ONNX's definition of Attention, brought in line with the runtime's kernel."""

import numpy as np

from onnxgraft.ops import Builder
from onnxgraft.targets.cpu.kernels import FUSED_TYPES


def follow_the_runtime(op: Builder) -> None:
    """The definition gives zeros for a row whose mask is all minus infinity.

    The runtime does so for the lowest number too, with which transformers mask their padding.
    """
    _mask_as_the_runtime_does(op)
    for test in [node for node in op.graph.nodes if node.op == "Equal" and node.inputs[0].op == "ReduceMax"]:
        if (highest := test.inputs[0]).dtype in FUSED_TYPES:
            lowest = op.constant(np.finfo(highest.dtype.numpy).min, highest.dtype)
            test.inputs = op.Max(highest, lowest), lowest


def _mask_as_the_runtime_does(op: Builder) -> None:
    """The definition adds minus infinity to a masked score. The runtime adds the lowest number.

    That shows where the only score that is not masked is itself minus infinity: the definition would give NaN.
    """
    for scores in [node.inputs[0] for node in op.graph.nodes if node.op == "Softmax"]:
        while scores.op in ("Cast", "Identity"):
            scores = scores.operands[0]  # noqa: PLW2901
        if scores.op == "Add" and scores.dtype in FUSED_TYPES:
            product, mask = scores.operands
            scores.node.inputs = product, op.Max(mask, np.finfo(scores.dtype.numpy).min)
