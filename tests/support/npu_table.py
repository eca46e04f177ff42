"""Writes the table of what the NPU takes, by asking its compiler: `python -m tests.support.npu_table`.

Each kind of node is written as `quantize` writes it, at each rank and width. It counts if the emulator runs it with
nothing left to the CPU, and gives what ONNX Runtime's CPU gives for the same file.
"""

import functools
import math
import multiprocessing
import os
import sys
from importlib import metadata

import numpy as np
import onnxruntime as ort
from onnx import parser

from onnxgraft import DType, Model
from onnxgraft.ir import Value
from onnxgraft.measuring.values import typed
from onnxgraft.ops import Builder
from onnxgraft.precision.fit import Setting
from onnxgraft.precision.histogram import Histogram
from onnxgraft.precision.npu.grid import Grid
from onnxgraft.precision.npu.layout import Layout, floats_of
from onnxgraft.precision.npu.weights import Weights
from onnxgraft.precision.npu.writing import Plan, Writer, rounded
from onnxgraft.precision.observing import NOTHING_OBSERVED
from onnxgraft.precision.twin import Twin
from onnxgraft.targets import Npu
from onnxgraft.targets.npu.operators import FLOATS, TABLE, kind_of, rank_of
from tests.support.emulator import emulated

SHAPES = (8,), (4, 8), (1, 4, 8), (1, 4, 6, 8), (1, 4, 4, 6, 8)
# The error that is allowed, as a share of the result's range.
_NEAR = {8: 1.5 / 255, 16: 0.25 / 255, FLOATS: 0.25 / 255}
# Inputs lie on it, so that no runtime rounds them in its own way.
_GRID = Grid(8, 1 / 32, 128)
_WHOLE, _PLACES = ("int64", "int32"), ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")


class Draft:
    """`s.x()` is a new input, `s.c(...)` some numbers, and `s.Relu(x)` a node."""

    def __init__(self, shape, opset):
        empty = f'<ir_version: 10, opset_import: ["": {opset}]> probe () => () {{}}'
        self.model, self.shape, self.rank = Model.from_proto(parser.parse_model(empty)), shape, len(shape)
        self.op, self.feed, self._rng = Builder(self.model.graph), {}, np.random.default_rng(0)
        self.window = [2] * (self.rank - 2)

    def c(self, *shape, kind="float32", low=None):
        if kind != "float32":
            return self._rng.integers(low or 0, 2 if kind == "bool" else 4, shape).astype(kind)
        numbers = self._rng.normal(size=shape) if low is None else self._rng.uniform(low, 0.95, shape)
        return np.asarray(np.rint(numbers / _GRID.step) * _GRID.step, kind)

    def x(self, kind="float32", shape=None, low=None):
        self.feed[name := f"x{len(self.feed)}"] = data = self.c(
            *(self.shape if shape is None else shape), kind=kind, low=low
        )
        self.model.graph.inputs += (value := Value(name, DType.of(data.dtype), data.shape),)
        return value

    def __getattr__(self, name):
        return getattr(self.op, name)


def _moving(kind):
    yield lambda s: s.Reshape(s.x(kind), [-1])
    yield lambda s: s.Flatten(s.x(kind))
    yield lambda s: s.Unsqueeze(s.x(kind, s.shape[1:]), [0])
    yield lambda s: s.Squeeze(s.x(kind, (1, *s.shape[1:])), [0])
    yield lambda s: s.Identity(s.x(kind))
    yield lambda s: s.Transpose(s.x(kind))
    yield lambda s: s.Expand(s.x(kind, (*s.shape[:-1], 1)), s.shape)
    yield lambda s: s.Tile(s.x(kind), [2] * s.rank)
    yield lambda s: s.Concat(s.x(kind), s.x(kind), axis=-1)
    yield lambda s: s.node("Split", s.x(kind), [3, 5], axis=-1, outputs=2).output
    for start, end, step in (1, 7, 1), (1, 7, 2), (7, 1, -1):
        yield lambda s, cut=([start], [end], [-1], [step]): s.Slice(s.x(kind), *cut)
    yield lambda s: s.Gather(s.x(kind), s.x("int64", (3,)), axis=-1)
    yield lambda s: s.GatherElements(s.x(kind), s.x("int64"), axis=-1)
    yield lambda s: s.Where(s.x("bool"), s.x(kind), s.x(kind))
    for mode in "constant", "reflect", "edge":
        yield lambda s, mode=mode: s.Pad(s.x(kind), [*[0] * (s.rank - 1), 2] * 2, mode=mode)
    for to in {"float32", "bool", *_WHOLE} - {kind}:
        yield lambda s, to=to: s.Cast(s.x(kind), to=int(DType.of(np.dtype(to))))


def _arithmetic(kind):
    for name in "Add Sub Mul Min Max Equal Greater GreaterOrEqual Less LessOrEqual".split():
        yield lambda s, name=name: getattr(s, name)(s.x(kind), s.x(kind))
    yield lambda s: s.Div(s.x(kind), s.x(kind, low=0.2 if kind == "float32" else 1))
    yield lambda s: s.Clip(s.x(kind), *np.array([1, 2], kind))
    yield lambda s: s.CumSum(s.x(kind), np.int64(s.rank - 1))
    for name in "Abs", "Neg", "Sign":
        yield lambda s, name=name: getattr(s, name)(s.x(kind))
    for name in "Sum Mean Max Min L2".split():
        yield lambda s, name=name: getattr(s, f"Reduce{name}")(s.x(kind), [-1])
    for name in "ArgMax", "ArgMin":
        yield lambda s, name=name: getattr(s, name)(s.x(kind), axis=-1)


def _functions():
    names = "Atan Ceil Cos Elu Erf Exp Floor Gelu HardSigmoid HardSwish LeakyRelu LogSoftmax LpNormalization Mish Relu"
    for name in f"{names} Round Selu Sigmoid Sin Softmax Softplus Softsign Tanh ThresholdedRelu".split():
        yield lambda s, name=name: getattr(s, name)(s.x())
    for name in "Asin", "Log", "Reciprocal", "Sqrt", "Tan":
        yield lambda s, name=name: getattr(s, name)(s.x(low=0.2))
    yield lambda s: s.Gelu(s.x(), approximate="tanh")
    yield lambda s: s.Pow(s.x(low=0.2), np.float32(1.5))
    yield lambda s: s.PRelu(s.x(), s.c(1, low=0.1))
    yield lambda s: s.Sum(s.x(), s.x(), s.x())
    yield lambda s: s.Mean(s.x(), s.x())
    yield lambda s: s.node("TopK", s.x(), [3], outputs=2).output
    yield lambda s: s.GatherND(s.x(), np.zeros((2, 1), np.int64))
    yield lambda s: s.ScatterND(s.x(), np.zeros((1, 1), np.int64), s.x(shape=(1, *s.shape[1:])))
    yield lambda s: s.Not(s.x("bool"))
    for name in "And", "Or", "Xor":
        yield lambda s, name=name: getattr(s, name)(s.x("bool"), s.x("bool"))


def _layers():
    yield lambda s: s.MatMul(s.x(), s.x(shape=(*s.shape[:-2], 8, 5)))
    yield lambda s: s.Gemm(s.x(), s.c(5, 8), s.c(5), transB=1)
    yield lambda s: s.Conv(s.x(), s.c(8, 4, *s.window), s.c(8))
    for options in {}, {"group": 4}, {"dilations": [2, 2]}:
        yield lambda s, options=options: s.ConvTranspose(s.x(), s.c(4, 1, *s.window), strides=s.window, **options)
    yield lambda s: s.LayerNormalization(s.x(), s.c(8), s.c(8))
    yield lambda s: s.RMSNormalization(s.x(), s.c(8))
    yield lambda s: s.InstanceNormalization(s.x(), s.c(4), s.c(4))
    yield lambda s: s.GroupNormalization(s.x(), s.c(4), s.c(4), num_groups=2)
    yield lambda s: s.LRN(s.x(), size=3)
    for name in "MaxPool", "AveragePool":
        yield lambda s, name=name: getattr(s, f"Global{name}")(s.x())
        for ceil in range(1 + (name == "MaxPool")):
            yield lambda s, name=name, ceil=ceil: getattr(s, name)(
                s.x(), kernel_shape=[3] * (s.rank - 2), strides=s.window, ceil_mode=ceil
            )
    for counted in 0, 1:
        yield lambda s, counted=counted: s.AveragePool(
            s.x(), kernel_shape=[3] * (s.rank - 2), pads=[1] * 2 * (s.rank - 2), count_include_pad=counted
        )
    yield lambda s: s.GridSample(s.x(), s.x(shape=(1, 5, 5, 2), low=-1))
    yield lambda s: s.SpaceToDepth(s.x(), blocksize=2)
    for mode in "DCR", "CRD":
        yield lambda s, mode=mode: s.DepthToSpace(s.x(), blocksize=2, mode=mode)
    ways = [{"mode": "linear"}, {"mode": "linear", "nearest_mode": "floor"}]
    ways = [way | {"coordinate_transformation_mode": places} for way in ways for places in _PLACES]
    # The other ways to take the nearest are right at some sizes only.
    for way in *ways, {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}:
        yield lambda s, way=way: s.Resize(s.x(), scales=np.float32([1, 1, *s.window[1:], 1.5]), **way)


def cases():
    for kind in "float32", "bool", *_WHOLE:
        yield from _moving(kind)
        yield from _arithmetic(kind) if kind != "bool" else ()
    yield lambda s: s.Cast(s.x("float16"), to=int(DType.FLOAT))
    yield lambda s: s.Cast(s.x(), to=int(DType.FLOAT16))
    yield from _moving("uint8")
    yield from _functions()
    yield from _layers()


class _TakingAll(Npu):
    def takes(self, node, bits):
        return True


def _run(model, feed):
    options = ort.SessionOptions()
    options.log_severity_level, options.graph_optimization_level = 4, ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return ort.InferenceSession(model.to_proto().SerializeToString(), options).run(None, feed)


def drafted(case, shape):
    """None where the case has no such rank."""
    for opset in 21, 23:
        draft = Draft(shape, opset)
        try:
            draft.model.graph.outputs = case(draft).node.outputs
            for number, value in enumerate(draft.model.graph.outputs):
                value.name = f"y{number}"
            draft.results = _run(draft.model, draft.feed)
        except Exception:  # the runtime's errors share no narrower class
            continue
        return draft
    return None


def _among_integers(model, bits):
    """Some nodes compile only while they are alone."""
    op, grid = Builder(model.graph), _GRID
    for x in floats_of(model.graph.inputs) * (bits == FLOATS):
        readers, fenced = x.readers, op.Clip(rounded(op, x, grid), np.float32(-5))
        for node in readers:
            node.replace_input(x, fenced)
    for y in floats_of(typed(model).graph.outputs[:1]):
        row = op.Reshape(rounded(op, model.graph.outputs[0], grid), [1, 1, 1, math.prod(y.shape)])
        weights = op.DequantizeLinear(np.ones((8, 1, 1, 1), np.int8), np.float32(0.1), np.int8(0))
        model.graph.outputs += (rounded(op, op.Conv(rounded(op, row, grid), weights), grid),)
    return model


def agrees(draft, bits):
    known, target = typed(draft.model), _TakingAll()
    arrays = draft.feed | {f"y{number}": data for number, data in enumerate(draft.results)}
    seen = {value: Histogram() for value in floats_of([*known.graph.inputs, *known.graph.outputs])}
    for value, histogram in seen.items():
        histogram.add(arrays[value.name].ravel())
    layout, twin = Layout(nodes := known.graph.nodes, target, lambda _: seen, ()), Twin(known, draft.model)
    weights = Weights.all_of(nodes, Setting(target, NOTHING_OBSERVED, (), {}))
    Writer(twin, layout, weights, Plan(dict.fromkeys(nodes * (bits != FLOATS), bits), (), ())).write()
    result = _among_integers(twin.finished(), bits)
    expected, got = (
        _run(result, draft.feed)[0],
        emulated(result.to_proto().SerializeToString()).run(None, draft.feed)[0],
    )
    if expected.dtype.kind != "f":
        return np.mean(expected == got) > 0.95
    return np.sqrt(np.mean((expected - got) ** 2)) <= _NEAR[bits] * np.ptp(np.append(expected, 0))


def in_a_child(question):
    """The compiler refuses with an exception, or crashes; and it prints."""

    def ask():
        for stream in 1, 2:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        sys.exit(not question())

    child = multiprocessing.get_context("fork").Process(target=ask)
    child.start()
    child.join()
    return child.exitcode == 0


def answer(draft):
    """The kind, and its rank for each width at which it is taken."""
    [node] = typed(draft.model).graph.nodes
    ask = functools.cache(lambda bits: in_a_child(functools.partial(agrees, draft, bits)))
    has_floats = bool(floats_of([*node.inputs, *node.outputs]))
    return kind_of(node), [str(rank_of(node)) * ask(bits if has_floats else FLOATS) for bits in _NEAR]


def answers(chosen):
    """For each kind, the ranks that it may have at each width."""
    found = {}
    for kind, ranks in map(answer, filter(None, (drafted(case, shape) for case in chosen for shape in SHAPES))):
        found[kind] = [{*old, *new} for old, new in zip(found.get(kind, ranks), ranks, strict=True)]
    return found


def table():
    rows = sorted((kind, *("".join(sorted(x)) or "-" for x in ranks)) for kind, ranks in answers(cases()).items())
    head = (
        f"# onnxruntime-qnn {metadata.version('onnxruntime-qnn')}: the ranks at 8 bits, at 16 and in float. "
        "Written by `python -m tests.support.npu_table`."
    )
    return "\n".join([head, *map("\t".join, rows), ""])


if __name__ == "__main__":
    TABLE.write_text(table(), "utf-8")
