"""The components of nnet3 that are layers in themselves: convolution, attention, recurrent cells and statistics."""

import math

import numpy as np

from onnxgraft.errors import GraftError
from onnxgraft.ir import Value
from onnxgraft.kaldi.formats import common
from onnxgraft.kaldi.formats.common import GRADIENT, WEIGHTS
from onnxgraft.kaldi.formats.components import Component, Layer, Statistics
from onnxgraft.kaldi.formats.nnet3_components import UPDATABLE, component
from onnxgraft.kaldi.signals import availability
from onnxgraft.kaldi.signals.algebra import (
    add,
    affine,
    append,
    apply,
    constant,
    mapped,
    multiply,
    rounded,
    scaled,
    splice,
    split,
    window_sum,
)
from onnxgraft.kaldi.signals.availability import MAX_CONTEXT, Availability
from onnxgraft.kaldi.signals.blocks import (
    ZERO,
    convolved,
    layout,
    pooled,
    quotient,
    shaped,
    take,
    windows,
)
from onnxgraft.kaldi.signals.kinds import Signal, checked_dim
from onnxgraft.ops import Builder

# Convolution and attention


@component(
    "TimeHeightConvolution",
    f"""{UPDATABLE} <Model> <ConvolutionModel> <NumFiltersIn> n <NumFiltersOut> n <HeightIn> n <HeightOut> n
    <HeightSubsampleOut> n <Offsets> PV <RequiredTimeOffsets> IV </ConvolutionModel> {WEIGHTS} <MaxMemoryMb> f
    <UseNaturalGradient> b <NumMinibatchesHistory> f <AlphaInOut> f f <RankInOut> i i""",
)
def time_height_convolution(c: Component) -> Layer:
    """convolution over time and frequency"""
    if c.LinearParams.shape != (c.NumFiltersOut, len(c.Offsets) * c.NumFiltersIn):
        raise GraftError("its weights do not fit its filters and offsets")
    checked_dim(c.HeightOut * c.LinearParams.shape[1])
    times, frames = np.unique(c.Offsets[:, 0], return_inverse=True)
    heights = np.arange(c.HeightOut)[:, None] * c.HeightSubsampleOut + c.Offsets[:, 1]
    inside = heights.clip(0, c.HeightIn - 1)
    patches = np.where(
        (heights == inside)[..., None], layout(len(times), c.HeightIn, c.NumFiltersIn)[frames, inside], ZERO
    )
    required = c.RequiredTimeOffsets.tolist()
    return Layer(
        c.HeightIn * c.NumFiltersIn,
        lambda x: convolved(splice(x, times), patches, c.LinearParams, c.BiasParams),
        required,
        zero_pads=not set(required).issuperset(times),
    )


_VOLUME = "<InputXDim> n <InputYDim> n <InputZDim> n"


@component(
    "Convolution",
    f"""{UPDATABLE} {_VOLUME} <FiltXDim> n <FiltYDim> n <FiltXStep> n <FiltYStep> n <InputVectorization> i
    <FilterParams> M <BiasParams> V {GRADIENT}""",
)
def convolution(c: Component) -> Layer:
    """2-D convolution within a frame"""
    x, y, z = c.InputXDim, c.InputYDim, c.InputZDim
    grid = layout(x, y, z) if c.InputVectorization else layout(x, z, y).swapaxes(1, 2)
    patches = np.moveaxis(windows(grid, [c.FiltXDim, c.FiltYDim], [c.FiltXStep, c.FiltYStep]), 2, -1)
    return Layer(grid.size, lambda frame: convolved(frame, patches, c.FilterParams, c.BiasParams))


@component(
    "Maxpooling", f"{_VOLUME} <PoolXSize> n <PoolYSize> n <PoolZSize> n <PoolXStep> n <PoolYStep> n <PoolZStep> n"
)
def max_pooling(c: Component) -> Layer:
    """3-D max pooling within a frame"""
    grid = layout(c.InputXDim, c.InputYDim, c.InputZDim)
    sizes, steps = [c.PoolXSize, c.PoolYSize, c.PoolZSize], [c.PoolXStep, c.PoolYStep, c.PoolZStep]
    return Layer(grid.size, lambda x: pooled(x, grid, sizes, steps, "ReduceMax"))


@component(
    "RestrictedAttention",
    """<NumHeads> n <KeyDim> n <ValueDim> n <NumLeftInputs> i <NumRightInputs> i <TimeStride> n
    <NumLeftInputsRequired> i <NumRightInputsRequired> i <OutputContext> b <KeyScale> f <StatsCount> f
    <EntropyStats> V <PosteriorStats> M""",
)
def attention(c: Component) -> Layer:
    """attention over nearby frames"""
    left, right, heads = c.NumLeftInputs, c.NumRightInputs, c.NumHeads
    if (
        not 0 <= c.NumLeftInputsRequired <= left <= left + right <= MAX_CONTEXT
        or not 0 <= c.NumRightInputsRequired <= right
    ):
        raise GraftError("its numbers of inputs are out of range")
    offsets = [c.TimeStride * j for j in range(-left, right + 1)]
    required = offsets[left - c.NumLeftInputsRequired : left + 1 + c.NumRightInputsRequired]
    span, grid = len(offsets), layout(heads, 2 * c.KeyDim + c.ValueDim + len(offsets))
    key, value, query, position = np.split(grid, np.cumsum([c.KeyDim, c.ValueDim, c.KeyDim]), axis=1)

    def attend(op: Builder, keys: Value, values: Value, queries: Value, positions: Value) -> Value:
        products = op.Mul(shaped(op, keys, span, heads, c.KeyDim), shaped(op, queries, 1, heads, c.KeyDim))
        weights = op.Softmax(op.Add(op.ReduceSum(products, axes=[4]), shaped(op, positions, span, heads, 1)), axis=2)
        mixed = op.ReduceSum(op.Mul(weights, shaped(op, values, span, heads, c.ValueDim)), axes=[2])
        if c.OutputContext:
            mixed = op.Concat(mixed, op.Transpose(weights, perm=[0, 1, 4, 3, 2]), axis=4)
        return shaped(op, mixed, dim)

    def formula(x: Signal) -> Signal:
        keys, values = (splice(take(x, part), offsets) for part in (key, value))
        return mapped(dim, attend, keys, values, scaled(take(x, query), c.KeyScale), take(x, position.T))

    dim = heads * (c.ValueDim + span * c.OutputContext)
    return Layer(grid.size, formula, required, zero_pads=required != offsets)


# Recurrent cells

_GRU_TRAINING = """<ValueAvg> V <DerivAvg> V <SelfRepairTotal> f <Count> f <SelfRepairThreshold> f
    <SelfRepairScale> f <Alpha> f"""


@component(
    "LstmNonlinearity",
    f"""{UPDATABLE} <Params> M <ValueAvg> M <DerivAvg> M <SelfRepairConfig> V <SelfRepairProb> V
    [<UseDropout> b] <Count> f""",
)
def lstm(c: Component) -> Layer:
    """an LSTM cell with peepholes"""
    sizes = [c.Params.shape[1]] * 5 + [1, 1, 1] * c.get("UseDropout", False)

    def formula(x: Signal) -> Signal:
        i, f, g, o, old, *masks = split(x, sizes)
        return append(common.lstm_cell([i, f, g, o], old, c.Params, masks))

    return Layer(sum(sizes), formula)


def _gru_output(z: Signal, candidate: Signal, old: Signal) -> Signal:
    h = apply("Tanh", candidate)
    return append([h, add(h, multiply(z, apply("Sub", old, h)))])


@component(
    "GruNonlinearity",
    f"{UPDATABLE} <CellDim> n <RecurrentDim> n <w_h> M {_GRU_TRAINING} <RankInOut> i i <UpdatePeriod> i",
)
def gru(c: Component) -> Layer:
    """a GRU cell"""
    cell, fed = c.CellDim, c.RecurrentDim
    sizes = [cell, fed, cell, cell] + [fed] * (fed != cell)

    def formula(x: Signal) -> Signal:
        z, r, u, *old = split(x, sizes)
        return _gru_output(z, add(u, affine(multiply(r, old[-1]), c.w_h)), old[0])

    return Layer(sum(sizes), formula)


@component("OutputGruNonlinearity", f"{UPDATABLE} <CellDim> n <w_h> V {_GRU_TRAINING} <Rank> i <UpdatePeriod> i")
def output_gru(c: Component) -> Layer:
    """a GRU cell without a reset gate"""

    def formula(x: Signal) -> Signal:
        z, u, old = split(x, [c.CellDim] * 3)
        return _gru_output(z, add(u, scaled(old, c.w_h.reshape(c.CellDim))), old)

    return Layer(3 * c.CellDim, formula)


# Statistics


@component("StatisticsExtraction", "<InputDim> n <InputPeriod> n <OutputPeriod> n <IncludeVarinance> b")
def statistics_extraction(c: Component) -> Statistics:
    """the count, sum and sum of squares of a block of frames"""
    quotient(c.OutputPeriod, c.InputPeriod)
    offsets = range(0, c.OutputPeriod, c.InputPeriod)

    def formula(x: Signal, when: Availability) -> Signal:
        moments = append([constant([1]), x, *[multiply(x, x)] * c.IncludeVarinance])
        return rounded(window_sum(when, moments, offsets), c.OutputPeriod)

    return Statistics(
        c.InputDim, formula, lambda when: availability.rounded(availability.somewhere(when, offsets), c.OutputPeriod)
    )


@component(
    "StatisticsPooling",
    """<InputDim> n <InputPeriod> n <LeftContext> i <RightContext> i <NumLogCountFeatures> i <OutputStddevs> b
    <VarianceFloor> f""",
)
def statistics_pooling(c: Component) -> Statistics:
    """the mean and standard deviation over a window"""
    period, dim = c.InputPeriod, quotient(c.InputDim - 1, 1 + c.OutputStddevs)
    if (
        min(c.LeftContext, c.RightContext, c.NumLogCountFeatures) < 0
        or math.gcd(c.LeftContext, c.RightContext) % period
    ):
        raise GraftError(f"its contexts must be multiples of its period {period}, and not negative")
    offsets = range(-c.LeftContext, c.RightContext + 1, period)

    def formula(x: Signal, when: Availability) -> Signal:
        count, *sums = split(rounded(window_sum(when, x, offsets), period), [1] + [dim] * (1 + c.OutputStddevs))
        mean, *squares = (apply("Div", total, count) for total in sums)
        variances = [apply("Max", apply("Sub", square, multiply(mean, mean)), c.VarianceFloor) for square in squares]
        logs = [apply("Log", count)] * checked_dim(c.NumLogCountFeatures) if c.NumLogCountFeatures else []
        return append([*logs, mean, *(apply("Sqrt", variance) for variance in variances)])

    def available(when: Availability) -> Availability:
        return availability.all_of([availability.phase(period, 0), availability.somewhere(when, offsets)])

    return Statistics(c.InputDim, formula, available)
