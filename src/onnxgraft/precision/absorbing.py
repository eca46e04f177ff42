"""Letting a normalisation's gain and bias do the equalising, which then costs no node."""

import numpy as np

from onnxgraft.ir import Node, Value
from onnxgraft.precision.fit import Equalizer
from onnxgraft.precision.keeping import is_kept


def absorb(x: Value, equalizer: Equalizer, width: int) -> bool:
    """Changes the constants with which `x` is computed, so that it comes out equalised."""
    shift, scale, apart, _ = equalizer

    def place(node: Node) -> int | None:
        return next((i for i, value in enumerate(node.inputs) if value.const and value.const.shape == (width,)), None)

    gain: tuple[Node, int | None] | None = None
    offset: tuple[Node, int | None] | None = None
    if x.op in ("LayerNormalization", "RMSNormalization") and place(x.node) == 1:
        gain, offset = (x.node, 1), (x.node, 2) if x.node.input(2) else None
    elif x.op == "Mul":
        gain = x.node, place(x.node)
    elif x.op == "Add" and (index := place(x.node)) is not None and (inner := x.operands[1 - index]).op == "Mul":
        gain, offset = (inner.node, place(inner.node) if inner.has_one_reader else None), (x.node, index)
    if apart is not None or gain is None or gain[1] is None or (offset is None and shift is not None):
        return False
    changes = [(gain[0], gain[1], None)] + ([(offset[0], offset[1] or 0, shift)] if offset else [])
    if not all(node.inputs[index].const and not is_kept(node) for node, index, _ in changes):
        return False
    for node, index, less in changes:
        assert node.graph
        old = node.inputs[index]
        data = (old.numpy() - (0 if less is None else less)) / (1 if scale is None else scale)
        new = node.graph.add_constant(data.astype(np.float32), old.name)
        node.inputs = (*node.inputs[:index], new, *node.inputs[index + 1 :])
    return True
