"""What all models that take sound have in common: their input, and their output of features."""

from onnx import ModelProto

from onnxgraft.audio.sequences import Sequences
from onnxgraft.interface.sound import Sound
from onnxgraft.model_builder import ModelBuilder
from onnxgraft.passes.optimizing import finished


def waveform_input(op: ModelBuilder, lengths: bool) -> Sequences:
    return Sequences.input(op, "waveform", ["samples"], padded=lengths)


def front_end(op: ModelBuilder, features: Sequences, shape: list[int | str], sound: Sound) -> ModelProto:
    """`features` are laid out as `shape` says, and their padding is filled."""
    op.output(features.data, "features", ["batch", *shape])
    features.output_lengths(op, "feature_lengths")
    model = op.model()
    sound.record(model)
    return finished(model).to_proto()
