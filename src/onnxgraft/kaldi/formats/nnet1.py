"""nnet1: a chain of components, each of which starts with its dimensions."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np

from onnxgraft.errors import GraftError, GraftWarning
from onnxgraft.io.kaldi import Reader, opened
from onnxgraft.ir import Array, Value
from onnxgraft.kaldi.formats import common
from onnxgraft.kaldi.formats.components import Component, Generation, Layer
from onnxgraft.kaldi.options import Options
from onnxgraft.kaldi.signals import availability
from onnxgraft.kaldi.signals.algebra import add, affine, append, apply, mapped, scaled, select, share, shift, split
from onnxgraft.kaldi.signals.blocks import SMALLEST_PROBABILITY, convolved, layout, pooled, quotient, reduced, take
from onnxgraft.kaldi.signals.kinds import ClampedSplice, Features, Feedback, Signal, label
from onnxgraft.kaldi.signals.network import Network, Scores, spliced_context
from onnxgraft.ops import Builder

NNET1 = Generation("nnet1")
component = NNET1.component

_RATES = "<LearnRateCoef> f <BiasLearnRateCoef> f"
_LSTM = f"{{<CellDim> n {_RATES} <CellClip> f <DiffClip> f <CellDiffClip> f <GradClip> f <ClipGradient> f}}"
_POOL = "{<PoolSize> n <PoolStep> n <PoolStride> n}"
_DEFAULT_CELL_CLIP = 50.0
_RAREST_CLASS = 1e-10

for _operator in ("Sigmoid", "Tanh"):
    component(_operator)(common.elementwise(_operator, "InputDim"))
component("Softmax HiddenSoftmax")(common.elementwise("Softmax", "InputDim"))


@component("AffineTransform", f"{{{_RATES} <MaxNorm> f}} Weights=M Bias=V")
def dense(c: Component) -> Layer:
    """`W x + b`"""
    return common.product(c.Weights, c.Bias)


@component("LinearTransform", "[<LearnRateCoef> f] Weights=M")
def linear(c: Component) -> Layer:
    """`W x`"""
    return common.product(c.Weights)


@component("AddShift", "[<LearnRateCoef> f] Shift=V")
def add_shift(c: Component) -> Layer:
    """an offset for each column"""
    return Layer(len(c.Shift), lambda x: scaled(x, offset=c.Shift))


@component("Rescale", "[<LearnRateCoef> f] Scale=V")
def rescale(c: Component) -> Layer:
    """a scale for each column"""
    return Layer(len(c.Scale), lambda x: scaled(x, c.Scale))


@component("Dropout", "{<DropoutRate> f <DropoutRetention> f}")
def dropout(c: Component) -> Layer:
    """`x`"""
    return Layer(c.InputDim, lambda x: x)


@component("ParametricRelu", "{<AlphaLearnRateCoef> f <BetaLearnRateCoef> f} Alpha=V Beta=V")
def parametric_relu(c: Component) -> Layer:
    """one slope for each column above zero, and another below"""
    above, below = (slopes.reshape(c.InputDim).astype(np.float32) for slopes in (c.Alpha, c.Beta))

    def build(op: Builder, x: Value) -> Value:
        return op.Mul(x, op.Where(op.Less(x, 0.0), below, above))

    return Layer(c.InputDim, lambda x: mapped(x.dim, build, x))


@component("LengthNormComponent")
def length_norm(c: Component) -> Layer:
    """`x` over its 2-norm"""
    return Layer(c.InputDim, lambda x: apply("Div", x, reduced(x, x.dim, "ReduceL2")))


@component("BlockSoftmax", "Sizes=IV")
def block_softmax(c: Component) -> Layer:
    """`Softmax` within runs of columns"""
    return Layer(c.InputDim, lambda x: append(apply("Softmax", block) for block in split(x, c.Sizes.tolist())))


@component("Copy", "Columns=IV")
def copy(c: Component) -> Layer:
    """chosen columns"""
    if c.Columns.min() < 1:
        raise GraftError("its columns are numbered from 1")
    return Layer(c.InputDim, lambda x: take(x, c.Columns - 1))


@component("Splice", "Offsets=IV")
def splice(c: Component) -> Layer:
    """several frames side by side"""
    return Layer(c.InputDim, lambda x: ClampedSplice(x.dim * len(c.Offsets), (x,), c.Offsets.tolist()))


@component(
    "ConvolutionalComponent",
    f"{{<PatchDim> n <PatchStep> n <PatchStride> n {_RATES} <MaxNorm> f}} <Filters> M <Bias> V",
)
def convolution(c: Component) -> Layer:
    """convolution over frequency"""
    return Layer(c.InputDim, lambda x: convolved(x, common.patches_1d(c, x.dim), c.Filters, c.Bias))


def _pooling(c: Component, operator: str) -> Layer:
    grid = layout(quotient(c.InputDim, c.PoolStride), c.PoolStride)
    return Layer(c.InputDim, lambda x: pooled(x, grid, [c.PoolSize], [c.PoolStep], operator))


@component("MaxPoolingComponent", _POOL)
def max_pooling(c: Component) -> Layer:
    """max pooling over frequency"""
    return _pooling(c, "ReduceMax")


@component("AveragePoolingComponent", _POOL)
def average_pooling(c: Component) -> Layer:
    """average pooling over frequency"""
    return _pooling(c, "ReduceMean")


def _recurrence(dims: Iterable[int], delay: int, step: Callable[..., list[Signal]]) -> Signal:
    """`step` makes new states from the old ones, which are zero outside the utterance. Gives the last."""
    states = [Feedback(dim, ()) for dim in dims]
    inside = availability.shifted(availability.FEATURES, delay)
    news = step(*(select(inside, shift(state, delay)) for state in states))
    for state, new in zip(states, news, strict=True):
        if new.dim != state.dim:
            raise GraftError(f"its weights make {new.dim} outputs, not {state.dim}")
        share(new)
        state.operands = (new,)
    return news[-1]


@component("RecurrentComponent", f"{{<GradClip> f <DiffClip> f {_RATES}}} W=M U=M Bias=V")
def recurrent(c: Component) -> Layer:
    """`tanh(W x + U y + b)`, with the last output `y`"""

    def formula(x: Signal) -> Signal:
        return _recurrence(
            [c.OutputDim], -1, lambda old: [apply("Tanh", add(affine(x, c.W, c.Bias), affine(old, c.U)))]
        )

    return Layer(c.InputDim, formula)


def _lstm_arrays(side: str) -> str:
    return f"{side}W=M {side}U=M {side}Bias=V {side}I=V {side}F=V {side}O=V {side}Projection=M"


def _lstm(c: Component, side: str, delay: int, x: Signal) -> Signal:
    w, u, bias, *peepholes, projection = (c.fields[array.partition("=")[0]] for array in _lstm_arrays(side).split())

    def step(old_cell: Signal, old_output: Signal) -> list[Signal]:
        g, i, f, o = split(add(affine(x, w, bias), affine(old_output, u)), [c.CellDim] * 4)
        cell, output = common.lstm_cell([i, f, g, o], old_cell, peepholes, clip=c.get("CellClip", _DEFAULT_CELL_CLIP))
        return [cell, affine(output, projection)]

    return _recurrence([c.CellDim, len(projection)], delay, step)


@component("LstmProjected LstmProjectedStreams", f"{_LSTM} {_lstm_arrays('Forward')}")
def lstm(c: Component) -> Layer:
    """an LSTM with peepholes and a projection"""
    return Layer(c.InputDim, lambda x: _lstm(c, "Forward", -1, x))


@component("BlstmProjected BlstmProjectedStreams", f"{_LSTM} {_lstm_arrays('Forward')} {_lstm_arrays('Backward')}")
def blstm(c: Component) -> Layer:
    """such an LSTM in each direction"""

    def formula(x: Signal) -> Signal:
        share(x)
        return append([_lstm(c, "Forward", -1, x), _lstm(c, "Backward", 1, x)])

    return Layer(c.InputDim, formula)


@component("ParallelComponent", "<NestedNnetCount> n")
def parallel(c: Component) -> Layer:
    """networks side by side, each on its share of the columns"""

    def formula(x: Signal) -> Signal:
        shares = split(x, [net.input_dim for net in c.Nets])
        return append(net.compute(part) for net, part in zip(c.Nets, shares, strict=True))

    return Layer(c.InputDim, formula)


class Nnet1:
    generation = NNET1.name
    options = ("apply_log", "no_softmax", "feature_transform", "class_frame_counts")
    priors = None

    def __init__(self, reader: Reader, *, enclosed: bool, prefix: str = "", depth: int = 0) -> None:
        """Reads components up to </Nnet>, which may be missing if no <Nnet> has `enclosed` them."""
        self.components: dict[str, Component] = {}
        while not reader.accept("</Nnet>") and (enclosed or reader.peek()):
            name = f"{prefix}{len(self.components) + 1}"
            part = NNET1.start(reader, name, depth)
            part.read(f"OutputDim=n InputDim=n {part.type.fields}")
            if "NestedNnetCount" in part.fields:
                part.fields["Nets"] = [self._nested(reader, name, depth) for _ in range(part.NestedNnetCount)]
                part.children = [child for net in part.Nets for child in net.components.values()]
                reader.expect("</ParallelComponent>")
            reader.accept("<!EndOfComponent>")
            self.components[f"{name}.{part.type.name}"] = part
            reader.subject = ""

    @staticmethod
    def _nested(reader: Reader, name: str, depth: int) -> Nnet1:
        reader.expect("<NestedNnet>")
        prefix = f"{name}.{reader.integer()}."
        reader.accept("<Nnet>")
        return Nnet1(reader, enclosed=True, prefix=prefix, depth=depth + 1)

    @property
    def input_dim(self) -> int:
        if not self.components:
            raise GraftError("the network has no components")
        return int(next(iter(self.components.values())).InputDim)

    def inputs(self) -> dict[str, int]:
        return {"input": self.input_dim}

    def compute(self, x: Signal, *, drop_last: bool = False) -> Signal:
        for name, part in list(self.components.items())[: len(self.components) - drop_last]:
            if x.dim != part.InputDim:
                with part.blamed():
                    raise GraftError(f"it takes {part.InputDim} columns, and its input has {x.dim}")
            x = label(part.compute(x), name)
        return x

    def network(self, options: Options) -> Network:
        if options.apply_log and options.no_softmax:
            raise GraftError("--apply-log and --no-softmax exclude each other; each gives logarithms")
        width = self.input_dim
        x: Signal = Features(width, (), name="input")
        if options.feature_transform:
            with opened(options.feature_transform) as reader:
                transform = Nnet1(reader, enclosed=reader.accept("<Nnet>"), prefix="transform.")
                width = transform.input_dim if transform.components else width
                x = transform.compute(Features(width, (), name="input"))
        has_softmax = next(reversed(self.components.values())).type.name in ("Softmax", "BlockSoftmax")
        if options.no_softmax and not has_softmax:
            warnings.warn("--no-softmax changes nothing, as the last layer is no softmax", GraftWarning, stacklevel=2)
        x = self.compute(x, drop_last=options.no_softmax and has_softmax)
        if options.apply_log:
            x = label(apply("Log", scaled(x, offset=SMALLEST_PROBABILITY)), "log")
        if options.class_frame_counts:
            if has_softmax and not (options.apply_log or options.no_softmax):
                advice = "log priors are subtracted from probabilities; add --no-softmax or --apply-log"
                warnings.warn(advice, GraftWarning, stacklevel=2)
            x = label(scaled(x, offset=-_log_priors(options.class_frame_counts, x.dim)), "priors")
        logarithms = options.apply_log or options.no_softmax or not has_softmax
        scores = Scores.of(logarithms=logarithms, less_log_priors=bool(options.class_frame_counts))
        return Network(generation=self.generation, output=x, scores=scores, input_dim=width, context=spliced_context(x))


def _log_priors(path: Path, dim: int) -> Array:
    with opened(path) as reader:
        counts = reader.vector().astype(np.float64)
        if len(counts) != dim:
            raise GraftError(f"it has {len(counts)} counts, and the network has {dim} outputs")
        if not counts.sum() > 0:
            raise GraftError("it counts no frames")
    shares = counts / counts.sum()
    # A huge prior keeps the decoder away from classes that were never seen.
    huge = np.sqrt(np.finfo(np.float32).max)
    return np.asarray(np.where(shares < _RAREST_CLASS, huge, np.log(shares + SMALLEST_PROBABILITY)))
