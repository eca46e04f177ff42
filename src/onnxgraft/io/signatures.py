"""The files that people often mistake for a model, told by their first bytes; and one such folder."""

import re
from pathlib import Path

# How much of a file `describe_lookalike` needs.
HEAD_BYTES = 512
# Its answer for sound, which some callers take.
SOUND = "it is a sound file"

_SIGNATURES = {
    # First, as a tar archive starts with the name of a file, which may be anything.
    rb".{257}ustar[\0 ]": "it is a tar archive; unpack it first",
    rb"PK\x03\x04": "it is a zip archive; unpack it first or, if it is a PyTorch or Keras model, export it to ONNX",
    rb"\x1f\x8b": "it is compressed with gzip; unpack it first",
    rb"BZh\d|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf": "it is compressed; unpack it first",
    rb"version https://git-lfs": "it is a Git LFS pointer; fetch the model with `git lfs pull`",
    rb"(?i)\s*<(!doctype|html|\?xml|head)": "it is a web page; download the raw file",
    rb".{4}ORTM": "it is in ONNX Runtime's own .ort format; give the .onnx file that it was made from",
    rb".{4}TFL3": "it is a TFLite model; convert it to ONNX first",
    rb'.{4}\0{4}\{"': "it is a safetensors file, with weights and no graph; export the model to ONNX first",
    rb"GGUF": "it is a GGUF file, with weights and no graph; export the original model to ONNX",
    rb"\x89HDF": "it is an HDF5 file, perhaps a Keras model; export it to ONNX first",
    rb"\x80[\x02-\x05]": "it is a Python pickle, perhaps a checkpoint; export the model to ONNX first",
    rb"\x93NUMPY": "it is a numpy array",
    rb"(RIFF|RF64).{4}WAVE|FORM.{4}AIF|fLaC|OggS|ID3[\x02-\x04]|\xff[\xf2\xf3\xfa\xfb]|NIST_1A": SOUND,
    rb"\0B|\s*<(Nnet|TransitionModel|DiagGMM)": "it is a Kaldi file; convert it with `onnxgraft kaldi`",
}


def is_vosk_folder(path: Path) -> bool:
    return any((path / network).is_file() for network in ("am/final.mdl", "final.mdl", "final.ext.raw"))


def describe_lookalike(head: bytes) -> str | None:
    """What the file is, and the way out."""
    return next((text for pattern, text in _SIGNATURES.items() if re.match(pattern, head, re.DOTALL)), None)
