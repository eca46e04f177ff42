"""The kinds of node that the NPU's compiler tells apart, and the table of its answers."""

import functools
from collections.abc import Iterator
from pathlib import Path

from onnxgraft.ir import DType, Node, Value
from onnxgraft.ops import traits
from onnxgraft.ops.patterns import scalar
from onnxgraft.ops.traits import Trait

TABLE = Path(__file__).with_name("npu_operators.txt")
# The bits of codes, and what stands for floats. A device computes those in float16.
WIDTHS, FLOATS = (8, 16), 32
_ROUNDING = 1e-3
_TELLING = (
    "antialias approximate batch_dims ceil_mode coordinate_transformation_mode direction exclusive fmod largest layout "
    "linear_before_reset mode nearest_mode p padding_mode reduction reverse select_last_index transA transB"
).split()
# Besides the operators that work on each element, only these take operands that vary after the first.
_FREE = frozenset("Concat Gather GatherElements GatherND GridSample MatMul ScatterElements ScatterND".split())
_BY_CONSTANTS = frozenset({"Clip", "Pow", "PRelu"})
_ON_THE_LAST_AXIS = frozenset({"LayerNormalization", "LpNormalization", "RMSNormalization", "TopK"})


def rank_of(node: Node) -> int:
    return max(1, *(len(value.shape or ()) for value in (*node.inputs, *node.outputs)))


def kind_of(node: Node) -> str:
    """Such as `Pad with mode=edge`."""
    dtype = next((value.dtype for value in node.inputs[node.op == "Where" :]), DType.FLOAT)
    words = ", ".join(_peculiarities(node))
    return f"{node.op}{f' of {dtype}' * (dtype != DType.FLOAT)}{f' with {words}' * bool(words)}"


def _peculiarities(node: Node) -> Iterator[str]:
    if node.is_opaque or node.signature is None:
        return
    usual = node.signature.defaults
    yield from (f"{name}={node[name]}" for name in _TELLING if name in usual and node[name] != usual[name])
    if node.op == "Cast":
        yield f"to={node.output.dtype}"
    if node.op != "Conv" and max(node["dilations"] or [1]) > 1:
        yield "dilations"
    if node.op == "ConvTranspose" and node["group"] > 1:
        yield "groups"
    if node.op == "AveragePool" and (any(node["pads"] or ()) or node["auto_pad"].startswith("SAME")):
        yield "pads that count" if node["count_include_pad"] else "pads"
    if node.op == "Slice" and (steps := node.input("steps")) and steps.const and (steps.numpy() != 1).any():
        yield "steps" if steps.numpy().min() > 0 else "backward steps"
    if node.op == "Pad" and (fill := node.input("constant_value")) and fill.const and fill.numpy().any():
        yield "a fill"
    if node.op == "Resize":
        yield from _of_a_resize(node)
    if node.op == "CumSum" and scalar(node.inputs[1]) not in (-1, rank_of(node) - 1):
        yield "an inner axis"
    # It shifts, which rounds a negative quotient down and not towards 0.
    if node.op == "Div" and _holds_a_power_of_two(node.inputs[1]) and not _holds_places(node.inputs[0]):
        yield "a power of two"
    if node.op == "Gemm" and (node["alpha"], node["beta"]) != (1, 1):
        yield "factors"
    if node.op in _ON_THE_LAST_AXIS and node["axis"] not in (-1, rank_of(node) - 1):
        yield "an inner axis"
    is_free = node.op in _FREE or (traits.has(node, Trait.ELEMENTWISE) and node.op not in _BY_CONSTANTS)
    if not is_free and not all(value.const or value.omitted for value in node.inputs[1:]):
        yield "operands that vary"
    if node.op not in ("Split", "TopK") and any(value.is_used for value in node.outputs[1:]):
        yield "further outputs"


def _holds_a_power_of_two(value: Value) -> bool:
    if not (value.const and value.dtype and value.dtype.is_integer):
        return False
    sizes = abs(value.numpy())
    return not (sizes & (sizes - 1)).all()


def _holds_places(value: Value) -> bool:
    sources = traits.upstream([value], Trait.PICKED)
    return any(x.op in ("ArgMax", "ArgMin", "TopK") and x is x.node.outputs[-1] for x in sources)


def _of_a_resize(node: Node) -> Iterator[str]:
    """The NPU takes its scales from the sizes, and only those of a picture's sides."""
    old, new, scales = node.inputs[0].shape or (), node.output.shape or (), node.input("scales")
    if old[:2] != new[:2]:
        yield "channels"
    factors = scales.numpy().tolist() if scales and scales.const else ()
    sides = zip(factors, old, new, strict=False)
    if any(isinstance(a, int) and isinstance(b, int) and abs(factor * a - b) > _ROUNDING for factor, a, b in sides):
        yield "scales that give no whole size"


@functools.cache
def ranks() -> dict[tuple[str, int], frozenset[int]]:
    """By the kind and the bits."""
    rows = (line.split("\t") for line in TABLE.read_text("utf-8").splitlines()[1:])
    return {
        (kind, bits): frozenset(map(int, digits.strip("-")))
        for kind, *columns in rows
        for bits, digits in zip((*WIDTHS, FLOATS), columns, strict=True)
    }
