"""Seeded models in which random blocks repeat, with weights and attributes of their own each time."""

import itertools
import random

import numpy as np
from onnx import TensorProto, helper, numpy_helper

_WIDTH = 4
_STEPS = "unary unary binary binary weight matmul leaky constant clip split top cast branch loop scan".split()


def _typed(name, dtype=TensorProto.FLOAT, shape=("n", _WIDTH)):
    return helper.make_tensor_value_info(name, dtype, shape)


class _Maker:
    def __init__(self, seed):
        self.vary, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.count, self.weights, self.nodes = itertools.count(), [], []

    def name(self):
        return f"v{next(self.count)}"

    def add(self, op, *inputs, outputs=1, **attributes):
        names = [self.name() for _ in range(outputs)]
        self.nodes.append(helper.make_node(op, inputs, names, **attributes))
        return names[0] if outputs == 1 else names

    def weight(self, data):
        self.weights.append(numpy_helper.from_array(np.asarray(data), self.name()))
        return self.weights[-1].name

    def noise(self, *shape):
        return self.numbers.standard_normal(shape, np.float32) / 2

    def block(self, plan, values, depth):
        """`plan` seeds the structure, so equal plans give blocks that differ only in what `vary` decides."""
        choice, values = random.Random(plan), list(values)
        for _ in range(choice.randint(2, 7)):
            values.append(self.step(choice, choice.choice(values[-2:]), choice.choice(values), depth))
        return values[-2:]

    def step(self, choice, a, b, depth):
        match choice.choice(_STEPS if depth < 2 else _STEPS[:-3]):
            case "unary":
                return self.add(choice.choice(["Tanh", "Relu", "Neg", "Sigmoid"]), a)
            case "binary":
                return self.add(choice.choice(["Add", "Sub", "Max"]), a, b)
            case "weight":
                return self.add("Mul", a, self.weight(self.noise(_WIDTH)))
            case "matmul":
                return self.add("MatMul", a, self.weight(self.noise(_WIDTH, _WIDTH)))
            case "leaky":
                return self.add("LeakyRelu", a, alpha=self.vary.choice([0.0, -0.0, 0.25]))
            case "constant":
                return self.add("Add", self.add("Constant", value=numpy_helper.from_array(self.noise(_WIDTH))), a)
            case "clip":
                return self.add("Clip", a, "", self.weight(np.float32(self.vary.random())))
            case "split":
                left, right = self.add("Split", a, outputs=2, axis=self.vary.choice([1, -1]))
                return self.add("Concat", self.add("Abs", right), choice.choice([left, right]), axis=1)
            case "top":
                return self.add("TopK", a, self.weight([_WIDTH]), outputs=2, largest=self.vary.randint(0, 1))[0]
            case "cast":
                narrow = self.add("Cast", a, to=self.vary.choice([TensorProto.DOUBLE, TensorProto.INT32]))
                return self.add("Cast", narrow, to=TensorProto.FLOAT)
            case "branch":
                test = self.add("Less", self.add("ReduceSum", a, keepdims=0), self.weight(np.float32(0)))
                plan = choice.random()
                bodies = {key: self.body(plan, [], [a, b], depth) for key in ("then_branch", "else_branch")}
                return self.add("If", test, **bodies)
            case "loop":
                turn, going, state = self.name(), self.name(), self.name()
                inputs = [_typed(turn, TensorProto.INT64, ()), _typed(going, TensorProto.BOOL, ()), _typed(state)]
                body = self.body(choice.random(), inputs, [b, state], depth)
                body.output.insert(0, inputs[1])
                return self.add("Loop", self.weight(np.int64(2)), "", a, body=body)
        state, item = self.name(), self.name()
        body = self.body(choice.random(), [_typed(state), _typed(item, shape=[_WIDTH])], [b, state], depth)
        return self.add("Scan", a, self.weight(self.noise(2, _WIDTH)), body=body, num_scan_inputs=1)

    def body(self, plan, inputs, values, depth):
        outer, self.nodes = self.nodes, []
        result = self.block(plan, self.block(plan, values, depth + 1), depth + 1)[-1]
        nodes, self.nodes = self.nodes, outer
        return helper.make_graph(nodes, "body", inputs, [_typed(result)])


def layered_model(seed):
    maker = _Maker(seed)
    plans, values, outputs = [maker.vary.random() for _ in range(2)], ["x", "y"], []
    for _ in range(maker.vary.randint(2, 6)):
        values = maker.block(maker.vary.choice([*plans, plans[0]]), values, 0)
        outputs += maker.vary.sample(values, maker.vary.random() < 0.3)
    results = list(map(_typed, dict.fromkeys([*outputs, values[-1]])))
    graph = helper.make_graph(maker.nodes, "layered", [_typed("x"), _typed("y")], results, maker.weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=maker.vary.choice([7, 10]))
