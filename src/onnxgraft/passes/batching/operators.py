"""How each operator carries the batch. A rule may change its node's operands, and says where the results have it."""

from collections.abc import Callable, Collection
from typing import TypeAlias

import numpy as np

from onnxgraft.ir import Node, Unknown, Value
from onnxgraft.ir import dim as dims
from onnxgraft.ops import traits
from onnxgraft.ops.effects import RANDOM
from onnxgraft.ops.einsum import equation_of
from onnxgraft.ops.indexing import windows
from onnxgraft.ops.layout import pad_widths, permutation
from onnxgraft.ops.network import RECURRENT
from onnxgraft.ops.reductions import REDUCTIONS, reduced_axes
from onnxgraft.ops.registry import axes_in, axis_in
from onnxgraft.ops.traits import Trait
from onnxgraft.passes.batching.places import MIXES, Batch, Place, set_input
from onnxgraft.rewrite.inline import take_place

# One place for all results, or one for each. None is a result that is the same for all items.
Carrier: TypeAlias = Callable[[Batch, Node], Place | list[Place] | None]
CARRIERS: dict[str, Carrier] = {}


def _carries(*ops: str) -> Callable[[Carrier], Carrier]:
    def register(carrier: Carrier) -> Carrier:
        CARRIERS.update(dict.fromkeys(ops, carrier))
        return carrier

    return register


def _only(batch: Batch, node: Node, *indices: int) -> None:
    for index, value in enumerate(node.inputs):
        if value in batch.places and index not in indices:
            raise Unknown(f"its operand {value.name!r} would differ from item to item")


def _beside(batch: Batch, node: Node, busy: Collection[int]) -> Place:
    """For a node that works along these axes of its first input."""
    _only(batch, node, 0)
    return batch.settle(node, lambda axis: axis not in busy)


def _from(axis: int, node: Node) -> range:
    return range(axis_in(axis, node.inputs[0].rank), node.inputs[0].rank)


def _replace(batch: Batch, node: Node, result: Value, place: Place | None) -> None:
    result.proven = node.output.proven
    batch.places.update({result: place} if place else {})
    take_place(node, [result])


@_carries(*traits.operators_with(Trait.ELEMENTWISE), "Identity")
def elementwise(batch: Batch, node: Node) -> Place | None:
    """Of any other operand, such as the second of a CastLike, no element is read."""
    read = traits.places(node, Trait.ELEMENTWISE)
    if len(read) > 1 and node.op != "Clip":
        return batch.align(node, read, node.output.dims, lambda _: True)
    _only(batch, node, 0, *[1] * (node.op == "CastLike"))
    return batch.places.get(node.inputs[0])


@_carries(*RANDOM)
def drawing(batch: Batch, node: Node) -> Place | None:
    """Each item gets noise of its own."""
    if node.inputs and node.inputs[0] in batch.places:
        return _beside(batch, node, [1] * (node.op == "Multinomial"))
    if node.output.dims[:1] != (batch.traced,):
        raise Unknown("the items would share its noise")
    if node.inputs:
        set_input(node, 0, batch.spread(node.inputs[0], 0, 1, batch.traced))
        return Place(0)
    like = batch.op.ConstantOfShape(batch.scaled(batch.op.constant(np.array(node["shape"])), node.output.rank, 0))
    options = {name: value for name, value in node.attributes.items() if name != "shape"}
    _replace(batch, node, batch.op.node(f"{node.op}Like", like, **options).output, Place(0))
    return None


@_carries("QuantizeLinear", "DequantizeLinear")
def quantizing(batch: Batch, node: Node) -> Place:
    per_axis = node.inputs[1].dims not in ((), (1,))
    return _beside(
        batch,
        node,
        range(node.output.rank) if node["block_size"] else axes_in([node["axis"]] * per_axis, node.output.rank),
    )


@_carries(
    *"Conv ConvTranspose ConvInteger QLinearConv AveragePool MaxPool LpPool GlobalAveragePool GlobalMaxPool".split(),
    *"GlobalLpPool BatchNormalization InstanceNormalization GroupNormalization LRN DepthToSpace SpaceToDepth".split(),
    *"STFT Col2Im".split(),
)
def images(batch: Batch, node: Node) -> Place:
    if node["training_mode"] or any(value.is_used or node.op == "BatchNormalization" for value in node.outputs[1:]):
        raise Unknown("its further results count over the whole batch")
    return _beside(batch, node, range(1, node.inputs[0].rank))


@_carries("GridSample")
def sampling(batch: Batch, node: Node) -> Place:
    return batch.align(node, (0, 1), node.output.dims, lambda axis: axis == 0, broadcasts=False)


@_carries("Softmax", "LogSoftmax", "Hardmax", "LayerNormalization", "RMSNormalization")
def normalizing(batch: Batch, node: Node) -> Place:
    along_one = node.op.endswith("max") and node.version >= 13
    axis = -1 if node["axis"] is None else node["axis"]  # ONNX Runtime's early normalisation has no schema
    return _beside(batch, node, _from(axis, node)[: 1 if along_one else None])


@_carries("Split", "TopK", "LpNormalization", "CumSum")
def along_an_axis(batch: Batch, node: Node) -> Place:
    return _beside(batch, node, axes_in(node.ints("axis") or (), node.inputs[0].rank))


@_carries("Trilu")
def triangle(batch: Batch, node: Node) -> Place:
    return _beside(batch, node, _from(-2, node))


@_carries(*REDUCTIONS, "ArgMax", "ArgMin")
def reducing(batch: Batch, node: Node) -> Place:
    axes = reduced_axes(node)
    place = _beside(batch, node, axes)
    return place.on(place.axis - (0 if node["keepdims"] else sum(axis < place.axis for axis in axes)))


@_carries("Pad")
def padding(batch: Batch, node: Node) -> Place:
    return _beside(batch, node, [axis for axis, widths in enumerate(pad_widths(node)) if widths != (0, 0)])


@_carries("Tile")
def tiling(batch: Batch, node: Node) -> Place:
    place = _beside(batch, node, ())
    return Place(place.axis, place.outer * node.inputs[1].elements()[place.axis])


@_carries("Slice")
def slicing(batch: Batch, node: Node) -> Place:
    x, cuts = node.inputs[0], windows(node)
    place = _beside(
        batch, node, [axis for axis, cut in cuts.items() if cut.step != 1 or node.output.dims[axis] != x.dims[axis]]
    )
    if place.axis in cuts:  # which it takes whole
        is_batch = np.array([axis == place.axis for axis in cuts])
        for name, bound in (("starts", 0), ("ends", dims.LARGEST_SIZE)):
            bounds = np.where(is_batch, bound, node.ints(name) or ())
            if value := node.input(name):
                set_input(node, 1 + (name == "ends"), batch.op.constant(bounds, value.dtype))
            else:
                node[name] = bounds.tolist()
    return place


@_carries("Resize", "Upsample")
def resizing(batch: Batch, node: Node) -> Place:
    x, sizes = node.inputs[0], node.input("sizes")
    axes = axes_in(node["axes"] or range(x.rank), x.rank)
    scales = [1] * len(axes) if sizes else node.operand("scales") or ()
    crops = node["coordinate_transformation_mode"] == "tf_crop_and_resize" or node["keep_aspect_ratio_policy"] not in (
        None,
        "stretch",
    )
    place = _beside(
        batch,
        node,
        [a for a, scale in zip(axes, scales, strict=True) if crops or scale != 1 or x.dims[a] != node.output.dims[a]],
    )
    if sizes and place.axis in axes:
        set_input(node, 3, batch.scaled(sizes, len(axes), axes.index(place.axis)))
    return place


@_carries("Transpose")
def transposing(batch: Batch, node: Node) -> Place:
    place = batch.places[node.inputs[0]]
    return place._replace(axis=permutation(node).index(place.axis))


@_carries("Unsqueeze")
def unsqueezing(batch: Batch, node: Node) -> Place:
    place, added = batch.places[node.inputs[0]], axes_in(node.ints("axes") or (), node.output.rank)
    return place._replace(axis=[axis for axis in range(node.output.rank) if axis not in added][place.axis])


@_carries("Reshape", "Flatten", "Squeeze")
def reshaping(batch: Batch, node: Node) -> Place | None:
    _only(batch, node, 0)
    x, shape, op = node.inputs[0], node.output.dims, batch.op
    old = batch.places[x]
    if node.op == "Squeeze" and (axes := node.ints("axes")) and old.axis not in (gone := axes_in(axes, x.rank)):
        return old._replace(axis=old.axis - sum(axis < old.axis for axis in gone))
    place = batch.guess(x.dims, old, shape)
    sizes = [_traced_size(batch, node, axis) for axis in range(len(shape))]
    if size := sizes[place.axis]:
        sizes[place.axis] = batch.scaled(size, 1, 0)
    target = op.Concat(*(size or np.array([-1]) for size in sizes), axis=0)
    _replace(batch, node, op.Reshape(x, target, allowzero=1 if 0 in shape else None), place)
    return None


def _traced_size(batch: Batch, node: Node, axis: int) -> Value | None:
    """One of the result's, as a vector. None is the one that a Reshape leaves open."""
    x, size, op = node.inputs[0], node.output.dims[axis], batch.op
    if isinstance(size, int):
        return op.constant(np.array([size]))
    if size in x.dims:
        return op.Gather(batch.traced_shape(x), [x.dims.index(size)])
    if node.op == "Flatten":
        halves = np.split(np.arange(x.rank), [node["axis"]])
        return op.ReduceProd(op.Gather(batch.traced_shape(x), halves[axis]))
    if (asked := node.inputs[1].elements()[axis]) == -1:
        return None
    if dims.low(asked) < 0 or asked == 0:
        raise Unknown("we cannot tell which size it leaves open")
    return op.Gather(node.inputs[1], [axis])


@_carries("Expand")
def expanding(batch: Batch, node: Node) -> Place:
    _only(batch, node, 0)
    place, count = batch.align(node, [0], node.output.dims, lambda _: True), len(node.inputs[1].elements())
    is_other = np.arange(node.output.rank - count, node.output.rank) != place.axis
    set_input(
        node, 1, batch.op.Add(batch.op.Mul(node.inputs[1], is_other.astype(np.int64)), (~is_other).astype(np.int64))
    )
    return place


@_carries("Shape", "Size")
def measuring(batch: Batch, node: Node) -> None:
    """Sizes stay the traced ones, and the nodes that use them scale them."""
    x, op = node.inputs[0], batch.op
    sizes = op.Gather(batch.traced_shape(x), np.arange(x.rank)[node["start"] : node["end"]])
    _replace(batch, node, sizes if node.op == "Shape" else op.ReduceProd(sizes, keepdims=0), None)


@_carries("Gather")
def gathering(batch: Batch, node: Node) -> Place:
    data, indices = node.inputs
    along = axis_in(node["axis"], data.rank)
    if data not in batch.places:
        return batch.places[indices]._replace(axis=batch.places[indices].axis + along)
    place = _beside(batch, node, [along])
    return place.on(place.axis if place.axis < along else place.axis + indices.rank - 1)


@_carries("Concat", "GatherElements", "ScatterElements")
def side_by_side(batch: Batch, node: Node) -> Place:
    along = axis_in(node["axis"], node.output.rank)
    return batch.align(node, range(len(node.inputs)), node.output.dims, lambda axis: axis != along, broadcasts=False)


@_carries("GatherND")
def gathering_points(batch: Batch, node: Node) -> Place:
    _only(batch, node, 1)
    if node["batch_dims"]:
        raise Unknown("its data would have to be repeated for each item")
    return batch.settle(node, lambda axis: axis < node.inputs[1].rank - 1, 1)


@_carries("MatMul", "MatMulInteger")
def multiplying(batch: Batch, node: Node) -> Place:
    _only(batch, node, 0, 1)
    (a, b), shape = node.inputs[:2], node.output.dims
    if b.rank == 1:
        return _beside(batch, node, [a.rank - 1])
    if a.rank == 1:
        raise Unknown(MIXES)
    rank = len(shape)
    for index, x, other, own_axis in ((0, a, b, -2), (1, b, a, -1)):
        # The rows of the first and the columns of the second are free, as long as the other is the same for all items.
        summed = x.rank - 3 - own_axis
        places = [] if other in batch.places else [place for place in batch.options(x) if place.axis != summed]
        if places and places[0].axis == x.rank + own_axis:
            set_input(node, index, batch.moved(x, places[0]))
            return places[0].on(rank + own_axis)
    return batch.align(node, (0, 1), shape, lambda axis: axis < rank - 2)


@_carries("Gemm")
def gemm(batch: Batch, node: Node) -> Place:
    _only(batch, node, 0, 2)
    a, bias = node.inputs[0], node.input(2)
    if a not in batch.places:
        raise Unknown("only its bias would have the batch")
    place = batch.settle(node, lambda axis: axis == node["transA"]).on(0)
    if bias:
        set_input(node, 2, batch.fitted(bias, place, node.output.dims, broadcasts=True))
    return place


@_carries("Einsum")
def einsum(batch: Batch, node: Node) -> Place:
    operands, result = equation_of(node)
    held = [(x, labels, batch.places[x]) for x, labels in zip(node.inputs, operands, strict=True) if x in batch.places]
    found = {(labels[place.axis], x.dims[place.axis], place.outer) for x, labels, place in held}
    (label, _, outer), *others = found
    sizes = {
        size
        for x, labels in zip(node.inputs, operands, strict=True)
        if x not in batch.places
        for other, size in zip(labels, x.dims, strict=True)
        if other == label
    }
    if others or label not in result or sizes - {1} or any(labels.count(label) > 1 for labels in operands):
        raise Unknown(MIXES)
    return Place(result.index(label), outer)


@_carries(*RECURRENT)
def recurring(batch: Batch, node: Node) -> list[Place]:
    _only(batch, node, 0, *traits.places(node, Trait.PER_ITEM))
    axis = 0 if node["layout"] else 1
    place = batch.align(node, (0, 5, 6), node.inputs[0].dims, lambda other: other == axis, broadcasts=False)
    if lengths := node.input(4):
        set_input(node, 4, batch.fitted(lengths, place.on(0), lengths.dims, broadcasts=False))
    return [place.on(2 * axis), place.on(axis), place.on(axis)]


@_carries("Attention")
def attending(batch: Batch, node: Node) -> Place:
    place = batch.align(node, (0, 1, 2), node.inputs[0].dims, lambda axis: axis == 0, broadcasts=False)
    for index in traits.places(node, Trait.PER_ITEM)[3:]:
        if x := node.input(index):
            is_mask = x is node.input("attn_mask")
            shape = (node.output.dims[0], *[1] * (3 if is_mask else x.rank - 1))
            set_input(node, index, batch.fitted(x, place, shape, broadcasts=is_mask))
    return place
