"""Keeping what is large in an output from hiding what is small: its parts, and the offset that is no signal."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from onnxgraft.ir import Array, DType, Value
from onnxgraft.ops import Builder, traits
from onnxgraft.ops.traits import Trait

# More may be steps in time or the like, so only those that are computed differently are told apart.
_MOST_JOINED, _DEEPEST = 8, 24
# Channels fall into two parts where their energies leave such a gap, and each was seen this often.
_GAP, _LEAST_SEEN = 100, 8
# A mask is below the first, among numbers that are within the second.
_MASKED, _UNMASKED = -5e3, 5e2
# An offset for each element counts where it leaves less than this share of what one for each channel leaves.
_LEFT_BY_ELEMENTS = 1 / 4
_NOTHING_LEFT = 1e-11
# A channel with less than this share of the largest energy is dead: it would not change the last digit of their sum.
_DEAD = 1e-14


def labels_of(op: Builder, output: Value) -> Value | None:
    """Numbers each element of an output by the part that it came from. None unless parts were joined."""
    return _Labels(op).of(output, _DEEPEST) if op.opset >= 9 else None


class _Labels:
    def __init__(self, op: Builder) -> None:
        self._op, self._numbers = op, itertools.count(1)

    def of(self, value: Value, reach: int) -> Value | None:
        node, op = value.producer, self._op
        if node is None or node.is_opaque or not reach:
            return None
        if node.op == "Concat" and len(node.inputs) <= _MOST_JOINED:
            return op.like(
                node, *(self.of(x, reach // 2) or self._filled(x, next(self._numbers)) for x in node.inputs)
            ).output
        if node.op == "Concat" and 1 < len(kinds := dict.fromkeys(map(_kind, node.inputs))) <= _MOST_JOINED:
            numbers = dict(zip(kinds, self._numbers, strict=False))
            return op.like(node, *(self._filled(x, numbers[_kind(x)]) for x in node.inputs)).output
        varying = [x for x in traits.operands(node, Trait.ELEMENTWISE) if not x.const]
        if traits.has(node, Trait.PICKED) and (labels := self.of(node.inputs[0], reach - 1)):
            return op.like(node, labels, *node.inputs[1:]).outputs[node.outputs.index(value)]
        if len(varying) == 1 and not traits.has(node, Trait.BOUNDED) and (labels := self.of(varying[0], reach - 1)):
            return op.Expand(labels, op.Shape(value))
        return None

    def _filled(self, part: Value, number: int) -> Value:
        """Scores from 0 to 1 are of one kind, wherever they come from."""
        label = np.full(1, 0 if "Sigmoid" in _kind(part) else number, DType.FLOAT.numpy)
        return self._op.ConstantOfShape(self._op.Shape(part), value=label)


def _kind(part: Value) -> frozenset[str | None]:
    """The operators that compute its elements, and those that have moved them since."""
    return frozenset(x.op for x in traits.upstream([part], Trait.PICKED))


def labels_of_elements(sequence: Sequence[Any]) -> Array | None:
    """For a short sequence of tensors, laid one after another."""
    if len(sequence) > _MOST_JOINED or not all(isinstance(element, np.ndarray) for element in sequence):
        return None
    return np.repeat(np.arange(len(sequence)), [element.size for element in sequence])


def masked(array: Array) -> Array | None:
    """1 where it holds the huge negative number of a mask, if it has any."""
    if array.dtype.kind != "f" or not array.min(initial=0) < _MASKED:
        return None
    is_masked = array < _MASKED
    return is_masked if np.abs(array).max(where=~is_masked, initial=0) < _UNMASKED else None


def selections(labels: Array | None, shape: tuple[int, ...]) -> Iterator[tuple[int, Array | None]]:
    """Each part's number, and which elements are its own. None is all."""
    sizes = zip(labels.shape, shape, strict=False) if labels is not None else ()
    if labels is None or any(own not in (1, size) for own, size in sizes):  # a cache's channels may grow
        yield 0, None
        return
    yield from ((int(number), np.broadcast_to(labels == number, shape)) for number in np.unique(labels))


class Moments:
    """For each element: its count, sum and energy, and how often it was not 0. Open axes are summed too."""

    def __init__(self, open_axes: Iterable[int]) -> None:
        self._open_axes, self._sums = tuple(open_axes), np.zeros((4, 1))
        self._is_empty = True

    def add(self, array: Array, own: Array | None) -> None:
        counted = np.isfinite(array) if own is None else np.isfinite(array) & own
        numbers = np.where(counted, array, 0).astype(np.float64)
        sums = np.stack(
            [x.sum(self._open_axes, keepdims=True) for x in (counted, numbers, numbers * numbers, numbers != 0)]
        )
        self._sums, self._is_empty = sums if self._is_empty else self._sums + sums, False

    def _axes(self) -> range:
        return range(1, self._sums.ndim)

    def _variation(self, apart: Callable[[int], bool]) -> Array:
        """The energy about the mean, with a mean for each place along some axes. It has those axes."""
        count, total, energy, _ = self._sums.sum(tuple(axis for axis in self._axes() if not apart(axis)), keepdims=True)
        return np.asarray((energy - total * total / np.maximum(count, 1)).clip(0) * count / np.maximum(count - 1, 1))

    def share_of_signal(self) -> float:
        """The share of the energy that depends on the input. Where nothing was seen to vary, all of it counts."""
        energy = float(self._sums[2].sum())

        def left(apart: Callable[[int], bool]) -> float:
            share = float(self._variation(apart).sum()) / (energy or 1)
            return share if share > _NOTHING_LEFT else 1

        by_channel = min([left(lambda _: False), *(left(axis.__eq__) for axis in self._axes())])
        by_element = left(lambda _: True)
        return by_element if by_element < by_channel * _LEFT_BY_ELEMENTS else by_channel

    def labels_by_size(self) -> Array | None:
        """1 for the channels that are far smaller than the others, and 0 for those."""
        for axis in (axis for axis in self._axes() if self._sums.shape[axis] > 1):
            energies = self._variation(axis.__eq__)
            count, *_, alive = self._sums.sum(tuple(other for other in self._axes() if other != axis), keepdims=True)
            # One that is mostly 0, as after a Relu, is not small but seldom used.
            ranked = np.sort(energies[(energies > energies.max() * _DEAD) & (2 * alive > count)])
            gaps = ranked[1:] / ranked[:-1]
            if gaps.max(initial=0) > _GAP and count.min() >= _LEAST_SEEN:
                return np.asarray(energies <= ranked[gaps.argmax()])
        return None
