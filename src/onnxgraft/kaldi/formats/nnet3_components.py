"""The components of nnet3, as they compute in test mode."""

import math

import numpy as np

from onnxgraft.errors import GraftError
from onnxgraft.ir import Value
from onnxgraft.kaldi.formats import common
from onnxgraft.kaldi.formats.common import GRADIENT, WEIGHTS, product
from onnxgraft.kaldi.formats.components import Component, Generation, Layer, Statistics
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
    normalized,
    pooled,
    quotient,
    reduced,
    shaped,
    take,
    windows,
)
from onnxgraft.kaldi.signals.kinds import Signal, checked_dim
from onnxgraft.ops import Builder

NNET3 = Generation("nnet3", "Component")
component = NNET3.component

UPDATABLE = "[<LearningRateFactor> f] [<IsGradient> b] [<MaxChange> f] [<L2Regularize> f] [<LearningRate> f]"
SIZES = "<InputDim> n <OutputDim> n"
_AVERAGES = """[<BlockDim> n] [<ValueAvg> V <DerivAvg> V <Count> f] [<OderivRms> V <OderivCount> f]
    {<NumDimsSelfRepaired> f <NumDimsProcessed> f <SelfRepairLowerThreshold> f <SelfRepairUpperThreshold> f
    <SelfRepairScale> f}"""
_GRU_TRAINING = """<ValueAvg> V <DerivAvg> V <SelfRepairTotal> f <Count> f <SelfRepairThreshold> f
    <SelfRepairScale> f <Alpha> f"""

common.declare_shared(NNET3, f"<Dim> n {_AVERAGES}")
component("LogSoftmax", f"<Dim> n {_AVERAGES}")(common.elementwise("LogSoftmax"))


# Matrices

component("Affine", f"{UPDATABLE} {WEIGHTS} {GRADIENT} [<OrthonormalConstraint> f]")(common.dense)
component("BlockAffine", f"{UPDATABLE} <NumBlocks> n {WEIGHTS} {GRADIENT}")(common.block_dense)
component(
    "NaturalGradientAffine",
    f"""{UPDATABLE} {WEIGHTS} <RankIn> i <RankOut> i [<OrthonormalConstraint> f] <UpdatePeriod> i
    <NumSamplesHistory> f <Alpha> f [<MaxChangePerSample> f] {GRADIENT}
    [<UpdateCount> f <ActiveScalingCount> f <MaxChangeScaleStats> f]""",
)(common.dense)


@component(
    "Linear",
    f"""{UPDATABLE} <Params> M [<OrthonormalConstraint> f] <UseNaturalGradient> b <RankInOut> i i <Alpha> f
    <NumSamplesHistory> f <UpdatePeriod> i""",
)
def linear(c: Component) -> Layer:
    """`W x`"""
    return product(c.Params)


@component(
    "Tdnn",
    f"""{UPDATABLE} <TimeOffsets> IV {WEIGHTS} <OrthonormalConstraint> f <UseNaturalGradient> b
    <NumSamplesHistory> f [<AlphaInOut> f f] [<Alpha> f] <RankInOut> i i""",
)
def tdnn(c: Component) -> Layer:
    """`W x + b` on several frames"""
    offsets, bias = c.TimeOffsets.tolist(), c.BiasParams if c.BiasParams.size else None
    width = quotient(c.LinearParams.shape[1], len(offsets))
    return Layer(width, lambda x: affine(splice(x, offsets), c.LinearParams, bias), offsets)


@component("RepeatedAffine NaturalGradientRepeatedAffine", f"{UPDATABLE} <NumRepeats> n {WEIGHTS} {GRADIENT}")
def repeated_affine(c: Component) -> Layer:
    """one `W x + b` on each block"""
    width = c.NumRepeats * c.LinearParams.shape[1]
    return Layer(width, lambda x: affine(x, c.LinearParams, c.BiasParams, c.NumRepeats))


# Scales and offsets


@component("NoOp", f"<Dim> n [<BackpropScale> f] {_AVERAGES}")
@component(
    "ClipGradient",
    """<Dim> n <ClippingThreshold> f <NormBasedClipping> b
    [<SelfRepairClippedProportionThreshold> f <SelfRepairTarget> f <SelfRepairScale> f]
    <NumElementsClipped> i <NumElementsProcessed> i [<NumSelfRepaired> i <NumBackpropped> i]""",
)
@component(
    "GeneralDropout",
    """<Dim> n <BlockDim> i <TimePeriod> i <DropoutProportion> f
    [<SpecAugmentMaxProportion> f [<SpecAugmentMaxRegions> i]] [<TestMode>] [<Continuous>]""",
)
@component("SpecAugmentTimeMask", "<Dim> n <ZeroedProportion> f <TimeMaskMaxFrames> i [<TestMode>]")
def identity(c: Component) -> Layer:
    """`x`"""
    return Layer(c.Dim, lambda x: x)


@component(
    "BackpropTruncation",
    """<Dim> n [<Scale> f] <ClippingThreshold> f <ZeroingThreshold> f <ZeroingInterval> i <RecurrenceInterval> i
    <NumElementsClipped> f <NumElementsZeroed> f <NumElementsProcessed> f <NumZeroingBoundaries> f""",
)
def backprop_truncation(c: Component) -> Layer:
    """`x` times a number"""
    return Layer(c.Dim, lambda x: scaled(x, c.get("Scale", 1.0)))


@component("Dropout", "<Dim> n <DropoutProportion> f [<DropoutPerFrame> b] [<TestMode> b]")
def dropout(c: Component) -> Layer:
    """`x` times the share that is kept"""
    return Layer(c.Dim, lambda x: scaled(x, 1 - c.DropoutProportion))


@component(
    "BatchNorm", "<Dim> n <BlockDim> n <Epsilon> f <TargetRms> f <TestMode> b <Count> f <StatsMean> V <StatsVar> V"
)
def batch_norm(c: Component) -> Layer:
    """normalisation by stored statistics"""
    if not c.Count > 0:
        raise GraftError("it was never trained (its count is 0), so Kaldi would make up random statistics")
    mean, variance = (vector.astype(np.float64).reshape(c.BlockDim) for vector in (c.StatsMean, c.StatsVar))
    scale = c.TargetRms / np.sqrt(variance.clip(0) + c.Epsilon)
    return Layer(c.Dim, lambda x: scaled(x, scale, -mean * scale))


@component("PerElementScale", f"{UPDATABLE} <Params> V {GRADIENT}")
@component(
    "NaturalGradientPerElementScale",
    f"""{UPDATABLE} <Params> V {GRADIENT} <Rank> i <UpdatePeriod> i <NumSamplesHistory> f <Alpha> f
    [<MaxChangePerMinibatch> f]""",
)
def per_element_scale(c: Component) -> Layer:
    """a scale for each column"""
    return Layer(len(c.Params), lambda x: scaled(x, c.Params))


@component("PerElementOffset", f"{UPDATABLE} <Offsets> V {GRADIENT} [<Dim> n <UseNaturalGradient> b]")
def per_element_offset(c: Component) -> Layer:
    """an offset for each column"""
    return Layer(c.get("Dim", len(c.Offsets)), lambda x: scaled(x, offset=c.Offsets))


@component("ScaleAndOffset", f"{UPDATABLE} <Dim> n <Scales> V <Offsets> V <UseNaturalGradient> b <Rank> i")
def scale_and_offset(c: Component) -> Layer:
    """a scale and an offset for each column"""
    scales = np.where(c.Scales < 0, -1, 1) * abs(c.Scales).clip(1e-4)
    return Layer(c.Dim, lambda x: scaled(x, scales, c.Offsets))


# Constants


@component("DropoutMask", "<OutputDim> n <DropoutProportion> f [<TestMode> b] [<Continuous>]")
def dropout_mask(c: Component) -> Layer:
    """the share that is kept"""
    kept = 1.0 if c.get("Continuous", False) else 1 - c.DropoutProportion
    return Layer(None, lambda _: constant(np.full(c.OutputDim, kept)))


@component("Constant", f"{UPDATABLE} <Output> V <IsUpdatable> b <UseNaturalGradient> b")
@component("ConstantFunction", f"{UPDATABLE} <InputDim> n <Output> V <IsUpdatable> b <UseNaturalGradient> b")
def stored_vector(c: Component) -> Layer:
    """a stored vector"""
    return Layer(c.get("InputDim", None), lambda _: constant(c.Output))


# Groups of columns


@component(
    "Normalize",
    """[<InputDim> n] [<Dim> n] [<BlockDim> n] [<TargetRms> f] [<AddLogStddev> b]
    [<ValueAvg> V <DerivAvg> V <Count> f]""",
)
def normalize(c: Component) -> Layer:
    """each block scaled to a root mean square"""
    width, rms, add_log = c.get("Dim", None) or c.InputDim, c.get("TargetRms", 1.0), c.get("AddLogStddev", False)
    return Layer(width, lambda x: normalized(x, c.get("BlockDim", width), rms, add_log=add_log))


@component("Pnorm", SIZES)
def pnorm(c: Component) -> Layer:
    """the 2-norms of runs of columns"""
    return Layer(c.InputDim, lambda x: reduced(x, quotient(c.InputDim, c.OutputDim), "ReduceL2"))


@component("ElementwiseProduct", SIZES)
def elementwise_product(c: Component) -> Layer:
    """the product of the blocks"""
    return Layer(c.InputDim, lambda x: multiply(*split(x, [c.OutputDim] * quotient(c.InputDim, c.OutputDim))))


@component("SumBlock", f"{SIZES} <Scale> f")
def sum_block(c: Component) -> Layer:
    """the scaled sum of the blocks"""
    count = quotient(c.InputDim, c.OutputDim)

    def total(op: Builder, x: Value) -> Value:
        return op.ReduceSum(shaped(op, x, count, c.OutputDim), axes=[2], keepdims=0)

    return Layer(c.InputDim, lambda x: scaled(mapped(c.OutputDim, total, x), c.Scale))


@component("Permute", "<ColumnMap> IV|V")
def permute(c: Component) -> Layer:
    """the columns in another order"""
    return Layer(len(c.ColumnMap), lambda x: take(x, c.ColumnMap))


@component("Distribute", SIZES)
def distribute(c: Component) -> Layer:
    """the block that the index `x` names"""
    return Layer(c.OutputDim, lambda block: block)  # the graph picks the block, as only it knows `x`


@component("Composite", f"{UPDATABLE} <MaxRowsProcess> i <NumComponents> n")
def composite(c: Component) -> Layer:
    """its components, one after the other"""

    def chain(x: Signal) -> Signal:
        for child in c.children:
            x = child.compute(x)
        return x

    layers = [child.layer for child in c.children]
    if not all(isinstance(layer, Layer) and layer.width and list(layer.required) == [0] for layer in layers):
        raise GraftError("it holds a component that is not a function of one frame")
    return Layer(layers[0].width, chain)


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


@component(
    "LstmNonlinearity",
    f"{UPDATABLE} <Params> M <ValueAvg> M <DerivAvg> M <SelfRepairConfig> V <SelfRepairProb> V [<UseDropout> b] <Count> f",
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
