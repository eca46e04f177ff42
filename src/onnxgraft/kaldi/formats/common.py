"""Components that nnet2 and nnet3 define alike, and that nnet1 shares formulas with."""

from collections.abc import Callable, Sequence

from onnxgraft.ir import Array
from onnxgraft.kaldi.formats.components import Component, Generation, Layer
from onnxgraft.kaldi.signals.algebra import add, affine, apply, multiply, scaled
from onnxgraft.kaldi.signals.blocks import block_affine, group_sums, layout, quotient, softmax, windows
from onnxgraft.kaldi.signals.kinds import Signal

WEIGHTS = "<LinearParams> M <BiasParams> V"
GRADIENT = "[<IsGradient> b]"


def product(weights: Array, bias: Array | None = None) -> Layer:
    return Layer(weights.shape[1], lambda x: affine(x, weights, bias))


def dense(c: Component) -> Layer:
    """`W x + b`"""
    return product(c.LinearParams, c.BiasParams)


def block_dense(c: Component) -> Layer:
    """`W x + b` with a block-diagonal `W`"""
    width = c.NumBlocks * c.LinearParams.shape[1]
    return Layer(width, lambda x: block_affine(x, c.NumBlocks, c.LinearParams, c.BiasParams))


def elementwise(operator: str, width: str = "Dim") -> Callable[[Component], Layer]:
    def define(c: Component) -> Layer:
        return Layer(c.fields[width], lambda x: apply(operator, x))

    define.__doc__ = f"`{operator}`"
    return define


def declare_shared(generation: Generation, nonlinearity: str) -> None:
    """`nonlinearity` gives the fields of an activation function."""
    component = generation.component
    component("FixedAffine", WEIGHTS)(dense)
    for name, operator in {"RectifiedLinear": "Relu", "Sigmoid": "Sigmoid", "Tanh": "Tanh"}.items():
        component(name, nonlinearity)(elementwise(operator))

    @component("Softmax", nonlinearity)
    def floored_softmax(c: Component) -> Layer:
        """`Softmax`, at least 1e-20"""
        return Layer(c.Dim, softmax)

    @component("FixedScale", "<Scales> V")
    def fixed_scale(c: Component) -> Layer:
        """a scale for each column"""
        return Layer(len(c.Scales), lambda x: scaled(x, c.Scales))

    @component("FixedBias", "<Bias> V")
    def fixed_bias(c: Component) -> Layer:
        """an offset for each column"""
        return Layer(len(c.Bias), lambda x: scaled(x, offset=c.Bias))

    @component("SumGroup", "<Sizes> IV")
    def sum_group(c: Component) -> Layer:
        """sums of runs of columns"""
        return Layer(int(c.Sizes.sum()), lambda x: group_sums(x, c.Sizes))


def lstm_cell(
    gates: Sequence[Signal], old: Signal, peepholes: Sequence[Array], masks: Sequence[Signal] = (), clip: float = 0
) -> list[Signal]:
    """The cell and the output, from the gates i, f, g, o. Peepholes and masks are for i, f, o."""

    def gate(index: int, drive: Signal, cell: Signal) -> Signal:
        opening = apply("Sigmoid", add(drive, scaled(cell, peepholes[index].reshape(cell.dim))))
        return multiply(opening, *masks[index : index + 1])

    i, f, g, o = gates
    cell = add(multiply(gate(1, f, old), old), multiply(gate(0, i, old), apply("Tanh", g)))
    if clip > 0:
        cell = apply("Clip", cell, -clip, clip)
    return [cell, multiply(gate(2, o, cell), apply("Tanh", cell))]


def patches_1d(c: Component, width: int, *, transposed: bool = False) -> Array:
    """The patches of a frame that holds several channels, each PatchStride wide."""
    channels = quotient(width, c.PatchStride)
    grid = layout(c.PatchStride, channels) if transposed else layout(channels, c.PatchStride).T
    return windows(grid, [c.PatchDim], [c.PatchStep])
