"""How names, constants and operators are written."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from onnx import AttributeProto

from onnxgraft.ir import Node, Ref, Tensor, Value
from onnxgraft.ir.dim import LARGEST_SIZE
from onnxgraft.ir.graph import graphs_in

_LITERAL_ELEMENTS = 8
_LONGEST_STRING = 40

_COMPARISON, _LOGIC, _SUM, _PRODUCT, _MATRIX, UNARY, _POWER, ATOM = range(8)
# The sign, and how tightly the result and each operand bind. A line means what it would in Python.
INFIX = {
    "Equal": ("==", _COMPARISON, _SUM, _SUM),
    "Less": ("<", _COMPARISON, _SUM, _SUM),
    "LessOrEqual": ("<=", _COMPARISON, _SUM, _SUM),
    "Greater": (">", _COMPARISON, _SUM, _SUM),
    "GreaterOrEqual": (">=", _COMPARISON, _SUM, _SUM),
    "Or": ("|", _LOGIC, _SUM, _SUM),
    "Xor": ("^", _LOGIC, _SUM, _SUM),
    "And": ("&", _LOGIC, _SUM, _SUM),
    "Add": ("+", _SUM, _SUM, _PRODUCT),
    "Sub": ("-", _SUM, _SUM, _PRODUCT),
    "Mul": ("*", _PRODUCT, _PRODUCT, UNARY),
    "Div": ("/", _PRODUCT, _PRODUCT, UNARY),
    "MatMul": ("@", _MATRIX, _MATRIX, UNARY),
    "Pow": ("**", _POWER, ATOM, ATOM),
}
PREFIX = {"Neg": "-", "Not": "~"}
# The element that an attribute of a windowed operator has on every axis by default.
_PER_AXIS_DEFAULTS = {"dilations": 1, "strides": 1, "pads": 0, "output_padding": 0}


class Term(NamedTuple):
    """Part of a line, with the named values that it mentions."""

    text: str
    binding: int = ATOM
    reads: tuple[Value, ...] = ()

    def within(self, binding: int) -> str:
        return self.text if self.binding >= binding else f"({self.text})"


def quoted(name: str) -> str:
    """A name from a model, written so that it cannot pass for code."""
    if re.fullmatch(r"[^\W\d][\w./:]*|/[\w./:]+", name):
        return name
    return "`" + repr(name)[1:-1].replace("`", r"\x60") + "`"


def literal_of(value: Value) -> Tensor | None:
    """The data of a constant that is small enough to show."""
    return value.const if value.const and _is_small(value.const) else None


def _is_small(tensor: Tensor) -> bool:
    return 0 < tensor.size <= _LITERAL_ELEMENTS or tensor.shape == (0,)


def constant(data: Any) -> str:
    """A small tensor, an attribute, or an element of either."""
    match data:
        case Tensor():
            return constant(data.numpy()) if _is_small(data) else f"{data.dtype}{list(data.shape)}"
        case np.ndarray() if data.ndim == 0:
            return constant(data[()])
        case np.ndarray() | tuple() if not isinstance(data, Ref):
            more = [f"... {len(data):,} in all"] if len(data) > 2 * _LITERAL_ELEMENTS else []
            return f"[{', '.join([*map(constant, data[: 3 if more else None]), *more])}]"
        case Ref(name):
            return quoted(name)
        case str():
            return repr(data[:_LONGEST_STRING]) + "..." * (len(data) > _LONGEST_STRING)
        case float() | np.floating():
            text = f"{data:.6g}"
            return f"{text}.0" if text.lstrip("-").isdigit() else text
        case AttributeProto():
            return f"<{AttributeProto.AttributeType.Name(data.type).lower()}>"
    return str(data)


def subscript(node: Node, operands: list[Term]) -> str | None:
    """A Slice as numpy would write it, where its axes are known."""
    starts, ends, listed, steps = found = [
        _bounds(node, name, operands) for name in ("starts", "ends", "axes", "steps")
    ]
    if None in found or not starts or not ends:
        return None
    named, steps = listed or range(len(starts)), steps or [1] * len(starts)
    axes = [axis for axis in named if isinstance(axis, int) and abs(axis) <= _LITERAL_ELEMENTS]
    if len({len(starts), len(ends), len(named), len(set(axes)), len(steps)}) > 1 or min(axes) < 0 <= max(axes):
        return None
    ranges = {
        axis: f"{start}:{end}:{step}" if step != 1 else f"{start or ''}:{end}"
        for axis, start, end, step in zip(axes, starts, map(_open_end, ends), steps, strict=True)
    }
    index = [ranges.get(axis, ":") for axis in range(min(*axes, 0), max(*axes, -1) + 1)]
    return ", ".join(["..."] * (min(axes) < 0) + index)


def _bounds(node: Node, name: str, operands: list[Term]) -> Sequence[int | str] | None:
    value = node.input(name)
    if value is None or literal_of(value):
        return node.operand(name) or ()
    return [operands[node.inputs.index(value)].within(ATOM)] if value.shape == (1,) else None


def _open_end(end: int | str) -> int | str:
    return "" if isinstance(end, int) and end >= LARGEST_SIZE else end


def attributes(node: Node) -> list[str]:
    """Those that are neither subgraphs nor the same as when left out."""
    return [
        f"{quoted(name)}={constant(value)}"
        for name, value in node.attributes.items()
        if not graphs_in(value) and not _goes_without_saying(node, name, value)
    ]


def _goes_without_saying(node: Node, name: str, value: object) -> bool:
    if not (signature := node.signature):
        return False
    if node.op_type.removesuffix("Transpose") == "Conv" and name == "kernel_shape":  # which the weights show
        return True
    if name in _PER_AXIS_DEFAULTS and isinstance(value, tuple) and "kernel_shape" in signature.defaults:
        return set(value) == {_PER_AXIS_DEFAULTS[name]}
    if name in ("scan_input_directions", "scan_output_directions") and isinstance(value, tuple):
        return not any(value)
    return bool(value == signature.defaults.get(name))
