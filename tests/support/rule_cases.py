"""Reads the text tests in `tests/rules/`. docs/architecture.md describes their form."""

import json
import re
from pathlib import Path

import numpy as np
import onnx
import pytest

import onnxgraft
from tests.support.oracle import noise, parse

LITERAL = re.compile(r"(?:(?<=\()|(?<=, ))(?:([wp])\[([\d,]*)\]|(\[[-\d.,e]*\]|-?\d[-\d.e]*|true|false)(h?))(?=[,)])")


def read_cases():
    for path in sorted((Path(__file__).parents[1] / "rules").glob("*.txt")):
        for block in re.split(r"^rule +", path.read_text("utf-8"), flags=re.MULTILINE)[1:]:
            name, _, rest = block.partition("\n")
            entries = re.findall(r"^(before|after|keep)(?:@(\d+))? +(.*(?:\n +.*)*)", rest, flags=re.MULTILINE)
            for index, (kind, opset, text) in enumerate(entries):
                if kind != "after":
                    after = " ".join(entries[index + 1][2].split()) if kind == "before" else None
                    yield pytest.param(name.split(), int(opset or 18), text, after, id=f"{name.split()[0]}-{index}")


CASES = list(read_cases())


def build(text, opset):
    """Operands may be literals: `0.5`, `[1,2]`, `true`, `0.5h` (float16), `w[2,3]` (noise), `p[3]` (positive noise)."""
    constants = []

    def name_of(match):
        kind, shape, literal, half = match.groups()
        if kind:
            data = noise(f"w{len(constants)}", [int(size) for size in shape.split(",") if size], np.float32) / 2
            data = np.abs(data) + 0.5 if kind == "p" else data
        else:
            data = np.array(json.loads(literal))
            data = data.astype(np.float16 if half else np.float32) if data.dtype.kind == "f" else data
        constants.append(onnx.numpy_helper.from_array(np.asarray(data), f"literal{len(constants)}"))
        return constants[-1].name

    head, brace, body = re.split(r"( \{\s)", text, maxsplit=1)
    body = LITERAL.sub(name_of, body)
    model = parse(
        re.sub(r"\b(float|float16|double|bool|u?int\d+) (?=[yz]\d?[,)])", r"\1[] ", head) + brace + body, opset
    )
    model.graph.initializer.extend(constants)
    return model


def render(value):
    """A result as one expression. Float constants of several elements show only their shape."""
    if value.omitted:
        return "_"
    if value.const:
        data = value.numpy()
        if data.dtype.kind != "f":
            return str(data.tolist()).replace(" ", "")
        return f"{data.item():.4g}" if data.size == 1 else f"w{list(data.shape)}".replace(" ", "")
    node = value.producer
    if node is None:
        return value.name
    shown = {
        key: f"{item:.4g}"
        if isinstance(item, float)
        else f"{item.numpy().item():.4g}"
        if hasattr(item, "numpy")
        else item
        for key, item in sorted(node.attributes.items())
        if item != node.signature.defaults.get(key)
    }
    attributes = ",".join(f"{key}={list(item) if isinstance(item, tuple) else item}" for key, item in shown.items())
    index = f".{node.outputs.index(value)}" if len(node.outputs) > 1 else ""
    return f"{node.op}{attributes and f'<{attributes}>'.replace(' ', '')}({', '.join(map(render, node.inputs))}){index}"


def rendered(proto):
    return "; ".join(map(render, onnxgraft.Model.from_proto(proto).graph.outputs))
