"""The relative L2 error."""

from onnxgraft.ir import Array
from onnxgraft.measuring.distance import Distance
from onnxgraft.measuring.measures.measure import Measure, Output


class Numbers(Measure):
    name, description, power = "numbers", "relative L2 error", 0.5

    @classmethod
    def suits(cls, output: Output) -> bool:
        return True

    def sums(self, expected: Array, got: Array) -> tuple[float, float]:
        distance = Distance()
        distance.add(expected.ravel()[:, None], got.ravel()[:, None])
        return distance.gap_energy, distance.expected_energy
