"""The plain components of nnet3, as they compute in test mode."""

import numpy as np

from onnxgraft.errors import GraftError
from onnxgraft.ir import Value
from onnxgraft.kaldi.formats import common
from onnxgraft.kaldi.formats.common import GRADIENT, WEIGHTS, product
from onnxgraft.kaldi.formats.components import Component, Generation, Layer
from onnxgraft.kaldi.signals.algebra import (
    affine,
    constant,
    mapped,
    multiply,
    scaled,
    splice,
    split,
)
from onnxgraft.kaldi.signals.blocks import (
    normalized,
    quotient,
    reduced,
    shaped,
    take,
)
from onnxgraft.kaldi.signals.kinds import Signal
from onnxgraft.ops import Builder

NNET3 = Generation("nnet3", "Component")
component = NNET3.component

UPDATABLE = "[<LearningRateFactor> f] [<IsGradient> b] [<MaxChange> f] [<L2Regularize> f] [<LearningRate> f]"
SIZES = "<InputDim> n <OutputDim> n"
_AVERAGES = """[<BlockDim> n] [<ValueAvg> V <DerivAvg> V <Count> f] [<ValueSum> V <DerivSum> V <Count> f]
    [<OderivRms> V <OderivCount> f]
    {<NumDimsSelfRepaired> f <NumDimsProcessed> f <SelfRepairLowerThreshold> f <SelfRepairUpperThreshold> f
    <SelfRepairScale> f}"""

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
