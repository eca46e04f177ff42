"""Kaldi's networks and Vosk's folders as standard ONNX."""

from onnxgraft.kaldi.conversion import convert
from onnxgraft.kaldi.recognizer import Recognizer
from onnxgraft.runtime.stream import Stream

__all__ = ["Recognizer", "Stream", "convert"]
