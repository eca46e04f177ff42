"""ONNX's definition of Attention, brought in line with the runtime's kernel."""

import numpy as np

from onnxgraft.ops import Builder
from onnxgraft.targets.cpu.kernels import FUSED_TYPES, mask_as_the_runtime_does


def follow_the_runtime(op: Builder) -> None:
    """The definition gives zeros for a row whose mask is all minus infinity.

    The runtime does so for the lowest number too, with which transformers mask their padding.
    """
    mask_as_the_runtime_does(op)
    for test in [node for node in op.graph.nodes if node.op == "Equal" and node.inputs[0].op == "ReduceMax"]:
        if (highest := test.inputs[0]).dtype in FUSED_TYPES:
            lowest = op.constant(np.finfo(highest.dtype.numpy).min, highest.dtype)
            test.inputs = op.Max(highest, lowest), lowest
