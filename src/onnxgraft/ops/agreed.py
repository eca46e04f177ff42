"""Where onnx's reference kernels give what ONNX Runtime gives. Only there do we borrow them for folding."""

import functools
from collections.abc import Callable
from pathlib import Path

import numpy as np

from onnxgraft.ir import Array, Node
from onnxgraft.ops.layout import fixed_shape

# For each operator and version, the element types on which the two have agreed in every trial.
TABLE = Path(__file__).with_name("agreed_kernels.txt")
_EXACT_ON_ANY_FLOAT = frozenset({"IsInf", "GatherElements", "GatherND", "Trilu", "BitCast"})


def _plain_pooling(node: Node, x: Array, *_: Array) -> bool:
    """No indices, and no windows that reach beyond the data and the padding."""
    dilations = np.array(node["dilations"] or [1])
    too_wide = ((np.array(node["kernel_shape"]) - 1) * dilations >= x.shape[2:]).any()
    uneven = node["ceil_mode"] and (node.op == "LpPool" or node["count_include_pad"] or any(node["pads"] or ()))
    return not (len(node.outputs) > 1 or too_wide or uneven or (dilations.max() > 1 and node["auto_pad"] != "NOTSET"))


def _resizes_exactly(node: Node, x: Array, *_: Array) -> bool:
    """With a scale that floats cannot hold, the nearest pixel may lie on either side of an edge."""
    if node["mode"] != "nearest":
        return x.dtype.kind == "f"
    return not (np.multiply(node.operand("scales") or np.divide(fixed_shape(node.output), x.shape), 64) % 1).any()


def _plain_recurrence(node: Node, *_: Array) -> bool:
    """The reference ignores these options."""
    return not (any(node[name] for name in ("activations", "clip", "input_forget")) or node.input("sequence_lens"))


def _quantizes_in_range(node: Node, x: Array, scale: Array, *_: Array) -> bool:
    """Beyond int32 the reference wraps around before it saturates."""
    return bool((float(np.abs(x).max(initial=0)) < 2**30 * np.abs(scale.astype(np.float64))).all())


# What must hold of the node and its inputs besides.
_CONDITIONS: dict[str, Callable[..., bool]] = {
    **dict.fromkeys(("AveragePool", "LpPool", "MaxPool"), _plain_pooling),
    **dict.fromkeys(("GRU", "LSTM", "RNN"), _plain_recurrence),
    **dict.fromkeys(("ScatterElements", "ScatterND"), lambda node, *_: node["reduction"] != "mean"),
    "Attention": lambda node, *_: not (node["is_causal"] and node["qk_matmul_output_mode"] == 2),
    "ConvTranspose": lambda node, *_: node["group"] == 1,
    "GridSample": lambda node, *_: (node["mode"], node["padding_mode"]) != ("cubic", "border"),
    "NonZero": lambda node, x, *_: x.ndim > 0,
    "OneHot": lambda node, x, *_: not (x % 1).any(),
    "QLinearConv": lambda *_: False,  # the two round ties apart, which the trials are too few to show
    "QuantizeLinear": _quantizes_in_range,
    "Resize": _resizes_exactly,
    "TopK": lambda node, *_: node["sorted"] != 0,
}


@functools.cache
def _table() -> dict[tuple[str, int], set[str]]:
    rows = map(str.split, TABLE.read_text("utf-8").splitlines()[1:])
    return {(op, int(version)): set(types) for op, version, *types in rows}


def typing_of(node: Node) -> str:
    """As the table spells it: the first input's element type, and the first result's where that is another."""
    return ">".join(dict.fromkeys(str(value.dtype) for value in (*node.inputs[:1], node.output)))


def largest_tried(op: str) -> float:
    """No trial has floats beyond this. On large scores, a softmax magnifies their rounding."""
    return 8 if op == "Attention" else 1e4


def is_within_trials(node: Node, inputs: list[Array]) -> bool:
    floats = () if node.op in _EXACT_ON_ANY_FLOAT else (x for x in inputs if x.dtype.kind == "f")
    if not all((np.abs(x) <= largest_tried(node.op)).all() for x in floats):
        return False
    return node.op not in _CONDITIONS or _CONDITIONS[node.op](node, *inputs)


def is_agreed(node: Node, inputs: list[Array]) -> bool:
    return typing_of(node) in _table().get((node.op, node.version), ()) and is_within_trials(node, inputs)
