"""Equalising channels across layers: some layers' rows are divided by what the next ones' columns are multiplied by."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from onnxgraft.ir import Array, Node, Value
from onnxgraft.measuring.values import bytes_in
from onnxgraft.ops.layout import RESHAPES, fixed_shape
from onnxgraft.ops.traits import Kind
from onnxgraft.precision.equalizing import raised
from onnxgraft.precision.keeping import is_kept
from onnxgraft.precision.layers import Use
from onnxgraft.precision.npu.weights import has_weights, use_of
from onnxgraft.precision.observing import Channels
from onnxgraft.precision.twin import Twin

# A positive factor of a channel goes through these unchanged.
_ON_ELEMENTS = "Add", "LeakyRelu", "Relu", "Sub"
_POOLS = "AveragePool", "GlobalAveragePool", "GlobalMaxPool", "MaxPool"
_NORMS = "LayerNormalization", "RMSNormalization"


class _Region:
    """Values that can take one factor for each channel: only layers compute them, and only layers read them."""

    def __init__(self, start: Value) -> None:
        self.sources, self.uses, self.is_closed = list[Node](), list[Use](), True
        # That of the channels.
        self.axes = {start: _axis_of(start.node)}
        for value in (pending := [start]):
            self.is_closed &= value.producer is not None and not value.is_output
            for other, axis in self._neighbours(value):
                self.is_closed &= axis is not None and self.axes.get(other, axis) == axis
                if axis is not None and other not in self.axes:
                    self.axes[other] = axis
                    pending.append(other)

    def _neighbours(self, value: Value) -> Iterator[tuple[Value, int | None]]:
        axis = self.axes[value]
        for node in filter(None, (value.producer, *value.readers)):
            if node is value.producer and _can_be_scaled(node) and _axis_of(node) == axis:
                self.sources.append(node)
            elif node is not value.producer and (use := use_of(node)) and _owns_its_weights(node):
                self.is_closed &= use.kind is not Kind.OTHER and axis == 1
                self.uses.append(use)
            else:
                ends = node.inputs if node.op in _ON_ELEMENTS else node.inputs[:1]
                yield from ((other, _axis_across(node, value, axis, other)) for other in (*ends, *node.outputs))


def balance(twin: Twin, channels: Mapping[Node, Channels]) -> None:
    """Changes the weights in the twin's model."""
    done = set[Value]()
    for node in (node for node in twin.nodes if _can_be_scaled(node) and node.output not in done):
        done.update((region := _Region(node.output)).axes)
        if not (region.is_closed and region.uses and all(use.node in channels for use in region.uses)):
            continue
        readers = [(use, twin.nodes[use.node]) for use in region.uses]
        seen = [channels[use.node] for use in region.uses]
        scales = raised(np.max([np.maximum(found.high, -found.low) for found in seen], 0))
        # A depthwise convolution has a scale for each channel, so it can take all.
        if columns := [np.abs(_by_channel(*x)).max((1, 3)).ravel() for x in readers if x[0].groups < x[0].channels]:
            scales = scales / np.sqrt(raised(scales * np.max([sizes / (sizes.max() or 1) for sizes in columns], 0)))
        scales = (scales / np.median(scales)).astype(np.float32)
        for source in (twin.nodes[source] for source in region.sources):
            for place, value in ((at, x) for at, x in enumerate(source.inputs) if at and not x.omitted):
                _store(source, place, (value.numpy().T / scales).T)
        for use, reader in readers:
            scaled = _by_channel(use, reader) * scales.reshape(use.groups, 1, -1, 1)
            _store(reader, 1, scaled.reshape(use.product.shape))


def _axis_of(source: Node) -> int:
    return source.output.rank - 1 if source.op in _NORMS else 1


def _axis_across(node: Node, value: Value, axis: int, other: Value) -> int | None:
    """Where the channels of one value of a node are in another, if a factor goes through."""
    if is_kept(node) or node.is_opaque or other.const or other.dtype != value.dtype or not bytes_in(other):
        return None
    own, theirs = fixed_shape(value), fixed_shape(other)
    if node.op in RESHAPES:
        size = own[axis], math.prod(own[axis:])
        return next((at for at in range(len(theirs))[::-1] if (theirs[at], math.prod(theirs[at:])) == size), None)
    return axis if (node.op in _ON_ELEMENTS and own == theirs) or (node.op in _POOLS and axis == 1) else None


def _owns_its_weights(node: Node) -> bool:
    return has_weights(node) and not is_kept(node) and node.inputs[1].has_one_reader


def _can_be_scaled(node: Node) -> bool:
    is_layer = node.op in _NORMS or ((use := use_of(node)) is not None and use.kind is not Kind.OTHER)
    if not (is_layer and _owns_its_weights(node) and bytes_in(node.output)):
        return False
    vectors = (value for value in node.inputs[1 if node.op in _NORMS else 2 :] if not value.omitted)
    return all(value.shape == (node.output.dims[_axis_of(node)],) for value in vectors)


def _by_channel(use: Use, node: Node) -> Array:
    """Its weights by group, output, input channel and place."""
    rows = node.inputs[1].numpy()
    return rows.reshape(use.groups, len(rows) // use.groups, use.channels // use.groups, -1)


def _store(node: Node, place: int, data: Array) -> None:
    assert node.graph
    new = node.graph.add_constant(np.ascontiguousarray(data, np.float32), node.inputs[place].name)
    node.inputs = (*node.inputs[:place], new, *node.inputs[place + 1 :])
