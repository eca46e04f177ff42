"""Two synthetic models that measure scale: `python -m benchmarks.corpus.synthetic FOLDER NAME`.

big:   2.5 GiB of external MatMul weights; 200 nodes, of which 80 are needed.
chain: 100,000 nodes in a row with tiny constants, of which 50,000 are needed.
chain10k: a tenth of that, to show how the time grows.
"""

import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


class Chain:
    def __init__(self):
        self.nodes, self.weights, self.last = [], [], "x"

    def add(self, op, *inputs, **attributes):
        name = f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, [self.last, *inputs], [name], name, **attributes))
        self.last = name

    def save(self, path, width):
        x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", width]) for name in ("x", self.last))
        graph = helper.make_graph(self.nodes, path.stem, [x], [y], self.weights)
        opsets = [helper.make_opsetid("", 17)]
        onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)


def big(dest, layers=40, width=4096):
    chain, rng = Chain(), np.random.default_rng(0)
    base = rng.standard_normal((width, width), np.float32) / 64
    with (dest / "big.onnx.data").open("wb") as data:
        for i in range(layers):
            weight = TensorProto(name=f"w{i}", data_type=TensorProto.FLOAT, dims=[width, width])
            weight.data_location = TensorProto.EXTERNAL
            place = {"location": "big.onnx.data", "offset": data.tell(), "length": base.nbytes}
            for key, value in place.items():
                weight.external_data.add(key=key, value=str(value))
            data.write((base * np.float32(1 + i / 100)).data)
            chain.weights.append(weight)
            chain.add("MatMul", weight.name)
            chain.add("Identity")
            chain.add("Transpose", perm=[1, 0])
            chain.add("Transpose", perm=[1, 0])
            chain.add("Relu")
    chain.save(dest / "big.onnx", width)


def long_chain(path, blocks, width=8):
    chain, rng = Chain(), np.random.default_rng(0)
    for i in range(blocks):
        chain.weights.append(numpy_helper.from_array(rng.random(width, np.float32), f"c{i}"))
        chain.add("Add", f"c{i}")
        chain.add("Identity")
        chain.add("Tanh")
        chain.add("Transpose", perm=[1, 0])
        chain.add("Transpose", perm=[1, 0])
        chain.add("Softmax")
        chain.add("Cast", to=TensorProto.FLOAT)
        chain.add("Sin")
    chain.save(path, width)


if __name__ == "__main__":
    folder, name = Path(sys.argv[1]), sys.argv[2]
    if name == "big":
        big(folder)
    else:
        long_chain(folder / f"{name}.onnx", {"chain": 12_500, "chain10k": 1_250}[name])
