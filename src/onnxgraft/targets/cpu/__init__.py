"""ONNX Runtime on a CPU: all that we know of it beyond the specification.

It is kept as data, so that results are the same whether or not the runtime is installed.
"""

from collections.abc import Container, Mapping
from typing import ClassVar

from onnxgraft.ir import Node, Value
from onnxgraft.ops import traits
from onnxgraft.ops.traits import Trait
from onnxgraft.targets.cpu import kernels
from onnxgraft.targets.target import Costs, Target

_INT8 = (
    "int8, calibrated",
    "int8, dynamic by tensor",
    "int8, outliers in float",
    "int8, dynamic by row",
    "int8, rotated",
    "int8 weights",
    "float16 weights",
)
_INT4 = (
    "int4 in blocks of 128",
    "int4 weights in blocks of 128",
    "int4 in blocks of 64",
    "int4 weights in blocks of 64",
    "int4 in blocks",
    "int4 weights",
)
_INT8_BLOCKS = ("int8 in blocks of 64", "int8 in blocks")


class Cpu(Target):
    name, opsets = kernels.RUNTIME, kernels.OPSETS
    forms: ClassVar[Mapping[str, tuple[str, ...]]] = {
        "int8": _INT8,
        "int4": (*_INT4, *_INT8),
        "float16": ("float16", "float16 weights"),
    }
    compact_forms: ClassVar[Mapping[str, tuple[str, ...]]] = {
        "int8": _INT8_BLOCKS,
        "int4": ("int4 in blocks of 64", "int4 in blocks", *_INT8_BLOCKS),
    }
    costs = Costs(integer_multiply_add=0.28, pass_over_element=6, extra_nodes=1e5, block=10, bytes_of_block=12.5)

    def runs(self, node: Node, opset: int | None = None) -> bool:
        return kernels.can_run(node, opset)

    def runs_in_half(self, node: Node) -> bool:
        # A scatter with a reduction loads and then fails. The other's definition has constants in float.
        is_faulty = node["reduction"] not in (None, "none") or node.op == "MeanVarianceNormalization"
        return not is_faulty and kernels.can_run_in_half(node)

    def needs_same_floats(self, node: Node, reader: Node) -> bool:
        """Fusing a Transpose and a Cast into a product crashes the runtime."""
        return node.op == "Transpose" and reader.op_type in ("MatMul", "FusedMatMul")

    def runs_on_codes(self, node: Node) -> bool:
        return node.op in ("Add", "Concat", "MaxPool", "AveragePool") and len(node.outputs) == 1

    def rounds_weights_of(self, node: Node, paired: Container[Value]) -> bool:
        """It does so after a pair, with one scale and the full range. First it moves the pair up to the node."""
        if node.op not in ("Conv", "ConvTranspose", "Gemm", "MatMul") or node.inputs[1].op == "DequantizeLinear":
            return False
        sources = traits.reached(node.inputs[:1], lambda x: x.operands[:1] if _is_handed_on(x) else ())
        return any(x in paired for x in sources)

    def upsets_codes(self, node: Node) -> bool:
        """It moves the channels last around integer convolutions, and forgets the `axes` of a Resize.

        Between two of them it makes any AveragePool an integer one, which has no `dilations`, not even of 1.
        """
        return bool((node.op == "Resize" and node["axes"]) or (node.op == "AveragePool" and node["dilations"]))


def _is_handed_on(value: Value) -> bool:
    return value.op == "MaxPool" or traits.has(value.producer, Trait.MOVED)


CPU = Cpu()
