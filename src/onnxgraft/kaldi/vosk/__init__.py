"""A whole Vosk folder as one model, from `waveform` to `output`."""

from pathlib import Path

from onnxgraft.kaldi.options import Options
from onnxgraft.kaldi.vosk.layout import SPEAKER_NETWORK, Layout
from onnxgraft.kaldi.vosk.speaker import speaker_model
from onnxgraft.kaldi.vosk.speech import speech_model
from onnxgraft.model import Model
from onnxgraft.passes.optimizing import finished


def convert_folder(path: Path, options: Options) -> Model:
    if (path / SPEAKER_NETWORK).exists():
        return finished(speaker_model(path, options))
    return finished(speech_model(Layout.find(path), options))
