"""ONNX Runtime's private operators. They have no specification, so we follow its CPU kernels."""

from typing import Any

from onnxgraft.ir import Node, Value
from onnxgraft.lowerings.lowering import require


def operands(node: Node, count: int, *, required: int) -> list[Any]:
    """The first inputs, with None for those left out. Later releases add more, which would change the meaning."""
    given: list[Value | None] = [node.input(index) for index in range(max(count, len(node.inputs)))]
    require(all(given[:required]), f"it lacks one of its first {required} inputs")
    for value in given[count:]:
        require(not value, f"we do not know what it does with {value and value.name!r}")
    return given[:count]


def check_attributes(node: Node, understood: str, **idle: object) -> None:
    """Each attribute must be among the `understood`, or have the value in `idle` at which it does nothing."""
    for name, value in node.attributes.items():
        require(name in understood.split() or idle.get(name) == value, f"we do not support its {name}={value!r}")
