"""Sums of products, as MatMul."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from onnxgraft.ir import Dim, Node, Value
from onnxgraft.ir import dim as dims
from onnxgraft.lowerings.lowering import dtype_of, in_shape, lowering, require
from onnxgraft.ops.einsum import Label, equation_of
from onnxgraft.ops.layout import fixed
from onnxgraft.rewrite import RuleBuilder


def times(op: RuleBuilder, x: Value, factor: float | None) -> Value:
    if factor in (None, 1):
        return x
    require(dtype_of(x).is_float, "it scales integers")
    return op.Mul(x, factor)


@lowering("Gemm")
def gemm(op: RuleBuilder, node: Node) -> Value:
    flags = zip(node.inputs, (node["transA"], node["transB"]), strict=False)
    product = op.MatMul(*(op.Transpose(x, perm=(1, 0)) if turned else x for x, turned in flags))
    result, bias = times(op, product, node["alpha"]), node.input("C")
    return op.Add(result, times(op, bias, node["beta"])) if bias and node["beta"] else result


class _Operand(NamedTuple):
    value: Value
    labels: Sequence[Label]

    def sizes(self, labels: Sequence[Label]) -> list[Dim]:
        return [self.value.dims[self.labels.index(label)] for label in labels]

    def ordered(self, op: RuleBuilder, labels: Sequence[Label]) -> Value:
        perm = [self.labels.index(label) for label in labels]
        return self.value if perm == sorted(perm) else op.Transpose(self.value, perm=perm)


@lowering("Einsum")
def einsum(op: RuleBuilder, node: Node) -> Value:
    """The operands are multiplied from left to right."""
    terms, wanted = equation_of(node)
    operands = [_diagonal(op, _Operand(value, term)) for value, term in zip(node.inputs, terms, strict=True)]
    result = operands[0]
    for index, other in enumerate(operands[1:], 2):
        needed = {*wanted, *(label for term in terms[index:] for label in term)}
        a, b = _summed(op, result, needed.union(other.labels)), _summed(op, other, needed.union(result.labels))
        result = _contracted(op, a, b, needed)
    return _summed(op, result, wanted).ordered(op, wanted)


def _diagonal(op: RuleBuilder, operand: _Operand) -> _Operand:
    """Takes the diagonal of each two axes that have one label."""
    value, labels = operand
    for second, label in enumerate(labels):
        if (first := labels.index(label)) < second:
            others = [axis for axis in range(len(labels)) if axis not in (first, second)]
            (size,) = fixed(value.dims[first : first + 1])
            square = op.Transpose(value, perm=[*others, first, second])
            flat = in_shape(op, square, (*square.dims[:-2], size * size))
            picked = op.Slice(flat, [0], [size * size], [-1], [size + 1])
            return _diagonal(op, _Operand(picked, [*(labels[axis] for axis in others), label]))
    return operand


def _summed(op: RuleBuilder, operand: _Operand, kept: Collection[Label]) -> _Operand:
    axes = [axis for axis, label in enumerate(operand.labels) if label not in kept]
    value = op.ReduceSum(operand.value, axes=axes, keepdims=0) if axes else operand.value
    return _Operand(value, [label for label in operand.labels if label in kept])


def _stretched(op: RuleBuilder, x: _Operand, other: _Operand, labels: Sequence[Label]) -> _Operand:
    """An axis that is summed over may turn out to have one place. Einsum broadcasts that, and MatMul does not."""
    sizes = zip(labels, x.sizes(labels), other.sizes(labels), strict=True)
    wanted = {label: size for label, own, size in sizes if size not in (own, 1) and dims.low(own) <= 1}
    shape = tuple(wanted.get(label, 1) for label in x.labels)
    return _Operand(op.Expand(x.value, op.sizes(shape)), x.labels) if wanted else x


def _contracted(op: RuleBuilder, a: _Operand, b: _Operand, kept: Collection[Label]) -> _Operand:
    stack = [label for label in a.labels if label in b.labels and label in kept]
    inner = [label for label in a.labels if label in b.labels and label not in kept]
    rows, columns = ([label for label in x.labels if label not in y.labels] for x, y in ((a, b), (b, a)))
    a, b = _stretched(op, a, b, inner), _stretched(op, b, a, inner)
    # A matrix multiplies any number of leading axes, so these need not be merged.
    leading = stack or rows[:-1]
    merged = [label for label in rows if label not in leading]

    def matrices(x: _Operand, outer: list[Label], first: list[Label], second: list[Label]) -> Value:
        shape = (*x.sizes(outer), dims.product(x.sizes(first)), dims.product(x.sizes(second)))
        return in_shape(op, x.ordered(op, outer + first + second), shape)

    product = op.MatMul(matrices(a, leading, merged, inner), matrices(b, stack, inner, columns))
    shape = (*product.dims[:-2], *a.sizes(merged), *b.sizes(columns))
    return _Operand(in_shape(op, product, shape), stack + rows + columns)
