"""How far an output is from what was expected, by what it means. One file for each measure."""

from onnxgraft.measuring.measures.choices import Choices
from onnxgraft.measuring.measures.measure import Measure
from onnxgraft.measuring.measures.numbers import Numbers
from onnxgraft.measuring.measures.probabilities import Logits, Probabilities
from onnxgraft.measuring.measures.sound import Spectra

# An output gets the first that suits it.
MEASURES: dict[str, type[Measure]] = {kind.name: kind for kind in (Choices, Probabilities, Logits, Spectra, Numbers)}
