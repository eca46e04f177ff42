"""Audio front ends as ONNX models, from `waveform` to `features`."""

from onnxgraft.audio.kaldi_features import fbank, mfcc
from onnxgraft.audio.mel import mel_filterbank
from onnxgraft.audio.preprocessors import preprocessor
from onnxgraft.audio.spectrograms import log_mel, whisper

__all__ = ["fbank", "log_mel", "mel_filterbank", "mfcc", "preprocessor", "whisper"]
