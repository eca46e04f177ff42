"""Giving two models the same noise, so that random ones can be compared."""

import itertools
from collections.abc import Sequence

import numpy as np

from onnxgraft.ir import DType, Node, Value
from onnxgraft.model import Model
from onnxgraft.ops import Builder, traits
from onnxgraft.ops.effects import is_random
from onnxgraft.ops.traits import Trait
from onnxgraft.opsets import convert
from onnxgraft.rewrite.dead import prune_model
from onnxgraft.rewrite.inline import inline_functions, take_place

# A prime, so that the noise repeats along no axis.
_PERIOD = 131071
_LEAST_OPSET = 15
# Far more than regrouping floats changes them, and far less than a step of 8 bits.
_JITTER = 1e-4


def _draws(node: Node) -> bool:
    return is_random(node) and not node.is_opaque and node.version >= (12 if node.op == "Dropout" else 0)


def sources_of_noise(model: Model) -> list[Node]:
    return list(filter(_draws, model.walk()))


def fix_noise(model: Model, names: Sequence[str] = ()) -> list[str]:
    """Makes each random node take its numbers from a table. Returns the names of their results.

    Nodes get the same tables as those with these `names` did in another model.
    """
    if not sources_of_noise(model):
        return []
    inline_functions(model)
    prune_model(model)
    if model.opsets[""] < _LEAST_OPSET:
        convert(model, _LEAST_OPSET)
    nodes = _from_the_outputs_back(model)
    own = [node.output.name for node in nodes]
    # Those with a namesake take its table, and the others take the rest in order.
    free = (seed for seed in itertools.count() if seed >= len(names) or names[seed] not in own)
    is_named = len(set(names)) == len(names)
    for number, (node, name) in enumerate(zip(nodes, own, strict=True)):
        assert node.graph
        seed = (names.index(name) if name in names else next(free)) if is_named else number
        take_place(node, _drawn(Builder(node.graph), node, np.random.default_rng(seed)))
    return own


def _from_the_outputs_back(model: Model) -> list[Node]:
    """The random nodes, in an order that does not depend on how the file lists them."""
    reached = (value.producer for value in _sources(list(model.graph.outputs)) if value.producer)
    inner = (part for node in reached for part in (node, *(x for body in node.subgraphs for x in body.walk())))
    return list(dict.fromkeys([*filter(_draws, inner), *sources_of_noise(model)]))


def _drawn(op: Builder, node: Node, rng: np.random.Generator) -> list[Value]:
    table = (rng.standard_normal if "Normal" in node.op else rng.random)(_PERIOD).astype(np.float32)
    x = node.input(0)

    def noise(shape: Value) -> Value:
        places = op.Mod(op.Range(0, op.ReduceProd(shape, keepdims=0), 1), _PERIOD)
        return op.Reshape(op.Gather(table, places), shape, allowzero=1)

    def in_float(value: Value) -> Value:
        return op.Cast(value, to=int(DType.FLOAT))

    def like_input(value: Value) -> Value:
        dtype = node["dtype"] or (x and x.dtype)
        return op.Cast(value, to=int(dtype)) if dtype else op.CastLike(value, x)

    if node.op == "Multinomial":
        assert x
        bounds = op.Unsqueeze(op.CumSum(op.Softmax(in_float(x)), np.int64(1)), axes=[1])
        shape = op.Concat(op.Slice(op.Shape(x), [0], [1]), np.array([node["sample_size"], 1]), axis=0)
        passed = in_float(op.Less(op.Slice(bounds, [0], [-1], [2]), noise(shape)))
        return [like_input(op.ReduceSum(passed, axes=[2], keepdims=0))]
    drawn = noise(op.Shape(x) if x else op.constant(np.array(node["shape"], np.int64)))
    if node.op == "Bernoulli":
        assert x
        return [like_input(op.Less(drawn, in_float(x)))]
    if node.op == "Dropout":
        ratio = op.Mul(in_float(node.input(1) or op.constant(np.float32(0.5))), in_float(node.inputs[2]))
        kept = op.GreaterOrEqual(drawn, ratio)
        return [op.Mul(x, like_input(op.Div(in_float(kept), op.Sub(np.float32(1), ratio)))), kept]
    scale, shift = (node["scale"], node["mean"]) if "Normal" in node.op else (node["high"] - node["low"], node["low"])
    return [like_input(op.Add(op.Mul(drawn, np.float32(scale)), np.float32(shift)))]


def _sources(values: list[Value]) -> list[Value]:
    return list(traits.reached(values, lambda value: value.producer.reads if value.producer else ()))


def noisy_outputs(model: Model) -> set[str]:
    """The names of those that depend on random numbers. For a model whose functions are inlined."""

    def is_noisy(node: Node | None) -> bool:
        return node is not None and (_draws(node) or any(_draws(x) for body in node.subgraphs for x in body.walk()))

    return {output.name for output in model.graph.outputs if any(is_noisy(x.producer) for x in _sources([output]))}


def sizes_of_noise(model: Model) -> list[Value]:
    """The rounded floats that say how much noise is drawn, such as a voice's durations.

    If one of them changes, all the noise after it falls on other places, and is other noise.
    """
    operands = [x for node in sources_of_noise(model) if node.graph is model.graph for x in node.inputs]
    makers = (x.node for x in _sources(operands) if x.op in ("Range", "ConstantOfShape", "Expand", "Tile"))
    sizes = [size for node in makers for size in node.inputs[node.op in ("Expand", "Tile") :]]
    found = traits.reached(sizes, lambda value: () if value.op in ("Shape", "Size") else value.operands)
    return [value for value in found if value.op in ("Ceil", "Floor", "Round") and value.dtype]


def jitter(model: Model) -> bool:
    """Changes the last digits of all that is rounded to codes on each run. Returns whether there is any such."""
    nodes = [node for node in model.graph.walk() if traits.has(node, Trait.QUANTIZED) and node.inputs]
    nodes = [node for node in nodes if (x := node.inputs[0]).dtype == DType.FLOAT and not x.const]
    for node in nodes:
        assert node.graph
        op, x = Builder(node.graph), node.inputs[0]
        wobble = op.Mul(op.Sin(op.Mul(x, np.float32(1 / _JITTER))), np.float32(_JITTER))
        node.inputs = op.Add(x, op.Mul(x, wobble)), *node.inputs[1:]
    return bool(nodes)
