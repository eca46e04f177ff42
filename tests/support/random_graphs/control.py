"""Patterns with subgraphs, functions and sequences."""

import numpy as np
from onnx import AttributeProto, helper

from tests.support.oracle import graphs
from tests.support.random_graphs.draft import FLOATS, need, pattern, type_code
from tests.support.random_graphs.sizes import any_size


def _result(body, dtype=None, rank=None):
    """A value of the body's own, of that type and rank."""
    fitting = [x for x in body.made if dtype in (None, x.dtype.name) and rank in (None, x.rank)]
    if fitting and body.chance(0.85):
        return fitting[-1]
    return body.Identity(body.pick(dtype or FLOATS, range(4) if rank is None else rank))


def _carry_errors(results, body):
    for x in results:
        x.error = max([x.error, *(4 * y.error for y in body.made)])
        x.peak = max([x.peak, *(y.peak for y in body.made)])


@pattern(2)
def branches(d):
    need(d.depth < 2)
    match d.rng.randrange(3):
        case 0:
            condition = d.const(d.chance(0.5))
        case 1:
            condition = d.fresh("bool", [])
        case _:
            condition = d.node(d.one_of("Equal", "Greater"), any_size(d), [d.one_of(0, 1, 2, 3)])[0]
    then, other = d.inner(), d.inner()
    then.grow(d.rng.randint(1, 2))
    other.grow(d.rng.randint(0, 2))
    firsts = list(dict.fromkeys(_result(then) for _ in range(d.one_of(1, 1, 2))))
    seconds = [_result(other, x.dtype.name, x.rank) for x in firsts]
    need(len(set(seconds)) == len(seconds))
    need(d.opset >= 11 or all(a.shape == b.shape for a, b in zip(firsts, seconds, strict=True)))
    bodies = {"then_branch": (then, firsts), "else_branch": (other, seconds)}
    attributes = {name: body.graph([], [x.info() for x in results]) for name, (body, results) in bodies.items()}
    results = d.node("If", condition, outputs=len(firsts), **attributes)
    _carry_errors(results, then)
    _carry_errors(results, other)


@pattern(2)
def facts_in_branches(d):
    """One branch proves a size, which on the feeds that take the other is false."""
    need(d.depth < 2 and d.opset >= 11)
    x = d.fresh("float32", ["N", "T"])
    width = d.Gather(d.Shape(x), [1])
    proven = x.shape[1]
    condition = d.Equal(width, [proven]) if d.chance(0.5) else d.Less(d.Abs(d.Sub(width, [proven])), [1])
    then, other = d.inner(), d.inner()
    then.feeds = {feed for feed in d.feeds if x.arrays[feed].shape[1] == proven}
    product = then.MatMul(x, then.weights([proven, 2]))
    results = [(product, then.Shape(x)), (other.Neg(x), other.Shape(x))]
    graphs_by_name = {
        name: body.graph([], [value.info() for value in values])
        for name, body, values in zip(("then_branch", "else_branch"), (then, other), results, strict=True)
    }
    chosen = d.node("If", condition, outputs=2, **graphs_by_name)
    _carry_errors(chosen[:1], then)
    d.Add(chosen[1], d.Shape(x))


def _formal(d, arrays, like=None):
    """An input of a body. Later turns change it, so it is not exact."""
    inexact = like and like.dtype.kind == "f"
    return d.sample(arrays, error=like.error + 1e-5 if inexact else 0, peak=like.peak if like else 1)


def _next_state(body, state):
    match body.rng.randrange(4):
        case 0:
            return _result(body, state.dtype.name, state.rank)
        case 1:
            return body.Identity(state)
    return body.either_way(body.one_of("Add", "Sub", "Max"), state, body.partner(state))


@pattern()
def loop(d):
    need(d.depth < 2)
    initial = d.pick(FLOATS if d.chance(0.7) else "int64")
    turns = d.const(d.one_of(0, 1, 2, 3), int) if d.chance(0.6) else d.Squeeze(any_size(d, depth=0), axes=[0])
    counter, going = (_formal(d, dict.fromkeys(d.feeds, np.array(start))) for start in (0, True))
    state = _formal(d, initial.arrays, initial)
    body = d.inner([counter, state])
    body.grow(d.rng.randint(0, 2))
    growing = state.rank and d.chance(0.25)
    results = [body.Identity(going), body.Concat(state, initial, axis=0) if growing else _next_state(body, state)]
    if d.chance(0.5):
        results.append(body.Identity(_result(body)))
    graph = body.graph([x.info() for x in (counter, going, state)], [x.info() for x in results])
    _carry_errors(d.node("Loop", turns, np.bool_(True), initial, body=graph, outputs=len(results) - 1), body)


@pattern()
def scan(d):
    need(d.depth < 2)
    batched = d.opset == 8
    rows = d.pick(FLOATS, (2, 3), where=lambda x: all(a.size for a in x.arrays.values()))
    need(all(rows.arrays[feed].size for feed in d.feeds))
    axis = 1 if batched else d.axis(rows.rank)
    initial = d.ReduceSum(rows, axes=[axis], keepdims=0)
    first = {feed: np.asarray(rows.arrays[feed].take(0, axis)[0 if batched else ...]) for feed in d.feeds}
    state, row = _formal(d, first, initial), _formal(d, first, rows)
    body = d.inner([state, row])
    body.grow(d.rng.randint(0, 1))
    results = [body.either_way(d.one_of("Add", "Sub"), state, row), body.Identity(_result(body))]
    need(all(array.size for array in results[1].arrays.values()))  # or ONNX Runtime may divide by zero
    graph = body.graph([state.info(), row.info()], [x.info() for x in results])
    if batched:
        inputs, options = [None, initial, rows], {"directions": d.maybe([1])}
    else:
        inputs, options = [initial, rows], {"scan_input_axes": [axis], "scan_input_directions": d.maybe([1])}
        options["scan_output_axes"] = d.maybe([d.axis(results[1].rank + 1)])
    _carry_errors(d.node("Scan", *inputs, body=graph, num_scan_inputs=1, outputs=2, **options), body)


def _refer_to_attributes(d, function):
    """Moves some attributes from the function's nodes to its calls or defaults. Returns the calls'."""
    given = []
    for node in (node for body in graphs(function) for node in body.node):
        for attribute in node.attribute:
            if attribute.type != AttributeProto.GRAPH and node.op_type != "Constant" and d.chance(0.4):
                outer = AttributeProto.FromString(attribute.SerializeToString())
                outer.name = f"a{len(function.attribute) + len(function.attribute_proto)}"
                attribute.CopyFrom(AttributeProto(name=attribute.name, type=outer.type, ref_attr_name=outer.name))
                if d.chance(0.3):
                    function.attribute_proto.append(outer)
                else:
                    function.attribute.append(outer.name)
                    given.append(outer)
    return given


@pattern(2)
def call(d):
    need(d.depth < 2 and d.opset >= 9)
    actual = [d.pick() for _ in range(d.one_of(1, 2))]
    formal = [d.sample(x.arrays, error=x.error, peak=x.peak) for x in actual]
    body = d.inner(formal, function=True)
    body.grow(d.rng.randint(1, 2))
    need(body.made)
    names = [x.name for x in formal], [body.made[-1].name]
    imports = [helper.make_opsetid("", d.opset), helper.make_opsetid("local", 1)]
    function = helper.make_function("local", f"F{len(d.functions)}", *names, body.nodes, imports)
    given = _refer_to_attributes(d, function)
    d.functions.append(function)
    for inputs in (actual, [d.Identity(x) for x in actual])[: d.one_of(1, 2)]:
        node = helper.make_node(function.name, [], [], domain="local")
        node.attribute.extend(given)
        _carry_errors(d.add(node, inputs), body)


@pattern()
def sequence(d):
    """A sequence lives in a subgraph, as the draft knows tensors only."""
    need(d.opset >= 11)
    x, body = d.pick(ranks=(1, 2, 3)), d.inner()
    items, item = d.sample({}).name, d.sample({}).name
    if d.chance(0.5):
        lengths = body.const(d.one_of(1, 2, [1, x.shape[0] - 1]), int)
        first = helper.make_node("SplitToSequence", [x.name, lengths.name], [items])
    else:
        first = helper.make_node("SequenceConstruct", [x.name, d.pick(x.dtype.name, x.rank).name], [items])
    position = body.const(d.one_of(0, 1, -1), int)
    body.nodes += [first, helper.make_node("SequenceAt", [items, position.name], [item])]
    other = d.inner()
    kept = other.Identity(x)
    result = helper.make_tensor_value_info(item, type_code(x.dtype), None)
    d.If(np.bool_(True), then_branch=body.graph([], [result]), else_branch=other.graph([], [kept.info()]))
