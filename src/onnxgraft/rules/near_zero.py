"""Whether what follows a value can tell apart numbers that are all but equal to zero."""

from collections.abc import Callable

from onnxgraft.ir import Node, Value
from onnxgraft.ops.patterns import scalar

# Operators that give much the same for all such numbers.
_BLIND = frozenset(
    "Conv ConvTranspose Cos Equal Exp Gemm Greater GreaterOrEqual InstanceNormalization LayerNormalization "
    "Less LessOrEqual LogSoftmax MatMul Shape Sigmoid Softmax Softplus".split()
)
_SEARCH_LIMIT = 64


def zero_sign_matters(value: Value) -> bool:
    """Whether -0.0 in the place of 0.0 could show."""

    def shows(reader: Node, operand: Value) -> bool:
        return reader.is_opaque or reader.op == "BitCast" or _inverts(reader, operand, lambda exponent: exponent > 0)

    return _reaches(value, shows, _BLIND | {"Abs", "Log"}, unsure=True)


def nears_pole(value: Value) -> bool:
    """Whether it reaches a logarithm, a root or a division, where 1e-8 is far from 0."""

    def shows(reader: Node, operand: Value) -> bool:
        return reader.op in ("Log", "Sqrt") or _inverts(reader, operand, lambda exponent: exponent >= 1)

    return _reaches(value, shows, _BLIND | {"ReduceMean", "ReduceSum"}, unsure=False)


def _inverts(reader: Node, operand: Value, is_harmless: Callable[[float], bool]) -> bool:
    if reader.op == "Pow" and not reader.defect:
        return not is_harmless(scalar(reader.inputs[1]) or 0)
    return reader.op == "Reciprocal" or (reader.op == "Div" and reader.inputs[-1] is operand)


def _reaches(value: Value, shows: Callable[[Node, Value], bool], blind: frozenset[str], *, unsure: bool) -> bool:
    """`unsure` is the answer where the search gets too long. What enters or leaves a subgraph is taken to show."""
    found, seen = [value], {value}
    for operand in found:
        if len(found) > _SEARCH_LIMIT:
            return unsure
        if operand.is_output and operand.graph and operand.graph.owner:
            return True
        for reader in operand.readers:
            if reader.subgraphs or shows(reader, operand):
                return True
            if reader.op not in blind:
                found += [result for result in reader.outputs if result not in seen]
                seen.update(reader.outputs)
    return False
