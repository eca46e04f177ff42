"""The parts of `onnxgraft run`: reading utterances, running a model on them, and writing the results."""
