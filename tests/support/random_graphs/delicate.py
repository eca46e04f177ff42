"""Patterns in which a rewrite that is right in algebra goes wrong: epsilons, steps, rare types, private operators."""

import numpy as np
from onnx import TensorProto, helper

from tests.support.random_graphs.arithmetic import clip
from tests.support.random_graphs.draft import need, pattern, type_code

_WIDE_FLOATS = ("float32", "float32", "float64")
_RARE_INTEGERS = ("int16", "uint16", "uint32", "uint64", "int8")
_NOT_IN_NUMPY = (TensorProto.BFLOAT16, TensorProto.FLOAT8E4M3FN, TensorProto.FLOAT8E5M2, TensorProto.INT4)


@pattern()
def epsilon_before_a_pole(d):
    x = clip(d, d.pick(_WIDE_FLOATS, exact=True), -1.0, 1.0)
    x = d.Div(d.Add(x, d.number(1, x)), d.number(d.one_of(2, 3, 7), x))
    x = d.either_way("Add", x, d.number(d.one_of(1e-8, 1e-6, 1e-12), x))
    d.node(d.one_of("Log", "Sqrt"), x)


@pattern(2)
def step_after_arithmetic(d):
    """The factors undo each other, so many results lie on a step, or one bit beside it."""
    x = d.pick(_WIDE_FLOATS, exact=True)
    factor = d.one_of(441, 3, 49, 0.1)
    for op in d.rng.sample(["Mul", "Div"], 2):
        x = d.node(op, x, d.number(factor, x))[0]
        x = d.node(d.one_of("Identity", "Transpose", "Neg", "Abs"), x)[0] if d.chance(0.3) else x
    if d.chance(0.3):
        d.node(d.one_of("Less", "Equal", "Greater"), x, d.number(d.one_of(1, 2, -3), x))
    elif d.chance(0.3):
        need(all(np.isfinite(array).all() for array in x.arrays.values()))
        d.Cast(x, to=TensorProto.INT64)
    else:
        d.node(d.one_of("Ceil", "Floor", "Round"), x)


@pattern()
def rare_integers(d):
    x = d.pick(_RARE_INTEGERS)
    for _ in range(d.rng.randint(1, 3)):
        match d.rng.randrange(4):
            case 0:
                x = d.either_way(d.one_of("Add", "Mul", "Max", "Min"), x, d.partner(x))
            case 1:
                x = d.Expand(d.number(2, x), d.Shape(x))
            case 2:
                x = d.Squeeze(d.Slice(x, starts=[0], ends=[1], axes=[0]), axes=[0])
            case 3:
                x = d.Transpose(x)


@pattern()
def types_that_numpy_lacks(d):
    """They live in a subgraph, as the draft knows only what the runtime can hand over."""
    need(d.opset >= 13)
    x, body, other = d.pick("float32", exact=True), d.inner(), d.inner()
    narrow, moved, wide = (d.sample({}).name for _ in range(3))
    body.nodes += [
        helper.make_node("Cast", [x.name], [narrow], to=d.rng.choice(_NOT_IN_NUMPY)),
        helper.make_node(d.one_of("Identity", "Transpose"), [narrow], [moved]),
        helper.make_node("Cast", [moved], [wide], to=TensorProto.FLOAT),
    ]
    need(all(np.isfinite(array).all() for array in x.arrays.values()))
    kept, result = other.Identity(x), helper.make_tensor_value_info(wide, type_code("float32"), None)
    d.If(np.bool_(True), then_branch=body.graph([], [result]), else_branch=other.graph([], [kept.info()]))


@pattern()
def private_operator(d):
    need(not d.in_function and d.opset >= 11)
    x = d.pick("float32", (1, 2, 3), fixed=[-1])
    row, square = (d.noise([x.shape[-1]] * rank, "float32") for rank in (1, 2))
    op, *operands = d.one_of(["Gelu"], ["QuickGelu"], ["FastGelu", row], ["BiasGelu", row], ["FusedMatMul", square])
    d.domains.add("com.microsoft")
    for _ in range(d.one_of(1, 2)):
        d.add(helper.make_node(op, [], [], domain="com.microsoft"), [x, *operands])
