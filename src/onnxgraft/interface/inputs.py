"""The inputs that a model must be given, and those that have a meaning of their own."""

from onnxgraft.ir import Value
from onnxgraft.model import Model

LENGTHS, IVECTOR = "lengths", "ivector"
# The metadata of a network that came from Kaldi, and so hears sound as Kaldi reads it.
KALDI_KEY = "onnxgraft.kaldi"
_LEAST_OPEN_SAMPLES, _LEAST_FIXED_SAMPLES = 128, 512


def required_inputs(model: Model) -> list[Value]:
    return [value for value in model.graph.inputs if value.default is None]


def float_inputs(model: Model) -> list[Value]:
    return [value for value in required_inputs(model) if value.dtype and value.dtype.is_float]


def may_be_waveform(value: Value) -> bool:
    shape = value.shape or ()
    return len(shape) < 3 or all(size == 1 for size in shape[1:-1])


def lengths_input(model: Model) -> Value | None:
    """That of a model for padded batches."""
    named = (value for value in required_inputs(model)[1:] if value.name == LENGTHS and len(value.shape or ()) == 1)
    return next((value for value in named if value.dtype and value.dtype.is_integer), None)


def lengths_output(model: Model) -> Value | None:
    """The one that gives the number of rows of each item."""
    found = [v for v in model.graph.outputs[1:] if v.dtype and v.dtype.is_integer and len(v.shape or ()) == 1]
    return found[0] if len(found) == 1 else None


def may_be_sound(value: Value, shape: tuple[int, ...]) -> bool:
    """For an input that has this shape in some feed: a channel or two, of open length or of many samples."""
    is_open = not isinstance((value.shape or (None,))[-1], int)
    least = _LEAST_OPEN_SAMPLES if is_open else _LEAST_FIXED_SAMPLES
    return 0 < len(shape) <= 3 and shape[-1] >= least and max(shape[1:-1], default=1) <= 2
