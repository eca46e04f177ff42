"""nnet2: a chain of components."""

import math

import numpy as np

from onnxgraft.errors import GraftError
from onnxgraft.io.kaldi import Reader
from onnxgraft.ir import Array
from onnxgraft.kaldi.formats import common
from onnxgraft.kaldi.formats.common import GRADIENT, WEIGHTS
from onnxgraft.kaldi.formats.components import Component, Generation, Layer
from onnxgraft.kaldi.options import Options
from onnxgraft.kaldi.signals.algebra import affine, append, apply, columns, scaled, shift, splice
from onnxgraft.kaldi.signals.availability import MAX_CONTEXT
from onnxgraft.kaldi.signals.blocks import (
    SMALLEST_PROBABILITY,
    convolved,
    layout,
    normalized,
    pooled,
    quotient,
    reduced,
    take,
)
from onnxgraft.kaldi.signals.kinds import Features, Signal, checked_dim, label
from onnxgraft.kaldi.signals.network import Network, Scores, spliced_context

NNET2 = Generation("nnet2", "Component")
component = NNET2.component

_RATE = "<LearningRate> f"
_NONLINEARITY = "<Dim> n [<ValueSum> V <DerivSum> V <Count> f] [<Counts> V]"
_SIZES = "<InputDim> n <OutputDim> n"
_CONTEXT = "[<Context> IV] [<LeftContext> i <RightContext> i]"

common.declare_shared(NNET2, _NONLINEARITY)
component("SoftHinge", _NONLINEARITY)(common.elementwise("Softplus"))
component("Affine", f"{_RATE} {WEIGHTS} [<AvgInput> V <AvgInputCount> f] {GRADIENT}")(common.dense)
component("AffineComponentPreconditioned", f"{_RATE} {WEIGHTS} <Alpha> f [<MaxChange> f]")(common.dense)
component(
    "AffineComponentPreconditionedOnline",
    f"""{_RATE} {WEIGHTS} [<RankIn> i <RankOut> i] [<Rank> i] [<UpdatePeriod> i] <NumSamplesHistory> f <Alpha> f
    <MaxChangePerSample> f""",
)(common.dense)
component("BlockAffine", f"{_RATE} <NumBlocks> n {WEIGHTS}")(common.block_dense)
component("BlockAffineComponentPreconditioned", f"{_RATE} <NumBlocks> n {WEIGHTS} <Alpha> f <IsGradient> b")(
    common.block_dense
)


@component("FixedLinear", "<CuMatrix> M")
def fixed_linear(c: Component) -> Layer:
    """`W x`"""
    return common.product(c.CuMatrix)


def _offsets(c: Component) -> list[int]:
    if "Context" in c.fields:
        return list(map(int, c.Context))
    if c.LeftContext + c.RightContext > MAX_CONTEXT:
        raise GraftError(f"its context is beyond the limit of {MAX_CONTEXT:,} frames")
    return list(range(-c.LeftContext, c.RightContext + 1))


@component("Splice", f"<InputDim> n {_CONTEXT} <ConstComponentDim> i")
def splice_frames(c: Component) -> Layer:
    """several frames side by side, and their i-vector once"""
    offsets, varying = _offsets(c), c.InputDim - c.ConstComponentDim

    def formula(x: Signal) -> Signal:
        once = [shift(columns(x, varying, c.ConstComponentDim), offsets[0])] if c.ConstComponentDim else []
        return append([splice(columns(x, 0, varying), offsets), *once])

    return Layer(c.InputDim, formula)


@component("SpliceMax", f"<Dim> n {_CONTEXT}")
def splice_max(c: Component) -> Layer:
    """the maximum over several frames"""
    return Layer(c.Dim, lambda x: apply("Max", *(shift(x, offset) for offset in _offsets(c))))


@component("LogSoftmax", _NONLINEARITY)
def log_softmax(c: Component) -> Layer:
    """`LogSoftmax`, at least log(1e-20)"""
    return Layer(c.Dim, lambda x: apply("Max", apply("LogSoftmax", x), math.log(SMALLEST_PROBABILITY)))


@component("Normalize", _NONLINEARITY)
def normalize(c: Component) -> Layer:
    """the frame scaled to a root mean square of 1"""
    return Layer(c.Dim, lambda x: normalized(x, c.Dim))


@component("Pnorm", f"{_SIZES} <P> f")
def pnorm(c: Component) -> Layer:
    """the p-norms of runs of columns"""
    size = quotient(c.InputDim, c.OutputDim)

    def formula(x: Signal) -> Signal:
        if c.P in (1, 2):
            return reduced(x, size, f"ReduceL{c.P:.0f}")
        if c.P == 0:
            return reduced(apply("Sign", x), size, "ReduceL1")
        if math.inf == c.P:
            return reduced(apply("Abs", x), size, "ReduceMax")
        return apply("Pow", reduced(apply("Pow", apply("Abs", x), c.P), size, "ReduceSum"), 1 / c.P)

    return Layer(c.InputDim, formula)


@component("Maxout", _SIZES)
def maxout(c: Component) -> Layer:
    """the maxima of runs of columns"""
    return Layer(c.InputDim, lambda x: reduced(x, quotient(c.InputDim, c.OutputDim), "ReduceMax"))


@component("Power", f"{_SIZES} <Power> f")
def power(c: Component) -> Layer:
    """`abs(x)` to a power"""
    return Layer(c.InputDim, lambda x: apply("Pow", apply("Abs", x), c.Power))


@component("Scale", "<Dim> n <Scale> f")
def scale(c: Component) -> Layer:
    """`x` times a number"""
    return Layer(c.Dim, lambda x: scaled(x, c.Scale))


@component("Permute", "<Reorder> IV")
def permute(c: Component) -> Layer:
    """the columns in another order"""
    if sorted(c.Reorder) != list(range(len(c.Reorder))):
        raise GraftError("its order is not a permutation")
    return Layer(len(c.Reorder), lambda x: take(x, c.Reorder.argsort()))


@component(
    "Convolutional1d",
    f"{_RATE} <PatchDim> n <PatchStep> n <PatchStride> n [<AppendedConv> b] <FilterParams> M <BiasParams> V {GRADIENT}",
)
def convolution(c: Component) -> Layer:
    """convolution over frequency"""
    width = quotient(c.FilterParams.shape[1], c.PatchDim) * c.PatchStride
    patches = common.patches_1d(c, width, transposed=c.get("AppendedConv", False))
    return Layer(width, lambda x: convolved(x, patches, c.FilterParams, c.BiasParams))


@component("Maxpooling", f"{_SIZES} <PoolSize> n <PoolStride> n")
def max_pooling(c: Component) -> Layer:
    """max pooling over frequency"""
    grid = layout(quotient(c.InputDim, c.PoolStride), c.PoolStride)
    return Layer(c.InputDim, lambda x: pooled(x, grid, [c.PoolSize], [c.PoolSize], "ReduceMax"))


@component("Dct", "<Dim> n <DctDim> n <Reorder> b [<DctKeepDim> i]")
def dct(c: Component) -> Layer:
    """the cosine transform of each block"""
    size, count, kept = c.DctDim, quotient(c.Dim, c.DctDim), c.get("DctKeepDim", 0) or c.DctDim
    if not 0 < kept <= size:
        raise GraftError(f"it cannot keep {kept} of {size} coefficients")
    if c.Reorder and kept < size:
        raise GraftError("Kaldi scrambles the input of a Dct that both reorders and drops coefficients")
    rows, cells = np.divmod(layout(kept, size), size)
    basis = np.cos(np.pi / size * (cells + 0.5) * rows) * np.sqrt(np.where(rows, 2, 1) / size)
    if not c.Reorder:
        return Layer(c.Dim, lambda x: affine(x, basis, blocks=count))
    return Layer(
        c.Dim, lambda x: take(affine(take(x, layout(size, count).T), basis, blocks=count), layout(count, size).T)
    )


@component("Dropout", "<Dim> n <DropoutScale> f <DropoutProportion> f")
@component("AdditiveNoise", "<Dim> n <Stddev> f")
def noise(c: Component) -> Layer:
    """`x`, if it is set to add no noise; otherwise refused"""
    if c.get("Stddev", 0) or (c.get("DropoutProportion", 0) and c.DropoutScale != 1):
        raise GraftError("Kaldi adds random noise here even when testing; remove the component with nnet-am-copy")
    return Layer(c.Dim, lambda x: x)


class Nnet2:
    generation = NNET2.name
    options = ("apply_log", "divide_by_priors")

    def __init__(self, reader: Reader, *, acoustic: bool) -> None:
        """Reads what follows the token <Nnet>. An `acoustic` model has priors after the network."""
        reader.expect("<NumComponents>")
        count = reader.count()
        reader.expect("<Components>")
        self.components: dict[str, Component] = {}
        for index in range(count):
            part = NNET2.start(reader, str(index), 0)
            part.read(part.type.fields)
            part.close()
            self.components[f"{index}.{part.type.name}"] = part
            reader.subject = ""
        reader.expect("</Components>")
        reader.expect("</Nnet>")
        self.priors: Array | None = reader.vector() if acoustic else None
        if not count:
            reader.fail("the network has no components")

    def inputs(self) -> dict[str, int]:
        first = next(iter(self.components.values()))
        width = first.width or 0
        with first.blamed():
            return {"input": checked_dim(width)}

    def network(self, options: Options) -> Network:
        width = self.inputs()["input"]
        x: Signal = Features(width, (), name="input")
        for name, part in self.components.items():
            x = label(part.compute(x), name)
        # Sums of groups of probabilities are probabilities.
        kinds = [part.type.name for part in self.components.values() if not part.type.name.startswith("SumGroup")]
        logarithms = options.apply_log or not (kinds and kinds[-1].startswith("Softmax"))
        scores = Scores.of(logarithms=logarithms, less_log_priors=False)
        if options.divide_by_priors:
            scores = Scores.LOG_LIKELIHOODS if options.apply_log else Scores.LIKELIHOODS
            if self.priors is None or len(self.priors) != x.dim:
                raise GraftError("--divide-by-priors: the file has no prior for each output; give a trained .mdl file")
            x = scaled(x, 1 / self.priors.astype(np.float64))
            x = label(apply("Div", x, reduced(x, x.dim, "ReduceSum")), "priors")
        if options.apply_log:
            x = label(apply("Log", apply("Max", x, SMALLEST_PROBABILITY)), "log")
        return Network(generation=self.generation, output=x, scores=scores, input_dim=width, context=spliced_context(x))
