"""An NPU behind ONNX Runtime: Qualcomm's Hexagon, as its compiler answers. What it does not take runs on the CPU."""

from collections.abc import Mapping
from typing import ClassVar

from onnxgraft.ir import DType, Node
from onnxgraft.targets.cpu import Cpu
from onnxgraft.targets.npu import operators


class Npu(Cpu):
    forms: ClassVar[Mapping[str, tuple[str, ...]]] = {
        "int8": ("8-bit activations", "16-bit activations", "16-bit activations, two products")
    }
    widened = DType.BFLOAT16, DType.FLOAT16
    # It multiplies a product's sums by a factor with so many digits, and the zero point of the result is in those
    # sums. A factor that has more shifts the whole channel, by far more than a step of 16 bits.
    digits_of_factors: ClassVar[int] = 11
    # By the bits. A smaller factor loses digits, and then the zero point.
    least_factors: ClassVar[Mapping[int, float]] = {8: 2.0**-14, 16: 2.0**-22}
    # The step and the zero point that these give their results of 16 bits, whatever the model says.
    own_grids: ClassVar[Mapping[str, tuple[float, int]]] = {"Sigmoid": (2.0**-16, 0), "Tanh": (2.0**-15, 2**15)}

    @staticmethod
    def fuses_wrongly(node: Node) -> bool:
        """Whether it needs an operand of its own at 16 bits: `x * Sigmoid(x)` is far off at sizes such as 10 by 10."""
        return node.op == "Sigmoid" and any(
            one.op == "Mul" and node.inputs[0] in one.inputs for one in node.output.readers
        )

    def takes(self, node: Node, bits: int) -> bool:
        """Whether it runs the node rightly, if the node's floats are codes of so many bits, or stay `FLOATS`."""
        return operators.rank_of(node) in operators.ranks().get((operators.kind_of(node), bits), ())


NPU = Npu()
