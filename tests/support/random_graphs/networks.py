"""Random networks for quantising: wide layers, and all that stands between them in trained models.

    network = random_network(seed)
    onnxgraft.quantize(network.model, feed=network.feeds(8))

A feed holds ordinary inputs. A `hard` one has what users meet and samples lack: padding, silence, a state that is not
zero, and items of unequal loudness.
"""

import dataclasses
import itertools
import random

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

ROWS, IMAGES = [], []
ROWS_HEADS, IMAGE_HEADS = [], []
_TIME, _SIDE = 24, 12


def block(*lists, weight=1):
    def register(function):
        for blocks in lists:
            blocks.extend([function] * weight)
        return function

    return register


@dataclasses.dataclass(repr=False)
class Network:
    seed: int
    model: onnx.ModelProto
    # The names of the functions that built it.
    blocks: list
    # For each input, a function of a generator and of whether the feed is to be hard.
    makers: dict
    # The initializers that are weights, and the nodes that read them.
    weights: list
    layers: list
    # The parts of the output that must each be right, and what it stands for.
    parts: list
    kind: str

    def feeds(self, count, first=0, hard=False):
        rngs = (np.random.default_rng([self.seed, number]) for number in range(first, first + count))
        return [{name: make(rng, hard) for name, make in self.makers.items()} for rng in rngs]

    def __repr__(self):
        return f"seed {self.seed}: {' '.join(self.blocks)}"


class Sketch:
    """`s.Relu(x)` adds a node. Arrays and numbers become constants. Blocks take `x` and give the next."""

    def __init__(self, seed):
        self.rng, self.noise = random.Random(seed), np.random.default_rng(seed)
        self.opset = self.rng.choice([13, 14, 17, 17, 18, 19, 21])
        self.nodes, self.initializers, self.inputs, self.makers = [], [], [], {}
        self.weights, self.layers, self.parts, self.kind = [], [], [...], "numbers"
        self._numbers, self.size = itertools.count(), self.rng.choice([1, 1, 2])
        self.batch = "N" if self.size > 1 or self.chance(0.5) else 1

    def chance(self, probability):
        return self.rng.random() < probability

    def one_of(self, *choices):
        return self.rng.choice(choices)

    def normal(self, *shape, size=1.0):
        return (self.noise.standard_normal(shape) * size).astype(np.float32)

    def const(self, data):
        array = np.float32(data) if type(data) is float else np.asarray(data)
        self.initializers.append(numpy_helper.from_array(array, name := f"c{next(self._numbers)}"))
        return name

    def weight(self, data):
        self.weights.append(name := self.const(data))
        return name

    def input(self, shape, make, dtype=TensorProto.FLOAT, name=None):
        """`make` takes a generator, the shape with its batch, and whether the feed is hard."""
        name = name or f"in{next(self._numbers)}"
        self.inputs.append(helper.make_tensor_value_info(name, dtype, [self.batch, *shape]))
        kind = helper.tensor_dtype_to_np_dtype(dtype)
        self.makers[name] = lambda rng, hard: np.asarray(make(rng, (self.size, *shape), hard), kind)
        return name

    def __getattr__(self, op):
        if not op[0].isupper():
            raise AttributeError(op)

        def add(*inputs, **attributes):
            name = f"v{next(self._numbers)}"
            operands = [x if isinstance(x, str) else self.const(x) for x in inputs]
            self.nodes.append(helper.make_node(op, operands, [name], f"{op}_{name}", **attributes))
            if set(operands) & set(self.weights) and op not in ("Transpose", "Cast"):
                self.layers.append(self.nodes[-1].name)
            return name

        return add

    def reduced(self, op, x):
        """Over the last axis."""
        is_input = self.opset >= 18 or op == "ReduceSum"
        return getattr(self, op)(x, [-1]) if is_input else getattr(self, op)(x, axes=[-1])

    def product(self, x, outputs, gains=1):
        """As exporters spell one. `gains` are those of the input's channels, which the weights undo."""
        w = (self.normal(self.width, outputs, size=self.width**-0.5) / np.reshape(gains, (-1, 1))).astype(np.float32)
        match self.one_of(*["plain"] * 5, "turned", "einsum", "stacked", "half", "tiny", "gemm"):
            case "turned":
                return self.MatMul(x, self.Transpose(self.weight(w.T)))
            case "einsum":
                return self.Einsum(x, self.weight(w), equation="btd,dk->btk")
            case "stacked":
                return self.MatMul(x, self.weight(w[None]))
            case "half":
                return self.MatMul(x, self.Cast(self.weight(w.astype(np.float16)), to=1))
            case "tiny":
                return self.Mul(
                    self.MatMul(self.Identity(x), self.weight(w * np.float32(1e-7))), self.Abs(self.scale())
                )
            case "gemm":
                rows = self.Gemm(self.Reshape(x, [-1, self.width]), self.weight(w.T), self.normal(outputs), transB=1)
                return self.Reshape(rows, [-1, _TIME, outputs])
        return self.MatMul(x, self.weight(w))

    def scale(self):
        """A huge factor that cannot be folded into the weights."""
        return self.input([1, 1], lambda _, shape, __: np.full(shape, 1e7))

    def conv(self, x, outputs, side=3, groups=1):
        w = self.normal(outputs, self.width // groups, side, side, size=(self.width // groups * side**2) ** -0.5)
        bias = [self.normal(outputs, size=0.3)] * self.chance(0.6)
        return self.Conv(x, self.weight(w), *bias, pads=[side // 2] * 4, group=groups)

    def gains(self):
        return np.exp(self.normal(self.width, size=self.one_of(0.2, 1.0))) * np.where(
            self.normal(self.width) > 2.2, 30, 1
        )


# Rows: [batch, time, width]


@block(ROWS, weight=4)
def dense(s, x):
    y = s.product(x, width := s.one_of(s.width, 64, 128, 256, 200))
    s.width = width
    y = s.Add(y, s.normal(width, size=0.3)) if s.chance(0.6) else y
    return getattr(s, s.one_of("Relu", "Tanh", "Identity", "Softplus"))(y)


def _normalized(s, x, gains, shifts):
    epsilon = s.one_of(1e-5, 1e-12)
    if s.opset >= 17 and s.chance(0.7):
        return s.LayerNormalization(x, gains, shifts, epsilon=epsilon)
    centred = s.Sub(x, s.reduced("ReduceMean", x))
    spread = s.Sqrt(s.Add(s.reduced("ReduceMean", s.Pow(centred, 2.0)), epsilon))
    return s.Add(s.Mul(s.Div(centred, spread), gains), shifts)


@block(ROWS, weight=4)
def uneven_norm(s, x):
    gains = s.gains().astype(np.float32)
    n = _normalized(s, x, gains, s.normal(s.width) * gains * np.float32(s.one_of(0, 0.5)))
    branches = [s.product(n, s.width, gains) for _ in range(s.one_of(1, 2))]
    return s.Sum(*branches, *[x] * s.chance(0.5))


@block(ROWS, weight=3)
def massive_channels(s, x):
    """They are huge in a few rows and carry those, so the weights cannot take their size over."""
    x, s.width = s.product(x, 256), 256
    x = _normalized(s, x, np.ones(256, np.float32), np.zeros(256, np.float32))
    gains = np.where(np.arange(256) % 100 == 7, 400, 0).astype(np.float32)
    return s.Tanh(s.product(s.Add(x, s.Mul(s.Relu(s.Sub(x, 2.0)), gains)), 256))


@block(ROWS)
def residual_of_a_norm(s, x):
    """The optimiser makes it Gemm(n, w, n)."""
    gains = np.exp(s.normal(s.width))
    n = _normalized(s, s.Reshape(x, [-1, s.width]), gains, s.normal(s.width))
    y = s.Add(s.MatMul(n, s.weight(s.normal(s.width, s.width, size=0.3 * s.width**-0.5))), n)
    return s.Tanh(s.Reshape(s.Mul(y, 0.3), [-1, _TIME, s.width]))


@block(ROWS)
def cell(s, x):
    """One product is the other's bias."""
    rows, (w, v) = (
        s.Reshape(x, [-1, s.width]),
        (s.weight(s.normal(s.width, s.width, size=0.7 * s.width**-0.5)) for _ in "wv"),
    )
    return s.Reshape(s.Tanh(s.Gemm(s.Tanh(rows), v, s.Gemm(rows, w))), [-1, _TIME, s.width])


@block(ROWS)
def shared_weights(s, x):
    w = s.weight(s.normal(s.width, s.width, size=s.width**-0.5))
    return s.MatMul(s.Tanh(s.MatMul(x, w)), s.Transpose(w) if s.chance(0.5) else w)


def _padding(rng, shape, hard):
    valid = np.arange(_TIME) < (_TIME - 5 if hard else _TIME)
    return np.broadcast_to(np.outer(valid, valid), shape)


@block(ROWS, weight=2)
def masked_attention(s, x):
    scores = s.Mul(s.MatMul(s.product(s.Tanh(x), s.width), s.Transpose(s.Tanh(x), perm=[0, 2, 1])), s.width**-0.5)
    is_whole = s.chance(0.5)
    mask = s.input([_TIME, _TIME], _padding, TensorProto.INT64 if is_whole else TensorProto.FLOAT)
    masked = s.Add(scores, s.Mul(s.Sub(1.0, s.Cast(mask, to=1) if is_whole else mask), -3e38))
    return s.Add(x, s.MatMul(s.Softmax(masked), x))


@block(ROWS)
def bias_beside_a_mask(s, x):
    table = s.normal(_TIME, s.width) - np.float32(1e4) * (s.normal(_TIME, s.width) > 0.5)
    return s.Mul(s.Softmax(s.Add(s.Tanh(x), table)), s.width / 3)


@block(ROWS)
def divisors(s, x):
    spread = np.exp(s.normal(_TIME, s.width, size=2))
    return s.Tanh(
        s.Div(s.Mul(x, s.input([_TIME, s.width], lambda _, shape, __: np.broadcast_to(spread, shape))), spread)
    )


@block(ROWS)
def log_with_an_epsilon(s, x):
    silent = s.input([_TIME, 1], lambda _, shape, hard: np.broadcast_to(np.arange(_TIME)[:, None] >= hard, shape))
    return s.Mul(s.Log(s.Add(s.Mul(s.Softplus(x), silent), 1e-10)), 0.2)


@block(ROWS)
def guarded_logit(s, x):
    p = s.Clip(s.Sigmoid(s.Mul(x, 6.0)), 1e-4, 1 - 1e-4)
    return s.Mul(s.Log(s.Div(p, s.Sub(1.0, p))), 0.2)


@block(ROWS)
def phase(s, x):
    times = s.input([_TIME, 1], lambda rng, shape, _: rng.uniform(500, 1000, shape))
    angles = s.Mul(
        s.CumSum(times, np.int64(1)) if s.chance(0.5) else times, np.logspace(0, -3, s.width, dtype=np.float32)
    )
    return s.Add(x, s.Sin(angles))


@block(ROWS)
def computed_index(s, x):
    places = s.input([_TIME, s.width], lambda rng, shape, _: (rng.integers(0, 4095, shape) + 0.5) / 4095)
    scaled = s.Mul(s.Add(places, s.Mul(s.Tanh(x), 0.0)), 4095.0)
    return s.Add(x, s.Gather(s.normal(4096), s.Cast(s.Floor(scaled), to=7)))


@block(ROWS)
def scatter(s, x):
    if s.opset < 16:
        return x
    places = s.input([_TIME, s.width], lambda rng, shape, _: rng.integers(0, _TIME, shape), TensorProto.INT64)
    return s.Mul(s.ScatterElements(x, places, s.Relu(x), axis=1, reduction="add"), 0.5)


@block(ROWS)
def embedding(s, x):
    ids = s.input([_TIME], lambda rng, shape, _: rng.integers(0, 100, shape), TensorProto.INT64)
    return s.Add(x, s.Gather(s.weight(s.normal(100, s.width)), ids))


@block(ROWS)
def in_a_branch(s, x):
    outer, branches = s.nodes, []
    for _ in range(2):
        s.nodes = []
        y = s.Tanh(s.MatMul(x, s.weight(s.normal(s.width, s.width, size=s.width**-0.5))))
        branches.append(helper.make_graph(s.nodes, y, [], [helper.make_tensor_value_info(y, 1, [None] * 3)]))
    s.nodes = outer
    flag = s.input(
        [], lambda rng, shape, _: np.full(shape, rng.bit_generator.seed_seq.entropy[1] % 4 < 2), TensorProto.BOOL
    )
    return s.If(s.Gather(flag, np.int64(0)), then_branch=branches[0], else_branch=branches[1])


@block(ROWS)
def quantized_already(s, x):
    step, zero = s.const(1 / 127), s.const(np.uint8(128))
    rounded = s.DequantizeLinear(s.QuantizeLinear(s.Tanh(x), step, zero), step, zero)
    return s.product(s.Reshape(rounded, [-1, _TIME, s.width]), s.width)


@block(ROWS_HEADS, weight=3)
def plain_rows(s, x):
    return s.product(x, 64)


@block(ROWS_HEADS)
def offset(s, x):
    return s.Add(s.product(x, 64), s.normal(64, size=s.one_of(0, 30)) + np.float32(100))


@block(ROWS_HEADS)
def anchors(s, x):
    return s.Sub(s.noise.uniform(0, 80, (_TIME, 256)).round().astype(np.float32), s.product(x, 256))


@block(ROWS_HEADS)
def classes(s, x):
    s.kind = "probabilities"
    return s.Softmax(s.Mul(s.product(x, 64), 2.0))


@block(ROWS_HEADS)
def best_class(s, x):
    s.kind = "choices"
    return s.ArgMax(s.product(x, 64), axis=2)


# Images: [batch, width, side, side]


@block(IMAGES, weight=4)
def convolution(s, x):
    y = s.conv(x, width := s.one_of(32, 48, 64), s.one_of(1, 3, 3), s.one_of(1, 1, 1, 4))
    s.width = width
    return s.one_of(s.Relu, s.Relu, lambda y: s.Clip(y, 0.0, 6.0), s.Tanh, s.Identity)(y)


@block(IMAGES)
def depthwise(s, x):
    return s.conv(x, s.width, 5, s.width)


@block(IMAGES)
def residual(s, x):
    return s.Relu(s.Add(s.conv(s.Relu(s.conv(x, s.width)), s.width), x))


@block(IMAGES)
def joined(s, x):
    y = s.Concat(s.conv(x, 32), s.Relu(s.conv(x, 32, 1)), axis=1)
    s.width = 64
    return y


@block(IMAGES)
def pooled(s, x):
    window = {"kernel_shape": [3, 3], "pads": [1] * 4} | ({"dilations": [1, 1]} if s.opset >= 19 else {})
    return s.one_of(s.MaxPool, s.AveragePool)(s.conv(x, s.width), **window)


@block(IMAGES)
def transposed_with_uneven_outputs(s, x):
    gains, groups = np.logspace(-2, 1, s.width, dtype=np.float32), s.one_of(1, 2)
    w = s.normal(groups, s.width // groups, s.width // groups, 3, 3, size=(9 * s.width / groups) ** -0.5)
    w = (w * gains.reshape(groups, 1, -1, 1, 1)).reshape(s.width, -1, 3, 3)
    y = s.Relu(s.ConvTranspose(x, s.weight(w), pads=[1] * 4, group=groups))
    return s.Tanh(s.Div(y, s.input([s.width, 1, 1], lambda _, shape, __: np.broadcast_to(gains[:, None, None], shape))))


@block(IMAGES)
def shared_filter(s, x):
    w = s.weight(s.normal(s.width, s.width, 3, 3, size=(9 * s.width) ** -0.5))
    return s.Conv(s.Relu(s.Conv(x, w, pads=[1] * 4)), w, pads=[1] * 4)


@block(IMAGES)
def state(s, x):
    """Samples of first chunks have zeros there."""
    cache = s.input([s.width, _SIDE, _SIDE], lambda rng, shape, hard: rng.standard_normal(shape) * hard)
    return s.Add(s.conv(x, s.width), s.conv(cache, s.width))


@block(IMAGES)
def infinite_mask(s, x):
    mask = s.input([1, _SIDE, _SIDE], lambda rng, shape, _: np.where(rng.random(shape) > 0.7, -np.inf, 0))
    return s.Relu(s.Add(s.conv(x, s.width), mask))


@block(IMAGE_HEADS, weight=2)
def plain_image(s, x):
    return s.conv(x, 32)


@block(IMAGE_HEADS)
def boxes_and_scores(s, x):
    s.parts = [np.s_[:, :4], np.s_[:, 4:]]
    return s.Concat(s.Mul(s.conv(x, 4), 640.0), s.Sigmoid(s.Sub(s.Mul(s.conv(x, 16), 3.0), 5.0)), axis=1)


def random_network(seed):
    s = Sketch(seed)
    is_image = s.chance(0.35)
    s.width = s.one_of(32, 64) if is_image else s.one_of(64, 128, 256, 256)

    def first_input(rng, shape, hard):
        # Scales that are fixed from a feed hold for pictures, whose brightness is bounded.
        loudness = [1, 1 / 30][: shape[0]] if hard and not is_image else [1] * shape[0]
        return rng.standard_normal(shape) * np.reshape(loudness, (-1, *[1] * (len(shape) - 1)))

    x = s.input([s.width, _SIDE, _SIDE] if is_image else [_TIME, s.width], first_input, name="x")
    blocks = [
        *s.rng.choices(IMAGES if is_image else ROWS, k=s.rng.randint(1, 4)),
        s.rng.choice(IMAGE_HEADS if is_image else ROWS_HEADS),
    ]
    for build in blocks:
        x = build(s, x)
    dtype = TensorProto.INT64 if s.kind == "choices" else TensorProto.FLOAT
    output = helper.make_tensor_value_info(x, dtype, [None] * (4 if is_image else 3))
    graph = helper.make_graph(s.nodes, "network", s.inputs, [output], s.initializers)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", s.opset)], ir_version=10)
    return Network(seed, model, [build.__name__ for build in blocks], s.makers, s.weights, s.layers, s.parts, s.kind)
