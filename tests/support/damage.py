"""Models with one or two nodes that make no sense. Such nodes may sit in a branch that is never taken.

No job may raise on them anything but a `GraftError`. To check many: `python -m tests.support.damage FIRST_SEED COUNT`.
"""

import contextlib
import functools
import random
import sys
import traceback
import warnings

import numpy as np
import onnx
from onnx import helper, numpy_helper

import onnxgraft
from onnxgraft.listing import as_text, describe
from tests.support.operator_cases import runnable_cases, variant
from tests.support.oracle import graphs
from tests.support.random_graphs import random_case
from tests.support.rule_cases import CASES, build

NUMBERS = (0, 0, 1, -1, 2, 3, -2, -5, 7, 2**40)
DAMAGES = []


def damage(function):
    DAMAGES.append(function)
    return function


def _numbers(rng, count):
    return [rng.choice(NUMBERS) for _ in range(count)]


def _read(graph, node, rng, value):
    """Makes a node read a new constant or input."""
    if node.input:
        node.input[rng.randrange(len(node.input))] = value.name = f"odd{rng.getrandbits(32)}"
        (graph.initializer if isinstance(value, onnx.TensorProto) else graph.input).append(value)


@damage
def behind_an_unknown_operator(graph, node, rng):
    if node.input and (name := node.input[index := rng.randrange(len(node.input))]):
        node.input[index] = f"odd{rng.getrandbits(32)}"
        graph.node.append(helper.make_node("Odd", [name], [node.input[index]], domain="private"))


@damage
def with_no_shapes(graph, node, rng):
    for value in graph.input:
        value.type.tensor_type.ClearField("shape")


@damage
def with_other_input_shapes(graph, node, rng):
    for value in rng.sample(list(graph.input), min(len(graph.input), 1)):
        shape = [rng.choice([0, 1, 2, 3, "n"]) for _ in range(rng.randrange(5))]
        value.type.CopyFrom(helper.make_tensor_type_proto(value.type.tensor_type.elem_type or 1, shape))


@damage
def with_other_outputs(graph, node, rng):
    if len(node.output) > 1 and rng.random() < 0.5:
        graph.node.append(helper.make_node("Odd", [], [node.output.pop()], domain="private"))
    else:
        node.output.append(f"odd{rng.getrandbits(32)}")


@damage
def with_other_inputs(graph, node, rng):
    names = list(node.input)
    node.input[:] = rng.choice([names[:-1], [*names[:-1], ""], ["", *names[1:]], names[::-1], names + names[:1]])


@damage
def with_an_attribute_less(graph, node, rng):
    if node.attribute:
        del node.attribute[rng.randrange(len(node.attribute))]


@damage
def with_an_attribute_of_another_type(graph, node, rng):
    for attribute in rng.sample(list(node.attribute), min(len(node.attribute), 1)):
        attribute.CopyFrom(helper.make_attribute(attribute.name, rng.choice(["text", 1, 0.5, [1, 2], ["a"]])))


@damage
@damage
def with_another_attribute_value(graph, node, rng):
    known = onnx.defs.get_schema(node.op_type).attributes if onnx.defs.has(node.op_type) else {}
    for name in rng.sample(sorted(known), min(len(known), 1)):
        values = {
            "INT": rng.choice(NUMBERS),
            "INTS": _numbers(rng, rng.randint(1, 4)),
            "FLOAT": rng.choice([0.0, -1.0, float("nan")]),
            "STRING": "text",
            "TENSOR": numpy_helper.from_array(np.zeros(rng.randrange(3), np.float32)),
        }
        if (kind := known[name].type.name) in values:
            kept = [attribute for attribute in node.attribute if attribute.name != name]
            del node.attribute[:]
            node.attribute.extend([*kept, helper.make_attribute(name, values[kind])])


@damage
@damage
def with_another_constant(graph, node, rng):
    shape = [rng.choice([0, 1, 1, 2, 3]) for _ in range(rng.choice([0, 1, 1, 2, 3]))]
    data = np.reshape(_numbers(rng, int(np.prod(shape))), shape)
    _read(graph, node, rng, numpy_helper.from_array(data.astype(rng.choice(["i8", "i8", "f4", "f4", "i4", "?"]))))


@damage
@damage
def with_a_constant_changed(graph, node, rng):
    """Its element type stays, so the schema does not object."""
    for tensor in rng.sample(list(graph.initializer), min(len(graph.initializer), 1)):
        data = numpy_helper.to_array(tensor)
        if data.dtype.kind in "if":
            shapes = [data.shape, data.shape[1:], (*data.shape, 1), (0,), (data.size + 1,), data.shape[::-1]]
            shape = rng.choice(shapes)
            with np.errstate(all="ignore"):
                changed = np.resize(rng.choice([data, _numbers(rng, 5)]), shape).astype(data.dtype)
            tensor.CopyFrom(numpy_helper.from_array(changed, tensor.name))


@damage
def with_a_computed_operand(graph, node, rng):
    shape = rng.choice([[], [1], [2], [4], ["n"]])
    _read(graph, node, rng, helper.make_tensor_value_info("", rng.choice([1, 7, 7]), shape))


@functools.lru_cache(1)
def _random_model(seed):
    return random_case(seed, 1 + seed % 3, constant=seed % 4 == 0).model.SerializeToString()


@functools.cache
def _operator_cases():
    return [(case.model, feed) for case, feed, _ in runnable_cases() if len(case.model.graph.node) == 1]


def _operator_case(rng):
    model, feed = rng.choice(_operator_cases())
    return variant(model, {name: x for name, x in feed.items() if rng.random() < 0.8}, symbolic=rng.random() < 0.5)


def damaged(seed, every_operator):
    rng = random.Random(seed)
    if seed % 4 == 3 and every_operator:
        model = _operator_case(rng)
    elif seed % 2:
        _, opset, text, _ = rng.choice(CASES).values
        model = build(text, opset)
    else:
        model = onnx.ModelProto.FromString(_random_model(seed // 32))
    for _ in range(rng.randint(1, 2)):
        graph = rng.choice([graph for graph in graphs(model.graph) if graph.node] or [None])
        if graph:
            rng.choice(DAMAGES)(graph, rng.choice(list(graph.node)), rng)
    if rng.random() < 0.1:
        model.opset_import[0].version = rng.randint(1, 25)
    return model


def _calls(model):
    nodes = [node for graph in graphs(model.graph) for node in graph.node]
    return [(node, function) for node in nodes for function in model.functions if function.name == node.op_type]


def check(seed, every_operator=False):
    """With `every_operator`, some models are onnx's own cases, which take a while to collect."""
    model = damaged(seed, every_operator)
    if any(
        len(function.input) != len(node.input) or len(function.output) != len(node.output)
        for node, function in _calls(model)
    ):
        return  # every job refuses a call that does not fit its function
    with warnings.catch_warnings(action="ignore", category=onnxgraft.GraftWarning):
        result = onnxgraft.optimize(model, enable=["attention"])
        assert [value.name for value in result.graph.output] == [value.name for value in model.graph.output]
        as_text(describe(onnxgraft.Model.from_proto(onnxgraft.infer_shapes(model))))
        with contextlib.suppress(onnxgraft.GraftError):
            onnxgraft.optimize(model, opset=random.Random(seed).choice([7, 9, 11, 13, 17, 21, 23]))


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    places = set()
    for number in range(first, first + count):
        try:
            check(number, every_operator=True)
        except Exception as error:
            ours = [frame for frame in traceback.extract_tb(error.__traceback__) if "onnxgraft" in frame.filename]
            place = " < ".join(f"{frame.filename.rpartition('onnxgraft/')[2]}:{frame.lineno}" for frame in ours[:-3:-1])
            if place not in places:
                places.add(place)
                print(number, place, repr(error)[:150], *getattr(error, "__notes__", ()), flush=True)
    print(f"{count} models, {len(places)} places that raise")
    sys.exit(bool(places))
