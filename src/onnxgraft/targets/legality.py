"""The last check of what a job returns."""

import dataclasses
import warnings
from collections.abc import Callable, Hashable, Iterable

from onnxgraft.errors import GraftError, GraftWarning
from onnxgraft.ir import Node, Value
from onnxgraft.model import Model
from onnxgraft.ops.declarations import each_with_element_types
from onnxgraft.targets.target import Target


def is_allowed(node: Node) -> bool:
    """Whether the specification has the operator for the node's types."""
    if (signature := node.signature) is None:
        return False
    sides = (node.inputs, signature.input_types), (node.outputs, signature.output_parameters)
    pairs = (pair for side in sides for pair in zip(*side, strict=False))
    return all(f"tensor({value.dtype})" in signature.allowed.get(name, [name]) for value, name in pairs if value.dtype)


def with_types(node: Node) -> str:
    dtype = next((value.dtype for value in (*node.inputs, *node.outputs) if value.dtype), None)
    return f"{node.op} for {dtype}" if dtype else node.op


class Objections:
    """What keeps a model from running on a target. Operators that we do not know are taken on trust."""

    def __init__(self, model: Model, target: Target) -> None:
        self._target, self._opset, self._seen = target, model.opsets.get("", 0), set[Hashable]()
        # Nodes that ONNX or the user forbids, each with the reason.
        self.forbidden: list[str] = []
        # The operators for which the target has no kernel, and the opsets in which it has one for all.
        self.lacking, self._able = set[str](), set(target.opsets)
        each_with_element_types(model.graph, model.functions, self._check)

    def _check(self, node: Node) -> None:
        kind = node.op, node.signature, node.defect, *[value.dtype for value in (*node.inputs, *node.outputs)]
        if kind in self._seen:
            return
        self._seen.add(kind)
        if self._target.avoids(node):
            self.forbidden.append(f"{node} was to be avoided")
        elif node.is_unknown or node.has_references:
            return
        elif node.defect or not is_allowed(node):
            types = " to ".join(_types(values) for values in (node.inputs, node.outputs))
            self.forbidden.append(f"{node}: {node.defect or f'opset {self._opset} does not have it from {types}'}")
        elif not self._target.runs(node):
            self.lacking.add(with_types(node))
            self._able = {opset for opset in self._able if self._target.runs(node, opset)}

    @property
    def shortfall(self) -> str:
        """What the target lacks and where it does not, as a sentence. Empty if it runs the model."""
        opset, target, able = self._opset, self._target, sorted(self._able)
        if not self.lacking and opset <= target.opsets[-1]:
            return ""
        cause = f"lacks {', '.join(sorted(self.lacking))} in" if opset in target.opsets else "does not know"
        side, nearest = ("highest", able[-1:]) if able and able[-1] < opset else ("lowest", able[:1])
        advice = f"; the {side} opset in which it runs this model is {nearest[0]}" if nearest else ""
        return f"{target.name} {cause} opset {opset}{advice}"


def _types(values: Iterable[Value]) -> str:
    return ", ".join(dict.fromkeys(str(value.dtype) for value in values if value.dtype))


def require_legal(
    result: Model, target: Target, sources: Callable[[], Iterable[Model]] = tuple, *, as_asked: bool = False
) -> None:
    """Refuses a result that the target cannot run, unless it could not run the `sources` either.

    A result that is `as_asked`, such as in the user's opset, may be meant for another runtime: that gets a warning.
    """
    found = Objections(result, target)
    if not (found.forbidden or found.shortfall):
        return
    before = [Objections(source, dataclasses.replace(target, avoided=frozenset())) for source in sources()]
    if found.forbidden and not any(old.forbidden for old in before):
        raise GraftError(f"the result would not be valid: {found.forbidden[0]}")
    if found.shortfall and (target.opset or not any(old.shortfall or old.forbidden for old in before)):
        if not (as_asked or target.opset):
            raise GraftError(f"the result would not run: {found.shortfall}")
        warnings.warn(found.shortfall, GraftWarning, stacklevel=4)
