"""The places where a model must run: what is legal there, the forms that they take, their costs, and their quirks."""

from onnxgraft.targets.cpu import CPU
from onnxgraft.targets.npu import NPU, Npu
from onnxgraft.targets.target import Target

TARGETS = {"cpu": CPU, "npu": NPU}

__all__ = ["CPU", "NPU", "TARGETS", "Npu", "Target"]
