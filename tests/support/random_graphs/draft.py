"""A graph under construction, whose values are known on several feeds."""

import copy
import dataclasses
import functools
import itertools

import numpy as np
from onnx import defs, helper, numpy_helper

from tests.support.oracle import graphs
from tests.support.random_graphs.running import load, meets_runtime_fault, run_or_none

# The feeds: plain; with sizes of 1 and equal names of unequal size; with sizes of 0; with NaN and infinity.
PLAIN, UNEVEN, EMPTY, SPECIAL = FEEDS = range(4)
FLOATS = ("float32",) * 8 + ("float64", "float16")
ANY_TYPE = (*FLOATS, "int64", "int64", "int32", "bool", "uint8", "int8")
_ROUNDING = {"float16": 4e-3, "float32": 2e-5, "float64": 1e-6}
_LARGEST_COUNT, _LARGEST_NUMBER = 4096, 2000
# On multiples of 1/256 these round nothing, in whatever order they are computed.
_EXACT = frozenset(
    "Abs Add Cast CastLike Ceil Clip Concat ConstantOfShape Dropout Expand Flatten Floor Gather Identity Max Min Mul "
    "Neg Pad Relu Reshape Round Sign Slice Split Squeeze Sub Tile Transpose Unsqueeze Where".split()
)
# A pattern adds a few nodes to a draft.
PATTERNS = []


def pattern(weight=1):
    def register(function):
        PATTERNS.extend([function] * weight)
        return function

    return register


class RejectedError(Exception):
    """The pattern does not run here."""


def need(condition):
    if not condition:
        raise RejectedError


@dataclasses.dataclass(eq=False)
class Sample:
    """A value, with its data on each feed that has run so far."""

    name: str
    arrays: dict
    # The relative error that rounding may have caused. Only values without any go into steps and poles.
    error: float = 0.0
    peak: float = 1.0
    is_constant: bool = False

    dtype = property(lambda self: self.arrays[PLAIN].dtype)
    shape = property(lambda self: self.arrays[PLAIN].shape)
    rank = property(lambda self: len(self.shape))
    slack = property(lambda self: self.error * self.peak)

    def is_fixed(self, axis):
        return len({array.shape[axis] for array in self.arrays.values()}) == 1

    def info(self):
        return helper.make_tensor_value_info(self.name, type_code(self.dtype), [None] * self.rank)


def type_code(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


@functools.cache
def _operands(op, opset):
    """The positions of an operator's inputs, and the types of its attributes."""
    if not defs.has(op, opset) or (schema := defs.get_schema(op, opset)).deprecated:
        return None
    return {formal.name: i for i, formal in enumerate(schema.inputs)}, {n: a.type for n, a in schema.attributes.items()}


class Draft:
    """`d.Relu(x)` adds a node. A keyword becomes an attribute or an input, as the opset wants."""

    def __init__(self, rng, opset, patterns, constant):
        self.rng, self.opset, self.patterns, self.constant = rng, opset, patterns, constant
        self.root, self.depth, self.in_function = self, 0, False
        self.nodes, self.initializers, self.made, self.visible = [], [], [], []
        self.inputs, self.functions, self.samples, self.feeds = [], [], {}, set(FEEDS[: 1 if constant else None])
        self.domains = set()
        self._numbers, self._noise = itertools.count(), np.random.default_rng(rng.getrandbits(32))
        choices = ((2, 3, 4, 6), (1, 1, 2, 5), (0, 0, 1, 3), (1, 2, 4))
        self._sizes = [{name: rng.choice(sizes) for name in "NTM"} for sizes in choices]

    def inner(self, inputs=(), *, function=False):
        """A draft of a subgraph or function."""
        inner = copy.copy(self)
        inner.depth, inner.in_function = self.depth + 1, function or self.in_function
        inner.nodes, inner.initializers, inner.made = [], [], []
        inner.visible = [*([] if function else self.visible), *inputs]
        return inner

    def grow(self, steps):
        for _ in range(steps * 4):
            lists = (self.nodes, self.initializers, self.made, self.visible)
            lengths = list(map(len, lists))
            self._miss_rate = self.one_of(0, 0.1, 0.25)
            try:
                self.rng.choice(self.patterns)(self)
            except RejectedError:
                for items, length in zip(lists, lengths, strict=True):
                    del items[length:]
                continue
            if not (steps := steps - 1):
                return

    # Choices

    def chance(self, probability):
        return self.rng.random() < probability

    def one_of(self, *choices):
        return self.rng.choice(choices)

    def nearly(self, usual, *misses):
        """What a rule looks for, or now and then what it must not mistake for that."""
        return self.rng.choice(misses) if self.chance(self._miss_rate) else usual

    def maybe(self, *choices):
        """An optional operand."""
        return self.rng.choice(choices) if self.chance(0.5) else None

    def either_way(self, op, a, b):
        return self.node(op, *self.rng.sample([a, b], 2))[0]

    def signed(self, axis, rank):
        return axis - rank if self.opset >= 11 and self.chance(0.4) else axis

    def axis(self, rank):
        need(rank)
        return self.signed(self.rng.randrange(rank), rank)

    def axes(self, rank):
        need(rank)
        return [self.signed(axis, rank) for axis in self.rng.sample(range(rank), self.rng.randint(1, min(rank, 3)))]

    # Values

    def sample(self, arrays, **traits):
        sample = Sample(f"v{next(self._numbers)}", arrays, **traits)
        self.samples[sample.name] = sample
        return sample

    def noise(self, shape, dtype):
        if (dtype := np.dtype(dtype)).kind == "f":
            return np.asarray(self._noise.integers(-12, 13, shape) / 4, dtype)
        low, high = {"b": (0, 2), "u": (0, 10), "i": (-6, 7)}[dtype.kind]
        return np.asarray(self._noise.integers(low, high, shape), dtype)

    def const(self, data, dtype=None):
        array = np.asarray(data, dtype)
        sample = self.sample(dict.fromkeys(FEEDS, array), is_constant=True)
        tensor = numpy_helper.from_array(array, sample.name)
        if self.in_function or (self.chance(0.2) and (self.opset >= 9 or array.dtype.kind == "f")):
            self.nodes.append(helper.make_node("Constant", [], [sample.name], value=tensor))
        else:
            self.initializers.append(tensor)
        return sample

    def weights(self, shape, dtype="float32"):
        return self.const(self.noise(shape, dtype))

    def fresh(self, dtype, shape):
        """A new input, or a constant. A name in `shape` is a size that varies."""
        arrays = {}
        for feed in FEEDS:
            sizes = [self._sizes[feed].get(size, size) for size in shape]
            if feed == UNEVEN and self.chance(0.3):
                sizes = [self.one_of(1, 2, 3) if isinstance(size, str) else size for size in shape]
            array = arrays[feed] = self.noise(sizes, dtype)
            if array.dtype.kind == "f" and array.size and (feed == SPECIAL or (self.constant and self.chance(0.1))):
                array.flat[self.rng.randrange(array.size)] = self.one_of(np.nan, np.inf, -np.inf, -0.0)
        if self.constant or self.in_function or self.chance(0.08):
            return self.const(arrays[EMPTY if self.chance(0.05) else PLAIN])
        sample = self.sample(arrays)
        default = numpy_helper.from_array(self.noise(sample.shape, dtype), sample.name) if self.chance(0.05) else None
        declared = [None if isinstance(size, str) and self.chance(0.1) else size for size in shape]
        self.inputs.append((helper.make_tensor_value_info(sample.name, type_code(dtype), declared), default))
        self.visible.append(sample)
        return sample

    def pick(self, types=ANY_TYPE, ranks=(0, 1, 1, 2, 2, 2, 3, 3, 4), *, exact=False, fixed=(), where=None):
        """Mostly the newest value that fits. The sizes of the axes in `fixed` do not vary."""
        types, ranks = (types,) if isinstance(types, str) else types, (ranks,) if isinstance(ranks, int) else ranks
        fitting = [
            x
            for x in self.visible
            if x.dtype.name in types and x.rank in ranks and not (exact and x.error)
            if all(x.is_fixed(axis) and x.shape[axis] for axis in fixed) and (where is None or where(x))
        ]
        if fitting and self.chance(0.9):
            return fitting[-1] if self.chance(0.7) else self.rng.choice(fitting)
        shape = [self.one_of("N", "T", "M", 1, 2, 3, 4, 6) for _ in range(self.rng.choice(ranks))]
        for axis in fixed:
            shape[axis] = self.one_of(1, 2, 3, 4, 4, 6)
        return self.fresh(self.rng.choice(types), shape)

    def partner(self, x, **traits):
        """Something that may broadcast with `x`."""
        if self.chance(0.4):
            return self.pick(x.dtype.name, range(5), where=lambda y: _broadcast(x.shape, y.shape), **traits)
        shape = [size if x.is_fixed(axis) and self.chance(0.5) else 1 for axis, size in enumerate(x.shape)]
        shape = self.nearly(shape[self.rng.randint(0, x.rank) :], [1, *shape], [2, *shape])
        return self.weights(shape, x.dtype) if self.chance(0.8) else self.fresh(x.dtype, shape)

    def number(self, value, like):
        """A constant of one element, now and then with a rank that enlarges `like`."""
        return self.const(np.full(self.nearly((), (1,), (1,) * (like.rank + 1)), value).astype(like.dtype))

    # Nodes

    def __getattr__(self, op):
        if not op[0].isupper():
            raise AttributeError(op)
        return lambda *inputs, **operands: self.node(op, *inputs, **operands)[0]

    def node(self, op, *inputs, outputs=1, **operands):
        need(known := _operands(op, self.opset))
        (places, types), inputs = known, list(inputs)
        node = helper.make_node(op, [], [])
        for name, operand in operands.items():
            if operand is not None and name in places:
                inputs += [None] * (places[name] + 1 - len(inputs))
                inputs[places[name]] = operand
            elif operand is not None:
                need(name in types and not isinstance(operand, Sample))
                node.attribute.append(helper.make_attribute(name, operand, attr_type=int(types[name])))
        return self.add(node, inputs, outputs)

    def add(self, node, inputs, outputs=1):
        inputs = [x if x is None or isinstance(x, Sample) else self.const(x, getattr(x, "dtype", int)) for x in inputs]
        while inputs and inputs[-1] is None:
            inputs.pop()
        node.input.extend(x.name if x else "" for x in inputs)
        results = [self.sample({}) for _ in range(outputs)]
        node.output.extend(x.name for x in results)
        reads = self._reads(node)
        found = self._run(node, inputs, reads)
        need(PLAIN in found and (found.keys() == self.feeds or self.chance(0.25)))
        for index, x in enumerate(results):
            x.arrays = {feed: arrays[index] for feed, arrays in found.items()}
            need(all(a.ndim == x.rank and a.size <= _LARGEST_COUNT for a in x.arrays.values()))
            _estimate_rounding(x, node.op_type, reads)
        self.feeds.intersection_update(found)
        self.nodes.append(node)
        self.made += results
        self.visible += results
        return results

    def _reads(self, node):
        bodies = list(graphs(helper.make_graph([node], "", [], [])))
        own = {x.name for body in bodies for x in (*body.input, *body.initializer)}
        own.update(name for body in bodies for part in body.node for name in part.output)
        names = (name for body in bodies for part in body.node for name in part.input if name and name not in own)
        return [self.samples[name] for name in dict.fromkeys(names)]

    def _run(self, node, inputs, reads):
        """The node's results on each feed on which it runs."""
        fed = [x for x in reads if not x.is_constant]
        stored = [numpy_helper.from_array(x.arrays[PLAIN], x.name) for x in reads if x.is_constant]
        results = map(helper.make_empty_tensor_value_info, node.output)
        session = load(self._model(helper.make_graph([node], "step", [x.info() for x in fed], results, stored)))
        need(session)
        found = {}
        for feed in sorted(self.feeds):
            if not meets_runtime_fault(node, [x and x.arrays[feed] for x in inputs]):
                found[feed] = run_or_none(session, {x.name: x.arrays[feed] for x in fed})
        return {feed: arrays for feed, arrays in found.items() if arrays}

    def _model(self, graph):
        imports = [helper.make_opsetid("", self.opset), *[helper.make_opsetid("local", 1)][: len(self.functions)]]
        imports += [helper.make_opsetid(domain, 1) for domain in self.domains]
        ir_version = 8 if self.opset < 19 else 10
        return helper.make_model(graph, opset_imports=imports, ir_version=ir_version, functions=self.functions)

    def graph(self, inputs, outputs):
        return helper.make_graph(self.nodes, f"g{next(self._numbers)}", inputs, outputs, self.initializers)

    def finish(self):
        """The model, or None if it is empty, and the feeds. Some nodes stay dead, and some inner values are outputs."""
        if not self.made:
            return None, []
        read = {name for body in graphs(self.graph([], [])) for node in body.node for name in node.input}
        outputs = [x for x in self.made[:-1] if self.chance(0.04 if x.name in read else 0.9)] + self.made[-1:]
        inputs = [(info, default) for info, default in self.inputs if info.name in read or self.chance(0.1)]
        self.initializers += [default for _, default in inputs if default]
        model = self._model(self.graph([info for info, _ in inputs], [x.info() for x in outputs]))
        return model, [{x.name: self.samples[x.name].arrays[feed] for x, _ in inputs} for feed in sorted(self.feeds)]


def _broadcast(a, b):
    return all(x == y or 1 in (x, y) for x, y in zip(a[::-1], b[::-1], strict=False))


def _estimate_rounding(x, op, reads):
    if x.dtype.kind not in "fiu":
        return
    numbers = np.concatenate([array.reshape(-1) for array in x.arrays.values()]).astype(float)
    numbers = numbers[np.isfinite(numbers)]
    largest = np.abs(numbers).max(initial=1)
    need(largest <= _LARGEST_NUMBER)
    if x.dtype.kind == "f":
        inherited, grid = max((y.error for y in reads), default=0), 4 if x.dtype == np.float16 else 256
        exact = op in _EXACT and not inherited and not (numbers * grid % 1).any() and largest * grid < 2**11 * grid / 4
        x.error = 0 if exact else inherited + _ROUNDING[x.dtype.name]
        x.peak = max([largest, *(y.peak for y in reads)])
